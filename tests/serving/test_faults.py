"""The service under traffic while its parts fail."""

import shutil
import socket
import threading
from pathlib import Path

import psutil
import pytest
import urllib3

from slaterank import SlaterankError
from slaterank.ranking.loading import load_archive
from slaterank.serving.processes import is_running, require_free
from slaterank.serving.torchserve.client import FEEDBACK
from slaterank.serving.torchserve.launch import start_torchserve
from slaterank.store.redis.connection import url_file
from slaterank.store.redis.online import OnlineFeatures

pytestmark = pytest.mark.slow


def test_a_frozen_redis_gives_degraded_answers_until_it_thaws(service):
    redis = service.redis_process()
    with service.traffic() as answers:
        redis.suspend()
        try:
            service.wait_until(lambda: sum(answer["degraded"] for answer in answers) > 20)
            status = service.run("status")
            assert (service.health(), service.health("/health/ranking")) == (503, 200)
        finally:
            redis.resume()
        service.wait_until(lambda: not answers[-1]["degraded"])
    assert status.returncode == 1
    assert "not answering" in status.stdout
    assert "degraded  0.0%" not in status.stdout
    service.wait_until(lambda: service.health() == 200 and not service.problems())
    assert all(len(answer["items"]) == 5 for answer in answers)
    assert answers[-1]["items"] == answers[0]["items"]


def test_a_killed_redis_is_restarted_and_refilled_without_dvc_outputs(service, tmp_path):
    artifacts = service.project.root / "artifacts"
    shutil.copytree(artifacts, tmp_path / "artifacts")
    shutil.rmtree(artifacts)
    try:
        with service.traffic() as answers:
            service.redis_process().kill()
            service.wait_until(lambda: answers[-1]["degraded"])
            service.wait_until(lambda: service.rank()["items"] == answers[0]["items"])
    finally:
        shutil.copytree(tmp_path / "artifacts", artifacts, dirs_exist_ok=True)


def test_a_killed_worker_costs_only_its_requests_in_flight(service):
    with service.traffic(failures=2) as answers:
        psutil.Process(service.torchserve.live().workers[0].pid).kill()
    assert answers[-1]["items"] == answers[0]["items"]


def test_workers_come_back_after_the_temporary_folder_was_cleaned(service):
    worker = psutil.Process(service.torchserve.live().workers[0].pid)
    before, scratch = service.rank()["items"], Path(worker.environ()["TEMP"])
    assert Path(worker.cwd()).is_relative_to(service.project.root)
    shutil.rmtree(scratch)
    worker.kill()
    service.wait_until(lambda: service.torchserve.live().workers[0].pid != worker.pid)
    service.wait_until(lambda: service.health() == 200)
    assert service.rank()["items"] == before


@pytest.mark.parametrize(("model", "ranks"), [("slaterank", 503), (FEEDBACK, 200)])
def test_a_hung_worker_shows(service, model, ranks):
    worker = psutil.Process(service.torchserve.live(model).workers[0].pid)
    worker.suspend()
    try:
        service.wait_until(lambda: "hung" in service.problems())
        assert (service.health(), service.health("/health/ranking")) == (503, ranks)
    finally:
        worker.resume()
    service.wait_until(lambda: service.health() == 200)


def test_feedback_that_cannot_be_stored_shows(service):
    assert service.click("before", "someone", "item").status == 200
    log = service.project.feedback / "log.sqlite"
    aside = log.rename(log.with_name("aside"))
    log.mkdir()
    try:
        assert service.click("during", "someone", "item").status == 503
        service.wait_until(lambda: "Feedback cannot be stored" in service.problems())
        assert service.health() == 503
    finally:
        log.rmdir()
        aside.rename(log)
    assert service.click("during", "someone", "item").status == 200
    service.wait_until(lambda: service.health() == 200)


@pytest.mark.soak
def test_serve_exits_if_its_workers_cannot_start_again(site):
    site.start()
    worker = psutil.Process(site.torchserve.live().workers[0].pid)
    shutil.rmtree(Path(worker.cwd(), "model"))
    worker.kill()
    assert site.process.wait(300) == 1


@pytest.mark.soak
def test_acknowledged_feedback_survives_killing_redis_and_the_service(site, service):
    """This second service also runs beside the first."""
    site.start()
    acknowledged = []

    def send():
        for number in range(100_000):
            try:
                if site.click(f"slate {number}", "reader", f"item {number}").status == 200:
                    acknowledged.append(number)
            except urllib3.exceptions.HTTPError:
                return

    sender = threading.Thread(target=send)
    sender.start()
    site.wait_until(lambda: len(acknowledged) > 3)
    site.redis_process().kill()
    so_far = len(acknowledged)
    site.wait_until(lambda: len(acknowledged) > so_far + 3)
    family = site.processes()
    site.process.kill()
    sender.join()
    site.wait_until(lambda: not any(map(is_running, family)))
    assert service.rank()["items"]

    site.stop()
    site.start()
    schema = load_archive(site.project.archive).schema
    reader = OnlineFeatures(schema, url_file(site.project).read_text(), 5).user("reader")
    assert reader["user_impressions"] - len(acknowledged) in (0, 1)  # one may have been in flight

    family = site.processes()
    site.process.terminate()
    assert site.process.wait() == 0
    assert not any(map(is_running, family))
    assert not url_file(site.project).exists()


def test_a_port_in_use_is_one_line(site):
    with socket.create_server(("127.0.0.1", site.port + 2)):
        assert f"Port {site.port + 2} " in site.refusal("serve", "--port", str(site.port))


def test_a_missing_archive_is_one_line(site):
    site.project.archive.unlink()
    assert "dvc repro" in site.refusal("serve", "--port", str(site.port))


def test_an_unreachable_redis_is_one_line_without_its_password(site):
    address = f"127.0.0.1:{site.port + 9}"
    url = f"redis://:hunter2@{address}"
    line = site.refusal("serve", "--port", str(site.port), SLATERANK_REDIS_URL=url)
    assert address in line
    assert "hunter2" not in line
    require_free(range(site.port, site.port + 10))


def test_missing_java_is_one_line(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    with pytest.raises(SlaterankError, match=r"^`java` is not on PATH: install Java 17.*$"):
        start_torchserve(tmp_path, 0, tmp_path, tmp_path, {})


@pytest.mark.parametrize("command", ["token", "deploy", "status"])
def test_commands_say_when_no_service_runs(site, command):
    assert "slaterank serve" in site.refusal(command)
