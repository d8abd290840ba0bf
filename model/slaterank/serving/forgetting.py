"""`slaterank forget`: erasing users from all that the service keeps."""

from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.serving.releases import Releases
from slaterank.serving.state import State
from slaterank.store.erasure import erase_online, scrub
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.publication import filling, publish, published
from slaterank.store.redis.connection import REDIS_ERRORS, URL_VARIABLE, redis_url
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.snapshot import Snapshot

OUT_OF_REACH = """\
They stay out of training and of Redis from now on. These may still hold them:
  your own logs and tables: delete their rows there
  artifacts/ and reports/: `dvc repro` writes them anew
  trained weights, whose vocabulary has their ids: `dvc repro`, then `slaterank deploy`; the model
    before it goes with the next deploy. With `model.warm_start`, first delete artifacts/train/last
  DVC's cache and remotes: `dvc gc --workspace`, and with `--cloud`
  backups of the feedback log or of Redis; in PostgreSQL, old pages until `VACUUM FULL`
  the releases of other project folders: run this command there too"""


def forget_users(project: Project, users: list[str]) -> str:
    """The log comes first, so that whatever is cut short stays forgotten. It may be run again."""
    log, releases, url = FeedbackLog(project), Releases(project), redis_url(project)
    with State(project).rolling_out(), filling(project):
        log.erase(users)
        releases.prune()
        for name in releases.read().kept:
            scrub(Snapshot(releases.folder / name), log)
        if current := published(project):
            scrub(current, log)
            publish(project, current)  # so that a running worker lets go of the old files
        try:
            held = erase_online(Keyspace(url), users, log) if url else len(users)
        except REDIS_ERRORS as error:
            raise SlaterankError(f"Redis still has them ({error}): run this again.") from None
    online = "Redis, " if url else ""
    unknown = "" if url else f"\n  a Redis of your own: set {URL_VARIABLE}, and run this again"
    done = f"Erased {len(users):,} from {online}the feedback log and the releases."
    if held < len(users):
        done += f" Redis held nothing of {len(users) - held:,}: check the spelling."
    return f"{done}\n{OUT_OF_REACH}{unknown}"
