"""Any order of deploys, rollbacks, restarts, failed runs and kills leaves the right release live.

The files and Redis are real. TorchServe and the models are stand-ins here, which lets a kill fall
between any two steps; `test_rollout.py` runs some of these orders against the real service.
"""

import json
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import redis
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from slaterank.config.schema import Schema
from slaterank.config.serve import Addresses
from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.serving import rollout
from slaterank.serving.experiments import steering
from slaterank.serving.gate import WorseModelError
from slaterank.serving.releases import Releases, version_of
from slaterank.serving.torchserve import traffic
from slaterank.serving.torchserve.client import RANKING, Queue, TorchServe, Version, Worker
from slaterank.store.in_memory import SnapshotFeatures
from slaterank.store.publication import Publication
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.redis.online import OnlineFeatures
from slaterank.store.redis.rows import ViewRows
from slaterank.store.snapshot import Snapshot

pytestmark = pytest.mark.slow

BUILDS = st.sampled_from([None, None, "good", "good", "worse", "broken"])
KILLS = st.none() | st.sampled_from(range(40))


class Killed(BaseException):
    pass


class Fuse:
    """Lets so many steps pass. After that none does, not even one that would tidy up."""

    left = None

    def guard(self, step):
        def guarded(*arguments, **options):
            if self.left is not None:
                self.left -= 1
                if self.left < 0:
                    raise Killed
            return step(*arguments, **options)

        return guarded


def load_model(archive, twin=False):
    try:
        fields = json.loads(archive.read_bytes())
    except OSError, ValueError:
        raise SlaterankError("It does not load.") from None
    return SimpleNamespace(**fields | {"schema": Schema.model_validate(fields["schema"])})


def gate(project, live, new, tolerance, shipped):
    if new.kind == "worse":
        raise WorseModelError("It is worse.")
    return "It passes."


class StandIn(TorchServe):
    def __init__(self, root, redis_url):
        super().__init__(Addresses(), root)
        self.redis_url, self.models, self.workers, self.default = redis_url, {}, {}, None

    def versions(self, model=RANKING, which="all"):
        wanted = list(self.models) if which == "all" else [which or self.default]
        return [self._describe(v) for v in wanted if v in self.models and model == RANKING]

    def register(self, model, archive_name, batch_size):
        loaded = load_model(self.model_store / archive_name)
        assert loaded.version not in self.models
        self.models[loaded.version], self.workers[loaded.version] = loaded, 0
        loaded.url, loaded.starts = archive_name, 0
        self.default = self.default or loaded.version

    def scale(self, model, version, workers):
        self.workers[version] = workers

    def set_live(self, model, version):
        assert self._describe(version).ready_workers
        self.default = version

    def unregister(self, model, version):
        assert version != self.default or len(self.models) == 1
        del self.models[version]
        self.default = self.default if self.models else None

    def predict(self, request, model=RANKING, version=""):
        status = OnlineFeatures(self.models[version].schema, self.redis_url, 5).status()
        return {"degraded": bool(status.missing) or not status.whole, "items": [{"score": 0}]}

    def _describe(self, version):
        model = self.models[version]
        model.starts += model.kind == "broken"
        state = "UNLOADING" if model.kind == "broken" else "READY"
        workers = [Worker("1", state, 1 + model.starts)] * self.workers[version]
        return Version(version, model.url, len(workers), workers, Queue(0))


@pytest.fixture(scope="module")
def runs(logs):
    """What four runs of the pipeline leave: ever newer logs, and every other with a task fewer."""
    rows, made = [], []
    for number in range(4):
        rows += logs.slate(f"s{number}", "u", number, {f"item {number}": number or None})
        fewer = {"tasks": {"click": {"column": "clicked", "kind": "binary"}}} if number % 2 else {}
        made.append(logs.project(rows, **fewer))
    return made


@pytest.fixture
def fuse(monkeypatch):
    fuse = Fuse()
    steps = {
        StandIn: "register scale set_live unregister predict",
        Path: "replace write_bytes",
        shutil: "copyfile rmtree",
        ViewRows: "write put",
        Keyspace: "seal",
        Publication: "record",
    }
    for owner, names in steps.items():
        for name in names.split():
            monkeypatch.setattr(owner, name, fuse.guard(getattr(owner, name)))
    monkeypatch.setattr(rollout, "load_archive", load_model)
    monkeypatch.setattr(rollout, "pass_gate", gate)
    monkeypatch.setattr(steering, "LEAD_SECONDS", 0)
    monkeypatch.setattr(traffic, "DRAIN_SECONDS", 0)
    return fuse


