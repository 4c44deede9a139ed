import numpy as np
import pytest

import sfbd
from harness import train
from harness.in_process import command
from sfbd import SfbdError
from sfbd.quality import utility
from sfbd.quality.utility import Labelled, measure_utility

NAMES = ["dark", "light"]


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(utility, "_STEPS", 60)


def shades(count, seed, names=NAMES):
    light = np.arange(count) % 2
    noise = np.random.default_rng(seed).integers(0, 60, (count, 1, 8, 8))
    images = (noise + 190 * light[:, None, None, None]).astype(np.uint8)
    return Labelled(images, [names[one] for one in light])


def test_the_verdict_says_in_words_which_set_teaches_more():
    right, wrong, tested = shades(40, 0), shades(40, 1, NAMES[::-1]), shades(60, 2)
    good, bad = measure_utility(right, wrong, tested), measure_utility(wrong, right, tested)
    assert (good.synthetic.by_class, good.better) == ({"dark": 1, "light": 1}, True)
    assert (bad.synthetic.accuracy, bad.clean.accuracy, bad.better) == (0, 1, False)
    assert "is no better than the 40 clean images alone: -100.0 points" in bad.verdict
    assert measure_utility(right, None, tested).better is None


def test_sets_that_share_no_classes_are_refused():
    with pytest.raises(SfbdError, match="the samples have a, b, and the reference has dark, light"):
        measure_utility(shades(4, 0, "ab"), None, shades(4, 1))


def test_the_command_finds_the_clean_images_of_a_models_run(tmp_path):
    private, tested = shades(60, 0), shades(30, 1)
    options = {"labels": private.names, "keep_clean": 6, "layout": "NCHW", "allow_repeats": True}
    sfbd.corrupt(private.images, tmp_path / "dataset", 0.3, **options)
    train(tmp_path / "dataset", tmp_path / "run")
    np.savez(tmp_path / "test.npz", images=tested.images[:, 0], labels=tested.names)
    words = [tmp_path / "run/model", "--reference", tmp_path / "test.npz", "--count=8", "--utility"]
    shown = command("evaluate", *words, "--device=cpu")
    assert "accuracy on 30 references" in shown.output
    assert "no better than the 6 clean images alone" in shown.output
