"""Starting TorchServe, on the ten ports of a service."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from slaterank.config.serve import Addresses
from slaterank.errors import SlaterankError
from slaterank.serving.processes import HOST, Child, find_program

PORTS = 10
MANAGEMENT, METRICS, GRPC_INFERENCE, GRPC_MANAGEMENT, REDIS, HEALTH, INNER, WORKERS = range(1, 9)


class Scratch:
    """Java's temporary folder. Sockets need its short path, and the system may empty it at any
    time, so the unpacked models lie in `folder`, behind a link that can be made again."""

    def __init__(self, folder: Path) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="slaterank-"))
        self._models = folder.resolve() / "models"
        self._models.mkdir()
        self.mend()

    def mend(self) -> None:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        if self.path.lstat().st_uid != os.getuid():
            raise SlaterankError(f"Another user has taken {self.path}: start the service again.")
        with suppress(FileExistsError):
            (self.path / "models").symlink_to(self._models)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def addresses_at(port: int, folder: Path, behind_door: bool) -> Addresses:
    return Addresses(
        inference=f"http://{HOST}:{port + INNER * behind_door}",
        management=f"http://{HOST}:{port + MANAGEMENT}",
        metrics=f"http://{HOST}:{port + METRICS}",
        key_file=str(folder / "key_file.json"),
        model_store=str(folder / "model_store"),
        feedback=True,
    )


def start_torchserve(
    handlers: Path, port: int, addresses: Addresses, scratch: Path, env: Mapping[str, str]
) -> Child:
    """Start TorchServe with no model. Its logs and copies of archives lie beside its keys."""
    java = find_program("java", "Java 17 or later")
    folder = Path(addresses.key_file).parent
    ports = {
        "inference_address": addresses.inference,
        "management_address": addresses.management,
        "metrics_address": addresses.metrics,
        "grpc_inference_port": port + GRPC_INFERENCE,
        "grpc_management_port": port + GRPC_MANAGEMENT,
        "initial_worker_port": port + WORKERS,
    }
    try:
        config = shutil.copyfile(handlers / "config.properties", scratch / "config.properties")
        log_config = shutil.copyfile(handlers / "log4j2.xml", scratch / "log4j2.xml")
    except FileNotFoundError as error:
        raise SlaterankError(
            f"There is no {error.filename}: copy it from a new `slaterank init` folder."
        ) from None
    with config.open("a") as file:  # of two lines with one key, the later counts
        file.writelines(f"\n{key}={value}" for key, value in ports.items())
    Path(addresses.model_store).mkdir(exist_ok=True)

    command: list[str | Path] = [sys.executable, "-m", "ts.model_server", "--start", "--foreground"]
    command += ["--ncs", "--model-store", addresses.model_store]
    command += ["--ts-config", config, "--log-config", log_config]
    inherited = {k: v for k, v in os.environ.items() if k not in ("JAVA_HOME", "TS_CONFIG_FILE")}
    path = os.pathsep.join([str(java.parent), os.environ.get("PATH", os.defpath)])
    own = {"PATH": path, "TEMP": str(scratch), "TMPDIR": str(folder.resolve())}
    return Child(command, folder / "torchserve.out", {**inherited, **own, **env})
