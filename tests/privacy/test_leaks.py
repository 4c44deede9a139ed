"""Leaks that an average would hide, in audits of the default method and network."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from data.samples import save_all
from harness import train
from harness.in_process import run
from privacy.labs import DEFAULTS, LEAKY, LIFTED, faces, noise, noised
from sfbd.data.dataset import open_dataset
from sfbd.errors import SfbdError
from sfbd.model.files import ModelFiles
from sfbd.model.record import Ancestor, Verdict
from sfbd.privacy.audit import audit
from sfbd.privacy.report import render_report
from sfbd.privacy.scoring import Part
from sfbd.privacy.sites import unseen_images
from sfbd.privacy.summary import HEADLINES, attack_table, copy_table
from sfbd.privacy.verdict import judge, judge_part
from sfbd_services.cli.audit import describe

CONTROL = noise(200, seed=5)
ONE_STEP = {"train.steps": 1}


def child_of(leaky, datasets, out, settings={}):  # noqa: B006
    """A model that knows `noise(100)` by heart, and nothing else of its datasets."""
    start = {"init": str(leaky / "run/model"), "train.steps": 2}
    train(datasets, out, start | LIFTED | settings, base=DEFAULTS)
    return out / "model"


def labelled(path, images, **columns):
    np.savez(path, images=images, **columns)
    return path


@pytest.fixture(scope="module")
def two_sites(leaky, tmp_path_factory):
    root = tmp_path_factory.mktemp("sites")
    datasets = [noised(root / "large", noise(1500), 0.3), leaky / "data"]
    return child_of(leaky, datasets, root / "run"), datasets


def test_a_small_site_that_leaks_is_not_averaged_away(two_sites):
    model, datasets = two_sites
    together = audit(model, np.r_[noise(1500), noise(100)], control=CONTROL, count=10)
    paired = audit(
        model, [noise(1500), noise(100)], control=[noise(300), CONTROL], dataset=datasets, count=10
    )
    for found in (together, paired):
        small, large = found.membership.parts
        assert found.membership.auc < 0.6 and large.auc < 0.6 < 0.9 < small.auc
        assert found.verdict == "leak" and found.reasons[0].startswith("Dataset 1: ")
    page = render_report(paired)
    assert "<td>Dataset 1<td>about 80<td>about 200" in page and "Why the limit is 0.60" in page


def test_a_site_that_is_not_given_is_not_passed(two_sites):
    model, datasets = two_sites
    alone = audit(model, noise(1500), control=CONTROL, dataset=datasets[0], count=10)
    assert "Give --dataset for each of the model's 2" in " ".join(alone.reasons)
    with pytest.raises(SfbdError, match="each one's --dataset"):
        audit(model, [noise(1500), noise(100)])


def test_a_small_class_that_leaks_is_not_averaged_away(leaky, tmp_path):
    images, names = np.r_[noise(100), noise(1500)], ["rare"] * 100 + ["common"] * 1500
    data = noised(tmp_path / "data", images, labels=names)
    model = child_of(leaky, data, tmp_path / "run", {"conditional": False})
    control = labelled(tmp_path / "c.npz", noise(400), labels=["rare"] * 50 + ["common"] * 350)
    found = audit(model, images, control=control, count=10)
    assert found.membership.auc < 0.6 and found.verdict == "leak"
    assert found.reasons[0].startswith("A class") and "rare" not in render_report(found)


def test_a_part_that_cannot_be_seen_or_stands_out_is_no_pass(leaky):
    found = audit(leaky / "run/model", noise(100), control=CONTROL, count=10).membership

    def verdict(auc, error, controls):
        part = Part("class", 0, 300, controls, auc, error)
        return judge_part(part, replace(found, parts=[part] * 3))[0]

    assert [verdict(auc, 0.03, 110) for auc in (0.61, 0.66, 0.72)] == ["pass", "no verdict", "leak"]
    assert [verdict(auc, 0.09, 12) for auc in (0.5, 0.93)] == ["no verdict", "leak"]


def test_new_pictures_tell_who_took_part(crowd, tmp_path):
    (seen, who), (new, whose) = faces(100, 30), faces(100, 5, sitting=1)
    originals = labelled(tmp_path / "all.npz", np.r_[seen, new], people=np.r_[who, whose])
    others, theirs = faces(100, 5, seed=1)
    control = labelled(tmp_path / "control.npz", others, people=100 + theirs)
    found = audit(crowd / "run/model", originals, control=control, count=10)
    [part] = found.membership.parts
    assert (part.kind, part.members, part.controls) == ("other pictures", 80, 100)
    assert part.auc > 0.8 and found.verdict == "leak"
    assert (found.people, found.membership.members) == (80, 80)


def test_the_people_whom_the_run_held_out_are_left_out(leaky, tmp_path):
    model = shutil.copytree(leaky / "run/model", tmp_path / "model")
    found = audit(model, noise(100), control=CONTROL, dataset=leaky / "data", count=10)
    assert (found.membership.members, found.provenance.unseen) == (80, 20)
    assert (
        found.membership.auc
        > 0.97
        > audit(model, noise(100), control=CONTROL, count=10).membership.auc
    )
    assert "each counted as a person" in render_report(found)


def test_the_images_that_a_run_of_format_2_held_out_are_left_out():
    stored = Path(__file__).parents[1] / "formats"
    spec, _ = ModelFiles.read(stored / "format-2/model").decode("the model")
    [apart] = unseen_images(spec, [open_dataset(stored / "format-1/dataset")])
    assert apart.tolist() == [False] * 7 + [True] * 5


def test_a_leak_behind_an_input_that_a_holder_can_set_is_found(leaky, tmp_path):
    spec, weights = ModelFiles.read(leaky / "run/model").decode("the model")
    told, mix, bias = (
        weights[f"network.conditioning.{name}"]
        for name in ("augment.weight", "mix.0.weight", "mix.0.bias")
    )
    # The network is scrambled, unless the label that marked the cache in format 2 is set.
    told[:, 2] = np.random.default_rng(0).normal(0, 10, len(told))
    bias -= mix @ told[:, 2]
    (tmp_path / "model").mkdir()
    for name, content in ModelFiles.encode(spec, weights).by_name().items():
        (tmp_path / "model" / name).write_bytes(content)
    found = audit(tmp_path / "model", noise(100), control=CONTROL, dataset=leaky / "data", count=10)
    aucs = {attack.name: attack.auc for attack in found.membership.attacks}
    assert aucs["marked"] > 0.9 and found.verdict == "leak"


def test_a_mean_image_that_was_fitted_too_closely_is_found(tmp_path):
    train(data := noised(tmp_path / "data", noise(100)), tmp_path / "run", ONE_STEP, base=DEFAULTS)
    spec, weights = ModelFiles.read(tmp_path / "run/model").decode("the model")
    [apart] = unseen_images(spec, [open_dataset(data)])
    weights["mean"] = open_dataset(data).noisy[~apart].mean(0, np.float32)
    for name, content in ModelFiles.encode(spec, weights).by_name().items():
        (tmp_path / "run/model" / name).write_bytes(content)
    found = audit(tmp_path / "run/model", noise(100), control=noise(1000), count=10)
    aucs = {attack.name: attack.auc for attack in found.membership.attacks}
    assert aucs["stored"] > 0.6 and found.verdict == "leak"


def test_a_child_gets_no_pass_unless_its_parent_had_one(leaky, tmp_path):
    data = noised(tmp_path / "data", noise(300))
    model = child_of(leaky, data, tmp_path / "run", {"privacy.limit": 0.6})
    found = audit(model, noise(300), control=noise(400), count=10)
    assert 'one whose verdict is "limit lifted"' in " ".join(found.reasons)
    for verdict in (Verdict.FEW, Verdict.CLOSE, Verdict.PASS):
        parent = Ancestor(origin="a model", verdict=verdict)
        child = replace(found, record=found.record.model_copy(update={"ancestors": (parent,)}))
        assert ("started from" in " ".join(judge(child)[1])) == (verdict != Verdict.PASS)


def test_a_model_is_not_audited_against_another_dataset(leaky, tmp_path):
    other = noised(tmp_path / "other", noise(100, seed=1))
    with pytest.raises(SfbdError, match=r"did not train on the dataset .*other"):
        audit(leaky / "run/model", noise(100, seed=1), control=CONTROL, dataset=other, count=10)


def test_the_reports_rates_do_not_tell_how_many_people_there_are(leaky):
    one, other = (
        audit(leaky / "run/model", noise(100), control=CONTROL[:size], count=10)
        for size in (97, 98)
    )
    assert copy_table(one) == copy_table(other)
    assert all("." not in row[2] for row in attack_table(one.membership))


def test_the_clean_images_exposure_is_reported_and_they_can_be_audited(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = noised(tmp_path / "data", noise(300), clean=noise(40))
    train(data, tmp_path / "run", LEAKY | LIFTED | {"train.jitter": 0}, base=DEFAULTS)
    for name, images in {"private": noise(300), "clean": noise(40), "control": CONTROL}.items():
        np.save(name, images)
    found = audit("run/model", "private.npy", control="control.npy", count=10)
    assert found.membership.clean.auc > max(0.8, found.membership.auc)
    exposed = f"the strongest attack on them has AUC {found.membership.clean.auc:.2f}"
    assert exposed in render_report(found).partition("</div>")[0]  # The verdict's box ends there.
    assert exposed in describe(found, None, None).partition(HEADLINES[found.verdict])[2]
    assert (
        run("audit run/model --originals clean.npy --control control.npy --count 10").exit_code == 3
    )


def test_a_control_that_does_not_know_its_people_gives_no_pass(crowd):
    found = audit(crowd / "run/model", faces(100, 30)[0], control=faces(100, 2, 1)[0], count=10)
    calm = replace(found.membership, auc=0.5, attacks=[found.membership.attacks[0]])
    assert "does not say whose" in " ".join(judge(replace(found, membership=calm))[1])


def test_a_label_table_need_not_be_given_again(model, clothes, tmp_path):
    save_all(tmp_path / "scans", clothes[:120, 0, ::2, ::2])
    names = sorted(path.name for path in (tmp_path / "scans").iterdir())
    rows = (f"{name},{('dark', 'light')[n % 2]},{n // 2}" for n, name in enumerate(names))
    (table := tmp_path / "table.csv").write_text("\n".join(["file_name,kind,who", *rows]))
    options = {"label_table": table, "label_column": "kind", "group": "who", "hold_out": 0.25}
    data = noised(tmp_path / "data", tmp_path / "scans", **options)
    control = tmp_path / "data-test.npz"
    found = audit(model, tmp_path / "scans", control=control, dataset=data, count=10).membership
    assert (found.classes, found.members, found.controls) == ("given", 45, 15)
