"""The run's own membership test, on real runs."""

import numpy as np
import pytest

import sfbd
from harness import train
from sfbd import SfbdError
from sfbd.privacy.audit import audit
from sfbd.privacy.guard import Leak, Verdict

# Random images have nothing in common, so a network can only learn them by heart.
MEMORISING = {
    "method": "ambient",
    "network.width": 48,
    "network.blocks": [2],
    "privacy.unseen": 60,
    "train.steps": 400,
    "train.batch_size": 32,
    "network.kind": "compact",
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    root = tmp_path_factory.mktemp("lab")
    images = np.random.default_rng(0).integers(0, 256, (500, 8, 8, 1), np.uint8)
    np.save(root / "originals.npy", images[:100])
    np.save(root / "control.npy", images[100:])
    sfbd.corrupt(images[:100], root / "dataset", 0.2, insecure_seed=0)
    return root


@pytest.mark.parametrize(
    ("auc", "error", "verdict"),
    [
        (0.52, 0.02, Verdict.PASS),
        (0.59, 0.02, Verdict.UNSURE),
        (0.61, 0.02, Verdict.FAIL),
        (0.50, 0.10, Verdict.UNSURE),
        (0.65, 0.10, Verdict.UNSURE),
        (0.80, 0.10, Verdict.FAIL),
    ],
)
def test_a_pass_needs_enough_images(auc, error, verdict):
    assert Leak(auc, error, 1.0).verdict(0.6) == verdict


def test_a_run_that_leaks_keeps_its_last_model_until_the_limit_is_lifted(lab, tmp_path):
    data, run = lab / "dataset", tmp_path / "run"
    early = train(data, run, MEMORISING | {"train.steps": 4})
    passed = (run / "model/model.safetensors").read_bytes()
    assert early.membership != "fail" and early.model_step == 4

    for _ in range(2):  # The same command does not take it any further.
        status = train(data, run, MEMORISING)
        assert (status.ending, status.membership, status.step) == ("stopped", "fail", 100)
        assert "The model is that of step 4" in status.end_reason
        assert (run / "model/model.safetensors").read_bytes() == passed

    lifted = train(data, run, MEMORISING | {"privacy.limit": 1})
    assert (lifted.ending, lifted.model_step) == ("finished", 400)
    assert lifted.membership_auc > 0.9
    assert lifted.membership == "limit lifted"
    assert "| Limit on its AUC | **lifted** |" in (run / "model/README.md").read_text("utf-8")
    found = audit(run / "model", lab / "originals.npy", control=lab / "control.npy", count=50)
    assert found.verdict == "leak"
    with pytest.raises(SfbdError, match="do not share it"):
        train(data, run, MEMORISING | {"privacy.limit": 0.6})


def test_a_run_that_never_passed_leaves_no_model_and_says_so(lab, tmp_path):
    with pytest.raises(SfbdError, match="No model had passed"):
        train(lab / "dataset", tmp_path / "run", MEMORISING)
    assert not (tmp_path / "run/model").exists()


def test_a_class_for_each_image_does_not_hide_a_leak(lab, tmp_path):
    images, names = np.load(lab / "originals.npy"), [f"person {n}" for n in range(100)]
    sfbd.corrupt(images, tmp_path / "dataset", 0.2, labels=names, insecure_seed=0)
    status = train(tmp_path / "dataset", tmp_path / "run", MEMORISING | {"privacy.limit": 1})
    assert status.membership_auc > 0.9
