"""What teams call their columns. A name is only ever taken together with the column's values."""

_ID = "s?(id|ids|uuid|guid|key|no|number|ref|code|hash)?"

USER = (
    "(anonymous|anon)?(u|user|customer|shopper|visitor|member|account|reader|viewer|listener|"
    f"client|buyer|person|profile|student|learner|player|subscriber|guest|seeker|diner){_ID}"
)
ITEM = (
    "(shown|displayed|ranked|recommended)?(i|item|product|sku|article|movie|film|video|track|song|"
    "listing|content|doc|document|post|story|book|asin|job|course|recipe|ad|offer|hotel|game|"
    f"episode|restaurant|dish|result|candidate){_ID}(shown|list)?"
)
SLATE = f"(slate|request|req|pageview|page|view|ranking|impression|search|list|feed|carousel){_ID}"
SHOWN = "(shown|show|impression|served|displayed|request|view|viewed|event)(at|time|ts|timestamp)"
TIME = "time|timestamp|ts|date|datetime|at|when|epoch|day|updated|since|from"
POSITION = "(item|slate|list|display)?(position|pos|slot|rank|place|tile|card)s?(index|idx)?"
EVENT_TYPE = "(event|action|interaction)?(type|name|kind)|event|action|interaction"
SHOWING = "(?i)impressions?|shown?|served?|displayed"

ACTION = (
    "click(s|ed|through)?|tap(s|ped)?|purchase[sd]?|b(uy|ought)|conver(ted|sions?)|ordered|cart|basket|"
    "liked?s?|saved?s?|shared?s?|play(s|ed)|watched|listened|completed?|applied|booked|opened|"
    "engaged?|engagement|downloaded|installed|enrolled|skipped|favou?rited?|label|target|reward"
)
RATING = "ratings?|stars?|grade|relevance"
AMOUNT = "dwell(time)?|watch(time)?|listen|playtime|revenue|spent|spend|gmv"
OUTCOME = f"{ACTION}|{RATING}|{AMOUNT}|ctr|cvr|outcome|feedback|views|sold|sales"

CONTEXT = (
    "device|platform|os|browser|app|country|locale|language|surface|placement|channel|referrer|"
    "daypart|hour|weekday"
)
CODE = "id|code|zip|zipcode|postcode|key|type|category|group|class|segment"
CATEGORY = "category|categories|genres?|aisle|section|department|topic|type"
