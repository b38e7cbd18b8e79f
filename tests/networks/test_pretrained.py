import errno
import hashlib
from pathlib import Path
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file, save

from sonocad.errors import Refusal
from sonocad.networks import pretrained
from sonocad.networks.backbones import BACKBONES
from sonocad.networks.pretrained import PINNED, load_pretrained, weights_file
from sonocad.studies.synovitis.grader import Grader

CONTENT = save({"weight": torch.ones(100)})
REVISION = "a" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The hub's download of one pinned model, "tiny", into an empty cache."""

    def download(repository, name, *, revision, force_download=False, cache_dir=tmp_path):
        file = Path(cache_dir, "models--timm--tiny", "snapshots", revision, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        if force_download or not file.exists():
            file.write_bytes(CONTENT)
        return str(file)

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setitem(PINNED, "tiny", {"revision": REVISION, "sha256": hashlib.sha256(CONTENT).hexdigest()})
    with mock.patch("huggingface_hub.hf_hub_download", side_effect=download) as mocked:
        yield mocked


def test_the_pinned_revision_is_downloaded_once(hub):
    assert weights_file("tiny") == weights_file("tiny")
    assert [call.kwargs["revision"] for call in hub.call_args_list] == [REVISION]


@pytest.mark.parametrize("damaged", [b"", CONTENT[:-9], CONTENT[:-1] + b"\0"], ids=["empty", "short", "one byte"])
def test_a_damaged_file_is_downloaded_again(hub, damaged):
    file = Path(weights_file("tiny"))
    file.write_bytes(damaged)
    with mock.patch.object(pretrained, "_file_digest", pretrained._file_digest.__wrapped__):
        assert Path(weights_file("tiny")).read_bytes() == CONTENT


def test_a_cache_that_cannot_be_written_gives_way_to_a_temporary_one(hub, tmp_path):
    download = hub.side_effect

    def read_only(*arguments, **options):
        if "cache_dir" not in options:
            raise OSError(errno.EROFS, "Read-only file system")
        return download(*arguments, **options)

    hub.side_effect = read_only
    assert Path(weights_file("tiny")).read_bytes() == CONTENT
    assert not list(tmp_path.iterdir())


def test_an_error_gives_its_own_cause(hub):
    with pytest.raises(Refusal, match=r"'tiny' could not be loaded: .*Unknown model"):
        load_pretrained("tiny")
    hub.side_effect = ConnectionError("no route")
    with pytest.raises(Refusal, match=r"resnet18.a1_in1k' could not be downloaded .*no route"):
        load_pretrained("resnet18.a1_in1k")


def test_only_three_backbones_of_the_salivary_paper_are_not_pinned():
    unpinned = {name for name, backbone in BACKBONES.items() if backbone.weights not in PINNED}
    assert unpinned == {"mnasnet", "resnet50_v2", "xception"}


def test_every_block_of_the_default_grader_has_the_hubs_weights():
    stored = load_file(weights_file("inception_v3.tv_in1k"))
    theirs = sorted(float(tensor.sum()) for name, tensor in stored.items() if not name.startswith("fc."))
    blocks = Grader(name="inception_v3", classes=2, pretrained=True).blocks.state_dict()
    assert sorted(float(tensor.contiguous().sum()) for tensor in blocks.values()) == pytest.approx(theirs)
