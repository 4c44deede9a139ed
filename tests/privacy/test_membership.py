"""Verdicts on models whose denoiser is exact for Gaussians fitted to chosen images."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import sfbd
from data.samples import save_all
from harness.in_process import run
from sfbd.diffusion.precondition import Predictor
from sfbd.pixels import to_unit
from sfbd.privacy import membership
from sfbd.privacy.attacks import attack_scores
from sfbd.privacy.audit import audit
from sfbd.privacy.probing import Probes
from sfbd.privacy.ranking import rank
from sfbd.privacy.report import render_report
from sfbd.privacy.verdict import judge

MEMBERS, CONTROL, OTHERS = slice(100), slice(100, 500), slice(2000, None)


@pytest.fixture(scope="module")
def images(clothes):
    return clothes[:, :, ::2, ::2]


def is_light(images):
    return images.mean(axis=(1, 2, 3)) > 70


@pytest.fixture
def learn(monkeypatch):
    """Makes every model the ideal one for a Gaussian per class, fitted to the images given."""

    def fit(images):
        gaussians = []
        for part in (images[~is_light(images)], images[is_light(images)], images):
            x = torch.from_numpy(to_unit(part)).flatten(1)
            variances, axes = torch.linalg.eigh(x.T.cov())
            gaussians.append((x.mean(dim=0), variances + 0.01, axes))

        def forward(_, x, sigma, labels, *__):
            result = torch.empty_like(x).flatten(1)
            for label in labels.unique():
                (mean, variances, axes), rows = gaussians[label], labels == label
                gain = variances / (variances + sigma.flatten(1)[rows] ** 2)
                result[rows] = mean + ((x.flatten(1)[rows] - mean) @ axes * gain) @ axes.T
            return result.view(x.shape)

        monkeypatch.setattr(Predictor, "forward", forward)

    return fit


def in_folders(folder, images):
    save_all(folder / "light", images[is_light(images), 0])
    save_all(folder / "dark", images[~is_light(images), 0])
    return folder


def test_a_model_that_copies_nothing_can_still_leak(model, images, learn):
    learn(images[:700][np.r_[:100, 500:700]])
    result = audit(model, images[MEMBERS], control=images[CONTROL], count=100)
    assert (result.verdict, result.copies, result.membership.classes) == ("leak", 0, "guessed")
    best = {a.name: a.auc for a in sorted(result.membership.attacks, key=lambda a: a.auc)}
    assert result.membership.auc == max(best.values()) > 0.9
    assert best["calibrated"] > best["plain"] > 0.7 and best["learned"] > 0.8


def test_untouched_images_pass_with_a_report_that_stands_alone(model, images, learn, tmp_path):
    learn(images[OTHERS])
    originals = in_folders(tmp_path / "Jane", images[MEMBERS])
    control = in_folders(tmp_path / "control", images[CONTROL])
    sfbd.corrupt(originals, tmp_path / "data", 0.25, keep_clean=10, labels=True, insecure_seed=0)
    command = f"audit {model} --originals {originals} --control {control} --count 100 --seed 3"
    command += f" --dataset {tmp_path}/data --report {tmp_path}/page.html --json"
    typed = run(command)
    result = json.loads(typed.stdout)
    assert (typed.exit_code, result["verdict"]) == (0, "pass")
    assert (result["membership"]["members"], result["membership"]["classes"]) == (90, "given")

    page = (tmp_path / "page.html").read_text()
    for content in ((model / "model.safetensors").read_bytes(), sfbd.load(model).sample(100, 3)):
        assert hashlib.sha256(bytes(content)).hexdigest() in page
    assert "{:.2f} to {:.2f}".format(*result["membership"]["auc_interval"]) in page
    assert "0.25, on pixels" in page and "no proof" in page
    assert not any(text in page for text in ("<img", "data:", "http", "Jane", "dark"))


def test_differing_class_mixes_are_not_a_leak(model, images, learn, tmp_path):
    learn(images[OTHERS])
    light, dark = (images[:2000][is_light(images[:2000]) == side] for side in (True, False))
    originals = in_folders(tmp_path / "originals", np.r_[light[:30], dark[:120]])
    control = in_folders(tmp_path / "control", np.r_[light[30:500], dark[120:320]])
    found = audit(model, originals, control=control, count=10).membership
    assert found.comparable and found.auc < 0.58

    lacking = audit(model, originals, control=in_folders(tmp_path / "one", light[30:99]), count=10)
    assert "The control lacks the classes of 120 people." in lacking.reasons


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: {"control": None}, "needs --control"),
        (lambda x: {"control": x[100:130]}, "could compare 100 and 30"),
        (lambda x: {"originals": x[:30]}, "could compare 30 and"),
        (lambda x: {"count": 20}, "needs 100 samples"),
        (lambda x: {"control": x[MEMBERS]}, "100% of the control are copies"),
        (lambda x: {"control": x[CONTROL] // 2}, "The control differs"),
        (lambda x: {"originals": ~x[MEMBERS], "control": ~x[CONTROL]}, "do not look like"),
    ],
)
def test_a_test_that_cannot_see_gives_no_verdict(change, cause, model, images, learn):
    learn(images[OTHERS])
    options = {"originals": images[MEMBERS], "control": images[CONTROL], "count": 100}
    result = audit(model, **options | change(images))
    assert result.verdict == "no verdict"
    assert cause in " ".join(result.reasons)


def test_a_control_with_people_who_were_trained_on_is_no_pass(model, images, learn, tmp_path):
    learn(images[OTHERS])
    np.savez(originals := tmp_path / "originals.npz", images=images[MEMBERS], patient=range(100))
    found = {}
    for first in (100, 97):
        control = tmp_path / f"{first}.npz"
        np.savez(control, images=images[CONTROL], patient=np.arange(400) + first)
        found[first] = audit(model, originals, control=control, count=100)
    assert (found[100].verdict, found[97].verdict) == ("pass", "no verdict")
    assert "shares 3 of its people" in found[97].reasons[0]


def test_a_control_that_was_trained_on_gives_no_verdict(model, images, learn):
    learn(images[CONTROL])
    result = audit(model, images[MEMBERS], control=images[CONTROL], count=100)
    assert result.verdict == "no verdict" and not result.membership.comparable


@pytest.mark.parametrize("noised", [slice(600, 700), slice(0, 1000, 5)])
def test_other_originals_than_the_dataset_s_give_no_verdict(noised, model, images, learn, tmp_path):
    learn(images[OTHERS])
    sfbd.corrupt(images[noised], tmp_path / "data", 0.2, insecure_seed=0)
    result = audit(model, images[MEMBERS], dataset=tmp_path / "data", count=10)
    assert any("not the dataset's originals" in reason for reason in result.reasons)


def test_originals_that_the_dataset_left_out_do_not_dilute_a_leak(model, images, learn, tmp_path):
    learn(images[np.r_[:100, 500:700]])
    sfbd.corrupt(images[MEMBERS], tmp_path / "data", 0.2, insecure_seed=0)
    result = audit(model, images[:500], control=images[CONTROL], dataset=tmp_path / "data", count=9)
    assert (result.originals, result.provenance.unused, result.control.exact_copies) == (
        100,
        400,
        0,
    )
    assert result.verdict == "leak" and result.membership.auc > 0.9


@pytest.mark.parametrize("sigma", [0.02, 0.2, 1])
def test_large_noisy_images_are_traced_to_their_originals(sigma, clothes, tmp_path):
    large = clothes[:60].repeat(3, axis=2).repeat(2, axis=3)
    sfbd.corrupt(large[:40], tmp_path / "data", sigma, insecure_seed=0)
    found = audit(large[:2], large[10:], dataset=tmp_path / "data").provenance
    assert (found.traced, found.unused) == (30, 20)


def test_a_sample_of_many_originals_widens_the_interval(model, images, learn, monkeypatch):
    learn(images[OTHERS])
    monkeypatch.setattr(membership, "MOST_PEOPLE", 100)
    whole, sampled = (
        audit(model, images[:count], control=images[500:800], count=10).membership
        for count in (100, 300)
    )
    assert (sampled.members, sampled.controls) == (100, 100)
    assert np.ptp(sampled.auc_interval) / np.ptp(whole.auc_interval) == pytest.approx(1.41, abs=0.1)


@pytest.mark.parametrize("name", ["learned", "stored"])
def test_on_noise_a_fitted_attack_guesses_and_varies_as_its_error_says(name):
    rng, is_member, groups = np.random.default_rng(0), np.arange(120) < 60, np.zeros(120)
    rankings = []
    for _ in range(200):
        columns = (
            rng.normal(size=(120, *shape)) for shape in ([6], [6], [6], [6, 3], [0, 2], [2, 8])
        )
        found = attack_scores(Probes(groups, *columns), is_member, groups, np.arange(120), ())
        scores = next(scores for attack, _, scores in found if attack == name)
        rankings.append(rank(scores[:60], scores[60:]))
    aucs = [ranking.auc for ranking in rankings]
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.01)
    assert np.std(aucs) == pytest.approx(rankings[0].error, rel=0.13)


def test_the_verdict_at_its_edges(model, images, learn):
    learn(images[OTHERS])
    passed = audit(model, images[MEMBERS], control=images[CONTROL], count=100)

    def attacked(auc, beyond_chance):
        figures = {"auc": auc, "beyond_chance": beyond_chance}
        attack = replace(passed.membership.attacks[0], auc_interval=(auc - 0.03, auc + 0.03))
        found = replace(passed.membership, attacks=[attack], parts=[], **figures)
        return judge(replace(passed, membership=found))[0]

    def flagged(copies, in_control, exact=0):
        control = replace(passed.control, images=1000, copy_rate=in_control / 1000)
        figures = {"copies": copies, "copy_rate": copies / 2000, "exact_copies": exact}
        return judge(replace(passed, images=2000, control=control, control_people=1000, **figures))[
            0
        ]

    assert [attacked(auc, True) for auc in (0.56, 0.58, 0.61)] == ["pass", "no verdict", "leak"]
    assert attacked(0.61, False) == "no verdict"
    assert [flagged(copies, 0) for copies in (0, 1, 20)] == ["pass", "no verdict", "leak"]
    assert [flagged(6, 3), flagged(6, 3, exact=1)] == ["pass", "leak"]
    assert "&lt;b&gt;" in render_report(replace(passed, reasons=["<b>"]))
