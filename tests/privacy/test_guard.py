"""The run's own membership test, on real runs of the default method and network."""

import json
import shutil

import numpy as np
import pytest

import sfbd
from harness import train
from privacy.labs import DEFAULTS, LEAKY, LIFTED, card, faces, noise, noised
from sfbd import SfbdError
from sfbd.limits import FEWEST_PEOPLE_ALONE
from sfbd.model.record import Figure, Verdict
from sfbd.privacy import guard
from sfbd.privacy.guard import Leak
from sfbd_services.disk import Place
from sfbd_services.trainer.run.checkpoint import newest_checkpoint, write_checkpoint


def run(datasets, out, settings={}):  # noqa: B006
    return train(datasets, out, settings, base=DEFAULTS)


@pytest.mark.parametrize(
    ("figures", "limit", "verdict"),
    [
        ([(0.52, 0.02)], 0.6, Verdict.PASS),
        ([(0.58, 0.02)], 0.6, Verdict.CLOSE),
        ([(0.61, 0.02)], 0.6, Verdict.FAIL),
        ([(0.50, 0.10)], 0.6, Verdict.FEW),
        ([(0.65, 0.10)], 0.6, Verdict.FEW),
        ([(0.80, 0.10)], 0.6, Verdict.FAIL),
        ([(0.80, 0.02)], 0.9, Verdict.LIFTED),
        ([(0.54, 0.02), (0.93, 0.09), (0.53, 0.02)], 0.6, Verdict.FAIL),
        ([(0.52, 0.02), (0.55, 0.09), (0.52, 0.02)], 0.6, Verdict.FEW),
    ],
)
def test_a_verdict_names_its_cause_and_heeds_every_site(figures, limit, verdict):
    whole, *sites = (Figure(auc=auc, error=error) for auc, error in figures)
    assert Leak(**vars(whole), held_out_loss=1, sites=sites).verdict(limit) == verdict


