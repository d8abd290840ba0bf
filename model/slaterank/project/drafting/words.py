"""What teams call their columns. A name is only ever taken together with the column's values."""

import re

_ID = "s?(id|ids|uuid|guid|key|no|number|ref|code|hash)?"
_COOKIE = "anonymousid|userpseudoid|(domain|network)userid"

USER = (
    "(anonymous|anon)?(u|user|customer|shopper|visitor|member|account|reader|viewer|listener|"
    f"client|buyer|person|profile|student|learner|player|subscriber|guest|seeker|diner){_ID}"
    f"|{_COOKIE}"
)
SESSION = f"(user|web|app|browser|ga|domain)?(session|sess|visit){_ID}|sid"
ANONYMOUS = (
    f"(anonymous|anon)(user)?{_ID}|(visitor|guest|cookie){_ID}|(device|browser|client)id|{_COOKIE}"
)
FIRST_CHOICE = "domainuserid|itemid|productid"  # among several ids of one thing
WEIGHT = "(neg|negative)?((down|sub)?sampl(e|ing)|row|instance|example|importance|training)weight"
ITEM = (
    "(shown|displayed|ranked|recommended)?(i|item|product|sku|article|movie|film|video|track|song|"
    "listing|content|doc|document|post|story|book|asin|job|course|recipe|ad|offer|hotel|game|"
    f"episode|restaurant|dish|result|candidate){_ID}(shown)?"
    "|(item|product|video)(ids?)?list"
    "|(items|products|results|impressions|hits|object)(object)?id|(queryresponse)?hitids?"
)
SLATE = (
    f"(slate|request|req|pageview|page|view|ranking|impression|search|list|feed|carousel){_ID}|"
    "queryid"
)
SHOWN = "(shown|show|impression|served|displayed|request|view|viewed|event)(at|time|ts|timestamp)"
TIME = "time|timestamp|tstamp|ts|date|datetime|at|when|epoch|day|updated|since|from"
CLOCK = (
    "(log|event|request|server|shown|impression|utc|is)?(date|dt|ds|time|timestamp|ts|datetime|"
    "year|month|week|day|weekday|weekend|dow|hour|hourmin|hhmm|minute)(of(day|week|month|year))?"
    "(utc|ms)?"
)
DATED = f"{TIME}|dt|on|created|published|listed|released?|posted|uploaded|joined|registered|signup"
LATEST = "last|latest|recent|updated?|modified|deleted|removed|churn(ed)?|cancell?ed|closed"
POSITION = "(item|slate|list|display)?(position|pos|slot|rank|place|tile|card)s?(index|idx)?"
KIND = "type|kind|name|action|event|behaviou?r|feedback|tag"
EVENT_TYPE = (
    "(event|action|interaction|feedback|behaviou?r)?(type|name|kind)|event|(se)?action|interaction"
)
SHOWING = (
    ".*impressions?|(items?|products?)?(shown?|served?|displayed|exposure)|"
    "view(item|product)list|(item|product)listview(ed)?|listview"
)

_WELCOME = (
    "click(s|ed|through)?|clk|booking|tap(s|ped)?|purchase[sd]?|b(uy|ought)|conver(ted|sions?)|ordered|cart|basket|"
    "liked?s?|saved?s?|shared?s?|play(s|ed)|watched|listened|completed?|applied|booked|opened|"
    "engaged?|engagement|downloaded|installed|enrolled|favou?rited?|label|target|reward"
)
ACTION = f"{_WELCOME}|skipped"
RATING = "ratings?|stars?|grade|relevance"
AMOUNT = "dwell(time)?|watch(time)?|listen|playtime|revenue|spent|spend|gmv"
DURATION = (
    "(play|watch|stay|view|read|listen|dwell)(ing|ed)?(time|duration|seconds)(in)?(m?s|m?secs?)?"
)
QUANTITY = "value|amount|total|seconds|secs?|duration|quantity|qty"
COUNT = "(n|num)?(clicks|purchases|plays|likes|dislikes|skips|hides|reports|returns)"
OUTCOME = f"{ACTION}|{RATING}|{AMOUNT}|ctr|cvr|outcome|feedback|views|sold|sales"

ANY_EVENT = "event"  # the outcome where events have no type
WANTED = (
    f"{_WELCOME}|{AMOUNT}|view(s|ed)?|reads?|open|order|book|apply|download|install|enroll?|"
    "checkout|subscribed?|follow(s|ed)?|loved?|upvoted?|thumbs?up|bookmark(s|ed)?|wishlist(ed)?|"
    "play|select(ed)?|added|signup|addtocart|transactions?|interested|relevant|finish(ed)?"
)
UNWANTED = (
    "(dislike|hate|hide|mute|ignore|remove|delete|close|bounce|downvote|decline|unsubscribe)[sd]?|"
    "(report|return|refund|block|reject|dismiss|abandon|churn|exit|complain|chargeback)(s|ed)?|"
    "(skip|cancel|stop|quit)(s|.?ed)?|cancell?ations?|complaints?|hidden|unsubs?|optout|"
    "spam|abuse|fraud|bad|negative|angry|flagged|thumbs?down|less|fewer|irrelevant|errors?|fail(ed)?|"
    f"(un|not?)({WANTED})"
)
NEGATION = "not?|non|never|dont|didnt|without|undo"

BEFORE_RANKING = (
    "retrieval|retriever|recall|generator|source|bm|ann|knn|cf|cosine|similarity|sim|affinity|"
    "match|distance|dist|km|miles|eta|price|discount(ed)?|fee|shipping|bid|promo(ted|tion)?|"
    "sponsored|boost(ed)?|stock|available|availability"
)
AFTER_RANKING = (
    "stay|watch(ed)?|scroll(ed)?|hover(ed)?|comment(ed)?|forward(ed)?|enter(ed)?|paid|charged|"
    "final|actual|winning|clearing|redeemed|used|quantity|qty"
)
RANKER_OUTPUT = "propensity|pscore"

CONTEXT = (
    "device|platform|os|browser|app|country|locale|language|surface|placement|channel|referrer|"
    "daypart|pagetype|tab|screen"
)
QUERY = "q|.*query(text|string)?|search(terms?|text|string|phrase)?|keyword"
TEXT = f"{QUERY}|.*(title|headline|description|summary|abstract|caption|snippet)|desc|text|body|bio"
ITEM_NAME = f"({ITEM})?name"
PERSONAL = "name|email|phone|address|url"
CODE = (
    "id|code|zip|zipcode|postcode|key|type|category|group|class|segment|tag|"
    "tab|surface|placement|channel|status|onehot"
)
CATEGORY = "category|categories|genres?|aisle|section|department|topic|type"


def of(name: str) -> list[str]:
    """The words of a name in any style, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def is_showing(event_type: str) -> bool:
    return bool(re.fullmatch(SHOWING, "".join(of(event_type))))