def test_the_right_release_is_always_live(runs, fuse, plain, redis_url, tmp_path_factory):
    histories = [plain(SnapshotFeatures(run).user("u")) for run in runs]

    class Operations(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.project = Project(tmp_path_factory.mktemp("releases") / "project")
            self.built, self.out, self.tried = [], {}, set()
            self.live = self.previous = None
            self.restart("good", kill=None, same_redis=False)

        def repro(self, kind):
            if kind is None:
                return
            run = len(self.built) % len(runs)
            shutil.rmtree(self.project.root / "artifacts", ignore_errors=True)
            shutil.copytree(runs[run].root / "artifacts", self.project.root / "artifacts")
            schema = Snapshot(self.project.root).schema.model_dump()
            self.built.append({"version": f"v{len(self.built)}", "kind": kind, "schema": schema})
            self.project.archive.parent.mkdir(exist_ok=True)
            self.project.archive.write_text(json.dumps(self.built[-1]))
            self.whole = True

        @rule(lost=st.sampled_from(["artifacts/ingest", "artifacts/features", "dist", "half"]))
        def fail_a_repro(self, lost):
            if lost == "half" and self.project.archive.exists():
                self.project.archive.write_text("{")
            shutil.rmtree(self.project.root / lost, ignore_errors=True)
            self.whole = self.whole and lost == "half" and not self.project.archive.exists()

        @rule(build=BUILDS, force=st.booleans(), kill=KILLS)
        def deploy(self, build, force, kill):
            self.repro(build)
            version, kind = self.built[-1]["version"], self.built[-1]["kind"]
            passes = force or version == self.live or (kind == "good" and version not in self.out)
            with self.becomes(
                version if passes and self.whole and kind != "broken" else None, kill
            ):
                self.rollout.deploy(self.project.archive, force=force)

        @rule(kill=KILLS)
        def roll_back(self, kill):
            self.rollout.settle()  # else this only finishes a rollback that was killed
            with self.becomes(self.previous, kill, rolled_back=True):
                self.rollout.roll_back()

        @rule(build=BUILDS, kill=KILLS, same_redis=st.booleans())
        def restart(self, build, kill, same_redis):
            self.repro(build)
            version, kind = self.built[-1]["version"], self.built[-1]["kind"]
            is_new = self.whole and kind == "good" and version not in self.tried
            if not same_redis:
                redis.from_url(redis_url).flushall()
            self.torchserve = StandIn(self.project.root, redis_url)
            moving = traffic.Traffic(self.torchserve, 1)
            self.rollout = rollout.Rollout(self.project, moving, redis_url, 0)
            with self.becomes(version if is_new else None, kill):
                self.rollout.start()
            if kill is not None:
                self.restart(None, kill=None, same_redis=True)

        @rule(kills=st.tuples(KILLS, KILLS), promote=st.booleans(), same_redis=st.booleans())
        def experiment(self, kills, promote, same_redis):
            """Nothing but `stop` changes an arm, wherever the commands are killed."""
            self.repro("good")
            tried, releases = self.built[-1]["version"], Releases(self.project)
            with self.becomes(None, kills[0]):
                steering.start(self.rollout, self.project.archive, 0.1)
            if not releases.read().running:
                assert kills[0] is not None
                return
            steering.set_share(self.rollout, 0.5)
            before = releases.read()
            self.deploy("good", force=True, kill=None)
            self.restart(None, kill=None, same_redis=same_redis)
            assert releases.read() == before
            for kill in kills[1], None:
                if releases.read().running:
                    self.rollout.settle()
                    with self.becomes(tried if promote else None, kill):
                        steering.stop(self.rollout, promote=promote)
            self.rollout.settle()
            self.is_settled()
            assert releases.read().out.get(tried) == (None if promote else "stopped")

        @rule()
        def supervise(self):
            if not self.rollout.is_settled():
                self.rollout.settle()
            self.is_settled()

        @contextmanager
        def becomes(self, version, kill, rolled_back=False):
            """The block makes `version` live, or with None nothing. A kill may do either."""
            fuse.left = kill
            if version == self.built[-1]["version"] and self.running not in (None, version):
                version = None
            with suppress(Killed, SlaterankError):
                yield
            killed, fuse.left = kill is not None and fuse.left < 0, None
            now = Releases(self.project).live.version
            assert now in ({self.live, version} if killed else {version or self.live})
            if now != self.live:
                self.out = {v: None for v in [*self.out, *[self.live] * rolled_back] if v != now}
                self.previous, self.live = self.live, now
                self.tried.add(now)
            if not killed:
                self.is_settled()

        @property
        def running(self):
            experiment = Releases(self.project).read().running
            return experiment and version_of(experiment.treatment)

        def is_settled(self):
            assert list(self.torchserve.models) == [self.torchserve.default] == [self.live]
            featured = histories[int(Releases(self.project).featured.version[1:]) % len(runs)]
            assert self.history().items() <= featured.items()
            assert self.running or self.history() == histories[int(self.live[1:]) % len(runs)]
            kept = [path for path in Releases(self.project).folder.iterdir() if path.is_dir()]
            assert len(kept) == 1 + bool(self.previous) + bool(self.running)

        def history(self):
            schema = self.torchserve.models[self.torchserve.default].schema
            return plain(OnlineFeatures(schema, redis_url, 5).user("u"))

        @invariant()
        def one_version_answers_from_features_that_belong_together(self):
            assert self.torchserve.live().ready_workers == 1
            assert self.torchserve.default in (self.live, self.previous)
            assert any(self.history().items() <= whole.items() for whole in histories)
            previous = Releases(self.project).previous
            assert (previous and previous.version) == self.previous

    run_state_machine_as_test(
        Operations,
        settings=settings(
            derandomize=True,
            deadline=None,
            phases=[Phase.generate],
            max_examples=40,
            stateful_step_count=20,
            suppress_health_check=list(HealthCheck),
        ),
    )