@pytest.mark.parametrize(("images", "people"), [(24, 24), (40, 40), (300, 30)])
def test_too_few_people_get_no_model(images, people, tmp_path):
    data = noised(tmp_path / "data", noise(images), people=np.arange(images) % people)
    with pytest.raises(SfbdError, match=f"of {people} people.*privacy.limit=1"):
        run(data, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_no_model_is_written_on_no_evidence(tmp_path):
    large, small = noised(tmp_path / "large", noise(100)), noised(tmp_path / "small", noise(12))
    with pytest.raises(SfbdError, match=r"small cannot be tested.*leave it out"):
        run([large, small], tmp_path / "run")
    with pytest.raises(SfbdError, match=r"raise privacy\.unseen"):
        run(large, tmp_path / "run", {"privacy.unseen": 0})


def test_a_small_site_beside_a_large_one_gives_a_model_and_a_figure_of_its_own(clothes, tmp_path):
    images = clothes[:, :, 2:26:3, 2:26:3].transpose(0, 2, 3, 1)
    sites = [noised(tmp_path / "a", images[:60], 0.1), noised(tmp_path / "b", images[60:2060], 0.6)]
    status = run(sites, tmp_path / "run", {"train.steps": 20})
    small, large = sfbd.load(tmp_path / "run/model").spec.privacy.sites
    assert (status.ending, small.images, large.images) == ("finished", 50, 1700)
    assert small.figure.error > 3 * large.figure.error
    assert "| Dataset 1 | About 50 images, each counted as a person" in card(tmp_path / "run")


def test_a_small_site_that_leaks_fails_the_run_whatever_the_whole_says(leaky, tmp_path):
    large = noised(tmp_path / "large", noise(2000, seed=1), 0.6)
    settings = {"init": str(leaky / "run/model"), "train.steps": 2}
    with pytest.raises(SfbdError, match=f"trained on in {leaky}/data.*No model had passed"):
        run([leaky / "data", large], tmp_path / "run", settings)
    assert json.loads((tmp_path / "run/status.json").read_text())["membership_auc"] < 0.6
    assert not (tmp_path / "run/model").exists()


def test_format_2s_pass_for_the_whole_does_not_stand_for_each_site(leaky, tmp_path):
    sites, out = [leaky / "data", noised(tmp_path / "large", noise(300), 0.6)], tmp_path / "run"
    run(sites, out, LIFTED | {"init": str(leaky / "run/model"), "train.steps": 2})
    old = newest_checkpoint(out / "checkpoints")
    old.state["gate"]["tests"] = [[2, {"auc": 0.54, "error": 0.02, "held_out_loss": 1}]]
    arrays = [
        (f"{group}/{name}", array)
        for group in ("learner", "published", "cache")
        for name, array in old.arrays(group)
    ]
    write_checkpoint(Place(out / "checkpoints"), old.state, arrays, 2)
    with pytest.raises(SfbdError, match=f"trained on in {leaky}/data.*No model had passed"):
        run(sites, out, {"privacy.limit": 0.6})
    assert [file.name for file in (out / "model").iterdir()] == ["README.md"]


def test_people_with_many_pictures_are_tested_as_people(crowd):
    status = json.loads((crowd / "run/status.json").read_text())
    assert status["membership_auc"] > 0.8
    assert status["membership_error"] > 0.06  # As for 20 people against 80.
    assert "images of 80 people" in card(crowd / "run")


def test_a_run_that_fails_withdraws_weights_that_had_not_passed(leaky, tmp_path):
    data, out = leaky / "data", tmp_path / "run"
    assert run(data, out, {"train.steps": 1}).membership == Verdict.FEW
    for _ in range(2):  # The same command does not take it any further.
        with pytest.raises(SfbdError, match="No model had passed"):
            run(data, out, LEAKY)
        assert [file.name for file in (out / "model").iterdir()] == ["README.md"]
        assert "| Run | **Failed.**" in card(out)
    with pytest.raises(SfbdError, match="failed its membership test"):
        run(data, tmp_path / "child", {"init": str(out / "withdrawn")})


def test_a_run_that_fails_keeps_weights_that_had_passed_and_still_says_so(tmp_path):
    data, out = noised(tmp_path / "data", noise(500)), tmp_path / "run"
    assert run(data, out, {"train.steps": 2, "privacy.unseen": 250}).membership == Verdict.PASS
    with pytest.raises(SfbdError, match=r"The model is that of step \d+, which passed"):
        run(data, out, {"train.steps": 300})
    record = sfbd.load(out / "model").spec.privacy
    assert (record.verdict, record.run_failed) == (Verdict.PASS, True)
    assert "| Run | **Failed** later." in card(out)


@pytest.mark.parametrize("marks", ["<!--", "<!- "], ids=["with its marks", "as in format 2"])
def test_an_edited_card_tells_of_the_weights_that_are_there(marks, leaky, tmp_path):
    out = tmp_path / "run"
    run(leaky / "data", out, {"train.steps": 1})
    edited = card(out).replace("<!--", marks).encode() + b"Licence: caf\xe9\n"
    (out / "model/README.md").write_bytes(edited)
    run(leaky / "data", out, LIFTED | {"train.steps": 8})
    now, record = (out / "model/README.md").read_bytes(), sfbd.load(out / "model").spec.privacy
    assert b"Licence: caf\xe9\n" in now and now.count(b"| Membership |") == 1
    assert f"| Membership | {record.figure}: limit lifted |".encode() in now


def test_an_edited_card_of_format_2_loses_its_exact_counts(tmp_path):
    data = noised(tmp_path / "data", noise(177), labels=["ill"] * 157 + ["well"] * 20)
    run(data, tmp_path / "run", {"train.steps": 1})
    (tmp_path / "run/model/README.md").write_text(
        "| Noisy images at σ = 0.2 | 126 |\n| Noisy images held out | 31 |\n| Licence | MIT |\n"
        "\n| 0 | ill | 126 |\n",
        "utf-8",
    )
    run(data, tmp_path / "run")
    assert card(tmp_path / "run").startswith("| Licence | MIT |\n\n| 0 | ill | 130 |\n\n<!--")


def test_the_verdict_is_under_the_checksum_of_the_weights(leaky, tmp_path):
    config = shutil.copytree(leaky / "run/model", tmp_path / "model") / "config.json"
    config.write_text(config.read_text().replace("limit lifted", "pass"))
    with pytest.raises(SfbdError, match="do not match their checksum"):
        sfbd.load(config.parent)


def test_a_model_that_leaks_is_not_brought_back_under_the_limit(leaky, tmp_path):
    out = shutil.copytree(leaky / "run", tmp_path / "run")
    with pytest.raises(SfbdError, match="do not share it"):
        run(leaky / "data", out, {"privacy.limit": 0.6})


def test_a_child_and_a_grandchild_inherit_the_verdict(leaky, tmp_path):
    data, parent = noised(tmp_path / "data", faces(100, 1)[0]), leaky / "run"
    for out in (tmp_path / "child", tmp_path / "grandchild"):
        run(data, out, {"init": str(parent / "model"), "train.steps": 2})
        assert run(data, out, {"train.steps": 3}).membership == Verdict.LIFTED  # After a resume.
        parent = out
    record = sfbd.load(parent / "model").spec.privacy
    assert (record.limit, record.verdict, len(record.ancestors)) == (0.6, Verdict.LIFTED, 2)
    assert "| Ancestor 2 | the sfbd model" in card(parent) and str(leaky) not in card(parent)


def test_with_few_clean_images_a_run_needs_more_people(tmp_path, monkeypatch):
    monkeypatch.setattr(guard, "FEWEST_PEOPLE_ALONE", FEWEST_PEOPLE_ALONE)
    with pytest.raises(SfbdError, match=r"150 people.*or 20 clean images"):
        run(noised(tmp_path / "alone", noise(150)), tmp_path / "run", {})
    helped = noised(tmp_path / "helped", noise(150), clean=noise(20))
    assert run(helped, tmp_path / "run", {"train.steps": 2}).step == 2
