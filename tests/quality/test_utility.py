import numpy as np
import pytest

import sfbd
from harness import train
from harness.in_process import command
from sfbd import SfbdError
from sfbd.pixels import to_unit
from sfbd.quality import evaluation, utility
from sfbd.quality.evaluation import evaluate_utility
from sfbd.quality.scores import Gain, Score, class_mean
from sfbd.quality.utility import Labelled, measure_utility
from sfbd.quality.verdict import advice_on

NAMES = ["dark", "light"]


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(utility, "_STEPS", 40)
    monkeypatch.setattr(evaluation, "SAMPLES_A_CLASS", 50)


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
    assert "noisy images" in shown.output and "Not checked" in shown.output


def test_a_set_that_names_only_the_common_class_is_not_ahead_of_one_that_finds_the_rare():
    def lit(level, count, seed):
        return np.random.default_rng(seed).integers(level, level + 20, (count, 1, 8, 8), np.uint8)

    def taught(common, rare, seed):
        images = np.concatenate([lit(common, 20, seed), lit(rare, 20, seed + 1)])
        return Labelled(images, ["common"] * 20 + ["rare"] * 20)

    images = np.concatenate([lit(0, 240, 0), lit(120, 60, 1), lit(120, 30, 2)])
    tested = Labelled(images, ["common"] * 300 + ["rare"] * 30)
    result = measure_utility(taught(0, 120, 3), taught(120, 235, 5), tested)
    assert result.synthetic.overall < result.clean.overall
    assert result.better and result.gains["clean"].mean == pytest.approx(0.4)


@pytest.mark.parametrize("short", ["samples", "clean images", "references"])
def test_a_set_that_lacks_a_class_gets_no_verdict(short):
    sets = {"samples": shades(30, 0), "clean images": shades(30, 1), "references": shades(30, 2)}
    for name in sets.keys() - {short}:
        sets[name].names[0] = "third"
    result = measure_utility(*sets.values())
    assert result.better is None and f"No verdict: the {short} lack third" in result.verdict


@pytest.fixture
def wardrobe(clothes):
    """Takes rows of real images, in classes by brightness, and noises them if asked."""

    def take(rows, sigma=0.0):
        images = clothes[rows, :, ::2, ::2]
        names = [NAMES[int(image.mean() > 70)] for image in images]
        noise = np.random.default_rng(0).standard_normal(images.shape, np.float32)
        return Labelled(to_unit(images) + sigma * noise if sigma else images, names, sigma)

    return take


@pytest.mark.parametrize(
    ("rows", "sigma", "has_originals", "cause"),
    [
        (np.r_[1000:1100], 0.2, False, None),
        (np.r_[1000:1080, 100:120], 0.2, False, "among the noisy images"),
        (np.r_[1000:1099, 0], 0.2, False, "1 are among the clean images"),
        (np.r_[1000:1080, 2000:2020], 0.2, False, "20 are among the samples"),
        (np.r_[1000:1080, 100:120], 3.0, True, "20 are among the originals"),
        (np.r_[1000:1100], 3.0, True, None),
    ],
)
def test_references_that_were_trained_on_get_no_verdict(
    wardrobe, monkeypatch, rows, sigma, has_originals, cause
):
    monkeypatch.setattr(utility, "_STEPS", 1)
    result = measure_utility(
        *map(wardrobe, (np.r_[2000:2100], np.r_[:20], rows)),
        noisy=wardrobe(np.r_[20:500], sigma),
        originals=wardrobe(np.r_[:500]) if has_originals else None,
    )
    assert (result.better is None) == bool(cause) and not result.notes
    assert (cause or "The synthetic set is") in result.verdict


def test_a_stray_repeat_is_left_out_of_the_score(wardrobe):
    sets = map(wardrobe, (np.r_[2000:2100], np.r_[:20], np.r_[1000:1099, 100]))
    result = measure_utility(*sets, noisy=wardrobe(np.r_[20:500], 0.2))
    assert result.references == 99 and result.better is not None
    assert result.noisy.accuracy > 0.8


def test_originals_may_hold_the_references_that_corrupt_set_apart(wardrobe, tmp_path):
    for name, rows in {"all": np.r_[:400], "samples": np.r_[2000:2100]}.items():
        images, names, _ = wardrobe(rows)
        np.savez(tmp_path / name, images=images[:, 0], labels=names, people=rows // 2)
    data = tmp_path / "dataset"
    sfbd.corrupt(tmp_path / "all.npz", data, 0.2, keep_clean=20, hold_out=0.25)
    files = tmp_path / "samples.npz", tmp_path / "dataset-test.npz"
    result = evaluate_utility(*files, dataset=data, originals=tmp_path / "all.npz")
    assert result.better is not None and 2 * result.people == result.references
    assert result.originals.images == 400 - len(np.load(files[1])["labels"])
    assert evaluate_utility(files[0], tmp_path / "all.npz", dataset=data).better is None


def test_the_side_of_a_small_mark_is_learned(monkeypatch):
    def marked(count, seed):
        rng, side = np.random.default_rng(seed), np.arange(count) % 2
        images = rng.integers(100, 110, (count, 1, 24, 48), np.uint8)
        for image, right, row in zip(images, side, rng.integers(10, 12, count), strict=True):
            image[0, row : row + 3, 14 + 16 * right :][:, :3] = 255
        return Labelled(images, [("left", "right")[one] for one in side])

    assert measure_utility(marked(100, 0), None, marked(200, 1)).synthetic.accuracy > 0.98


@pytest.mark.parametrize(("pictures", "share"), [(1, 0.7), (1, 0.97), (20, 0.7)])
def test_the_interval_holds_the_truth_however_many_pictures_a_person_has(pictures, share):
    rng, people = np.random.default_rng(0), np.arange(75).repeat(pictures)
    draws = ((rng.random(75) < share)[people] for _ in range(300))
    intervals = np.array([class_mean(hits, people < 15, people, 0)[1] for hits in draws])
    assert np.mean((intervals[:, 0] <= share) & (share <= intervals[:, 1])) > 0.92
    assert np.diff(intervals).mean() < 0.32


@pytest.mark.parametrize(
    ("images", "ours", "clean", "noisy", "advice"),
    [
        (2000, 0.9, 0.6, 0.91, None),
        (200, 0.7, 0.6, 0.9, "--per-class 1000"),
        (2000, 0.7, 0.6, 0.9, "longer --time"),
        (2000, 0.6, 0.6, 0.6, "lower σ"),
        (2000, 0.64, 0.6, 0.64, "more people"),
    ],
)
def test_a_poor_result_names_the_next_thing_to_try(images, ours, clean, noisy, advice):
    means = {"clean": clean, "noisy": noisy, "synthetic": ours}
    scores = {k: Score(images, v, (0, 1), v, dict.fromkeys("ab", v)) for k, v in means.items()}
    gaps = {"clean": ours - clean, "noisy": ours - noisy}
    said = advice_on(scores, {k: Gain(v, (v - 0.05, v + 0.05)) for k, v in gaps.items()})
    assert advice in said if advice else said is None
