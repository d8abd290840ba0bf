import json
import sys
import zipfile

import numpy as np
import pytest

from slaterank import SlaterankError
from slaterank.ranking.loading import load_archive
from slaterank.serving.torchserve.archive import build_archive
from slaterank.training.checkpoint import Checkpoint


@pytest.fixture(scope="module")
def files(built_project):
    with zipfile.ZipFile(built_project.archive) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_the_same_model_gives_the_same_bytes_in_any_folder(built_project, tmp_path):
    again = tmp_path / "odd, [name]*" / "slaterank.mar"
    build_archive(built_project.saved_model, built_project.handlers / "handler.py", again)
    assert again.read_bytes() == built_project.archive.read_bytes()
    assert list(again.parent.iterdir()) == [again]


def test_torchserve_knows_it_by_the_models_version(built_project, files):
    manifest = json.loads(files["MAR-INF/MANIFEST.json"])
    assert manifest["model"]["modelVersion"] == load_archive(built_project.archive).version


def test_it_holds_no_pickle_and_no_path(built_project, files):
    assert {name.rpartition(".")[2] for name in files} <= {"json", "onnx", "weights", "py"}
    for content in files.values():
        for path in (built_project.root, sys.prefix, "slaterank/nn/"):
            assert str(path).encode() not in content


def test_it_holds_the_user_encoder_and_no_slate_encoder(built_project, files):
    everything = b"".join(files.values())
    objective = Checkpoint.load(built_project.checkpoint).objective

    def share_held(module):
        matrices = [weight.detach().numpy() for weight in module.parameters() if weight.ndim == 2]
        return np.mean([v.tobytes() in everything for m in matrices for v in m.ravel()[:200]])

    assert share_held(objective.network.user_path.encoder) > 0.9
    assert share_held(objective.slate_path) < 0.01  # four bytes can match by chance


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data[:900] + data[950:]])
def test_a_damaged_archive_is_refused_in_one_line(built_project, tmp_path, damage):
    archive = tmp_path / "damaged.mar"
    archive.write_bytes(damage(built_project.archive.read_bytes()))
    with pytest.raises(SlaterankError, match=r"^\S+damaged.mar does not load .*package`.$"):
        load_archive(archive)


def test_torchserve_still_has_the_private_name_that_workers_replace():
    from ts.protocol import otf_message_handler

    assert "_retrieve_buffer" in otf_message_handler._retrieve_int.__code__.co_names
