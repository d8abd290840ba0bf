import json
import math
import shutil

import pytest
import redis
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from tests.bodies import POSTS

from slaterank import Ranker
from slaterank.config import load_params
from slaterank.features.messages import RequestError
from slaterank.folder import Project
from slaterank.pipeline.stages import Stage
from slaterank.store.feedback.live import LiveFeedback
from slaterank.store.materialize import materialize
from slaterank.store.snapshot import Snapshot

pytestmark = pytest.mark.slow


@settings(
    derandomize=True,
    deadline=None,
    max_examples=1,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(posts=st.lists(POSTS, min_size=40, max_size=50))
def test_whatever_is_acknowledged_passes_every_stage_and_is_served(
    built_project, redis_url, tmp_path_factory, posts
):
    assume(any(post["slates"] for post in posts))  # the first example is the emptiest
    folder = tmp_path_factory.mktemp("fed") / "project"
    project = Project(shutil.copytree(built_project.root, folder, symlinks=True))
    users = {str(row["user_id"]) for post in posts for row in post["slates"] + post["events"]}

    def serve():
        redis.from_url(redis_url).flushall()
        materialize(project, Snapshot(project.root), redis_url)
        ranker = Ranker.load(project.archive, redis_url)
        assert all(math.isfinite(i.score) for user in users for i in ranker.rank(user).items)

    with LiveFeedback(project, None) as live:
        for answer in live.post_together(json.dumps(post).encode() for post in posts):
            assert not isinstance(answer, RequestError) or answer.status in (400, 413)
    serve()
    for stage in Stage:
        stage.run(project, load_params(project.params_file))
    serve()
