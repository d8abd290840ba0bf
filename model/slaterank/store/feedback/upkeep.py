"""What keeps Redis in step with the log between posts."""

import time
from datetime import UTC, datetime

from slaterank.config.duration import seconds
from slaterank.folder import Project
from slaterank.store import views
from slaterank.store.feedback.items import catch_up_items
from slaterank.store.feedback.profiles import catch_up_profiles
from slaterank.store.feedback.users import catch_up_users
from slaterank.store.materialize import fill, period_start, write_part
from slaterank.store.publication import Publication
from slaterank.store.snapshot import FOR_EVER


def keep_up(project: Project, publication: Publication, items_now: bool) -> bool:
    """Call it with `filling` held. False if some users' reports have to wait."""
    if _is_current(publication) and not publication.is_complete():
        with publication.redis.lease():
            if _is_current(publication) and not publication.is_complete():
                fill(project, publication)
    applied = publication.progress().get("users_through")
    if applied is None or not catch_up_users(publication, int(applied)):
        return False
    apply_profiles(publication)
    if items_now or _is_due(publication):
        with publication.redis.lease():
            if publication.is_complete() and (items_now or _is_due(publication)):
                _begin_period(publication, items_now)
    return True


def apply_profiles(publication: Publication) -> bool:
    """False if that has to wait for a refill, or for another replica."""
    if int(publication.progress().get("profiles_through", 0)) >= publication.log.last_number():
        return True
    with publication.redis.lease(wait=False) as is_ours:
        if (
            is_ready := is_ours
            and publication.progress().get("loaded") == publication.snapshot.name
        ):
            catch_up_profiles(publication)
    return is_ready


def _is_current(publication: Publication) -> bool:
    """Another replica may have deployed: the refills and the counters are then its work."""
    name = publication.snapshot.name
    return publication.progress().get("current", name) == name


def _is_due(publication: Publication) -> bool:
    begun = float(publication.progress().get("period_at", FOR_EVER))
    return begun * 1e6 <= period_start(publication.snapshot, time.time())


def _begin_period(publication: Publication, items_now: bool) -> None:
    """Bring the counters up to date, write the profiles that have come into force, and trim."""
    snapshot, progress, now = publication.snapshot, publication.progress(), time.time()
    until = FOR_EVER if items_now else period_start(snapshot, now)
    catch_up_items(publication, int(progress["items_through"]), until)
    since = datetime.fromtimestamp(float(progress["period_at"]), UTC)
    for view in views.PROFILE_VIEWS:
        for part in snapshot.parts(view):
            write_part(publication, view, part, since)
    if window := snapshot.description.window:
        publication.log.trim(seconds(window), publication.floor)
    publication.record(period_at=now)
