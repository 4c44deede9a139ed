import hashlib
import io
import pickle
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.audit import blur, noise, plant
from sfbd.errors import SfbdError
from sfbd.measures import weights
from sfbd.measures.distances import kid
from sfbd.measures.features import extractor_name, load_extractor
from sfbd.measures.weights import fetch_weights


def pattern(side: int) -> np.ndarray:
    return (np.arange(side * side) ** 2 % 251).astype(np.uint8).reshape(1, 1, side, side)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 70), st.sampled_from([1, 3]), st.integers(1, 20), st.integers(1, 20))
def test_features_of_any_shape_do_not_depend_on_the_batch(count, channels, height, width):
    images = np.random.default_rng(0).integers(0, 256, (count, channels, height, width), np.uint8)
    extract = load_extractor("random", "cpu")
    features = extract(images)
    assert features.shape == (count, 224) and features.dtype == np.float32
    assert np.isfinite(features).all()
    np.testing.assert_allclose(extract(images[-1:]), features[-1:], atol=0.02)


def test_random_features_are_fixed_and_leave_the_rng_alone():
    state = torch.get_rng_state()
    features = load_extractor("random", "cpu")(pattern(8))
    np.testing.assert_allclose(features[0, ::100], [2.1459, 1.2722, 1.1563], atol=1e-3)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("fault", [noise, blur])
def test_random_kid_sees_grain_and_blur_with_50_references(clothes, fault):
    extract = load_extractor("random", "cpu")
    samples, references = clothes[:200], np.split(extract(clothes[200:700]), 10)
    good, bad = extract(samples), extract(plant(samples, fault, np.random.default_rng(0)))
    chance = max(abs(kid(good, reference)) for reference in references)
    assert min(kid(bad, reference) for reference in references) > 2 * chance


def test_images_must_be_bytes():
    with pytest.raises(SfbdError, match="uint8"):
        load_extractor("random", "cpu")(np.zeros((2, 1, 8, 8), np.float32))


def test_the_default_suits_the_device():
    assert [extractor_name("auto", name) for name in ("cpu", "cuda:1")] == ["random", "inception"]


def test_resnet18_from_the_hub_keeps_its_recipe():
    """Every reported ResNet-18 FID depends on the resizing and the normalisation."""
    state = torch.get_rng_state()
    features = load_extractor("resnet18", "cpu")(pattern(28))
    assert features.shape == (1, 512) and features.argmax() == 154
    assert features.sum() == pytest.approx(53.287, rel=1e-3)
    assert torch.equal(state, torch.get_rng_state())


def test_inception_gives_the_features_of_torch_fidelity(clothes, tmp_path, monkeypatch):
    from torch_fidelity import feature_extractor_inceptionv3 as theirs

    with monkeypatch.context() as patch:
        patch.setattr(theirs, "load_state_dict_from_url", lambda *_, **__: None)
        patch.setattr(theirs.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        network = theirs.FeatureExtractorInceptionV3("untrained", ["2048"])
    path = tmp_path / "inception.pth"
    torch.save(network.state_dict(), path)
    monkeypatch.setitem(weights.SHA256, "inception", hashlib.sha256(path.read_bytes()).hexdigest())

    features = load_extractor("inception", "cpu", path)(clothes[:1])
    expected = network(torch.tensor(clothes[:1]).repeat(1, 3, 1, 1))[0].numpy()
    assert expected.shape == (1, 2048) and expected.any()
    np.testing.assert_allclose(features / expected.max(), expected / expected.max(), atol=1e-4)
    assert weights.INCEPTION_URL == theirs.URL_INCEPTION_V3


def test_other_weights_are_refused_before_they_are_unpickled(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    (tmp_path / "weights.pth").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(SfbdError, match=r"not the published inception .* not 6726825d"):
        load_extractor("inception", "cpu", tmp_path / "weights.pth")
    assert not (tmp_path / "unpickled").exists()


def test_a_download_is_kept_only_if_it_verifies(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path)
    monkeypatch.setitem(weights.SHA256, "inception", hashlib.sha256(b"whole").hexdigest())
    replies = [b"whole", b"who"]
    monkeypatch.setattr(urllib.request, "urlopen", lambda *_, **__: io.BytesIO(replies.pop()))
    with pytest.raises(SfbdError, match="SHA-256"):
        fetch_weights("inception")
    assert not list((tmp_path / "checkpoints").iterdir())
    assert fetch_weights("inception").read_bytes() == b"whole"
    assert fetch_weights("inception").read_bytes() == b"whole"  # No reply is left: it is cached.


@pytest.mark.parametrize("name", ["inception", "resnet18"])
def test_without_a_network_the_options_are_named(name, tmp_path, monkeypatch):
    def unreachable(*_, **__):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path)
    monkeypatch.setattr(urllib.request, "urlopen", unreachable)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(SfbdError, match=r"--extractor-weights FILE.*--set eval\.weights=FILE"):
        fetch_weights(name)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("vgg", "choose from"), ("random", "takes no weights"), ("resnet18", "no weights file")],
)
def test_a_bad_choice_is_explained(name, cause, tmp_path):
    with pytest.raises(SfbdError, match=cause):
        fetch_weights(name, tmp_path / "missing")
