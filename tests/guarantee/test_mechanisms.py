"""The facts that the accountant assumes, and that it adds them up rightly."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from prv_accountant import GaussianMechanism, PoissonSubsampledGaussianMechanism, PRVAccountant
from scipy import stats

from benchmarks.quality.canaries import audit
from harness.clinic import make_clinic, standardised, tapped
from sfbd.data.dataset import open_dataset
from sfbd.errors import SfbdError
from sfbd.guarantee import ledger
from sfbd.guarantee.drawing import QUERIES, fit_drawer
from sfbd.guarantee.ledger import Query, Spending
from sfbd.guarantee.mechanisms import Curator, noised
from sfbd.guarantee.public import Public


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    return open_dataset(make_clinic(tmp_path_factory.mktemp("clinic") / "dataset"))


@pytest.fixture(scope="module")
def spending():
    return ledger.calibrated(QUERIES, 8, 1e-7)


def joined_by(dataset, images, labels, classes=None):
    """With one more person, whose images come first."""
    return replace(
        dataset,
        noisy=np.concatenate([images.astype(np.float16), dataset.noisy]),
        noisy_labels=np.r_[labels, dataset.noisy_labels],
        people=np.r_[np.full(len(images), 10**6), dataset.people],
        classes=classes or dataset.classes,
    )


def answers(dataset, spending, replayed=None):
    """Everyone is drawn every time, which is when a person counts most."""
    everyone = {name: q.model_copy(update={"rate": 1.0}) for name, q in spending.queries.items()}
    curator = Curator([dataset], spending.model_copy(update={"queries": everyone}))
    with tapped(replayed) as calls, torch.random.fork_rng([]):
        torch.manual_seed(0)
        fit_drawer(curator, Public.of([dataset]), conditional=True, count=100)
    return calls


@pytest.fixture(scope="module")
def without(clinic, spending):
    return answers(clinic, spending)


STRANGERS = {
    "one odd image": (np.eye(8)[None, None] * 9 - 4, [0]),
    "many copies": (np.tile(np.eye(8) * 9 - 4, (300, 1, 1, 1)), [1] * 300),
    "huge, in every class": (
        6e4 * np.random.default_rng(0).choice([-1, 1], (30, 1, 8, 8)),
        [0, 1, -1] * 10,
    ),
    "not numbers": (np.array([np.nan, np.inf, -np.inf, 1]).repeat(64).reshape(4, 1, 8, 8), [0] * 4),
}


@pytest.mark.parametrize("stranger", STRANGERS)
def test_one_person_moves_each_answer_by_at_most_its_bound(clinic, spending, without, stranger):
    calls = answers(joined_by(clinic, *STRANGERS[stranger]), spending, replayed=without)
    names = [name for name, query in spending.queries.items() for _ in range(query.times)]
    moves = dict.fromkeys(names, 0.0)
    for name, (after, deviation, _), (before, same, _) in zip(names, calls, without, strict=True):
        assert deviation == same
        move = float((after - before).norm()) / deviation * spending.queries[name].noise
        assert move <= 1 + 1e-4, name  # The others' float32 terms depend on their place in a batch.
        moves[name] = max(move, moves[name])
    assert min(moves.values()) > (0.9 if stranger == "many copies" else 0)


def test_the_noise_is_gaussian_of_the_stated_size_and_no_seed_repeats_it(clinic, spending, without):
    noise = standardised(without)
    assert len(noise) > 50_000
    assert noise.std() == pytest.approx(1, abs=0.02)
    assert stats.kstest(noise, "norm").pvalue > 1e-9
    again = standardised(answers(clinic, spending))
    assert abs(np.corrcoef(noise, again)[0, 1]) < 0.03


def test_the_noise_has_no_gaps_far_out_in_its_tails():
    """The least bits, which no run would ever draw."""
    bits = np.r_[np.zeros(4096), np.arange(1 << 20, (1 << 20) + 4096), np.zeros(4096)]
    with patch("os.urandom", lambda _: (bits.astype("<u8") << 12).tobytes()):
        noise = noised(torch.zeros(4096), 1)
    assert noise.min() > 10 and noise.diff().abs().max() <= 2**-10


def only(**queries):
    return Spending(epsilon=1, delta=1e-7, naming=1e-8, queries=queries)


def test_people_are_drawn_whole_and_independently(clinic):
    numbered = replace(clinic, noisy=clinic.people.reshape(-1, 1).astype(np.float16))
    curator = Curator([numbered], only(c=Query(noise=1), q=Query(noise=1e-9, rate=0.25, times=400)))
    curator.count_classes("c", conditional=False)

    def whose(rows, _):
        return torch.eye(200)[rows[:, 0].long()], torch.ones(len(rows), 1)

    drawn = torch.stack([curator.sum("q", whose, 1)[:, 0] for _ in range(400)])
    assert torch.allclose(drawn, drawn.round(), atol=1e-6)
    assert drawn.mean() == pytest.approx(0.25, abs=0.01)
    assert drawn.sum(1).var() == pytest.approx(200 * 0.25 * 0.75, rel=0.45)  # Not a fixed batch.
    assert drawn.sum(0).var() == pytest.approx(400 * 0.25 * 0.75, rel=0.6)  # Nor epochs.
    with pytest.raises(RuntimeError, match="paid for only 400 times"):
        curator.sum("q", whose, 1)


def test_a_class_of_one_person_is_named_no_more_often_than_the_ledger_says(clinic):
    rare = joined_by(clinic, np.zeros((50, 1, 8, 8)), [2, 3] * 25, (*clinic.classes, "x", "y"))
    plan = only(c=Query(noise=3)).model_copy(update={"naming": 0.1})
    named = [Curator([rare], plan).count_classes("c", True)[0] for _ in range(1000)]
    assert all({"above", "below"} <= names.keys() <= {"above", "below", "x"} for names in named)
    assert np.mean(["x" in names for names in named]) == pytest.approx(0.1, abs=0.06)


@pytest.mark.parametrize(("epsilon", "delta"), [(0.05, 1e-5), (1, 1e-7), (8, 1e-7)])
def test_a_second_accountant_agrees(epsilon, delta):
    spending = ledger.calibrated(QUERIES, epsilon, delta)
    times = [query.times for query in spending.queries.values()]
    kinds = [
        GaussianMechanism(q.noise)
        if q.rate == 1
        else PoissonSubsampledGaussianMechanism(q.rate, q.noise)
        for q in spending.queries.values()
    ]
    other = PRVAccountant(kinds, epsilon / 100, delta / 1000, [2 * n for n in times])
    left = delta - spending.naming
    assert 0.98 * epsilon < other.compute_epsilon(left, times)[1] <= epsilon
    twice = other.compute_epsilon(2 * left, [2 * n for n in times])[1]
    assert twice <= ledger.total([spending] * 2).epsilon < 1.01 * twice + 0.01


def test_canaries_show_no_more_than_epsilon_unless_the_noise_is_removed():
    assert audit(1).epsilon < 1 < audit(1, noise=False).epsilon


def test_the_clean_images_do_not_show_which_classes_a_site_has(clinic):
    """`corrupt` keeps the clean images' one name only if a private image has it."""
    lone, none = (replace(clinic, clean_labels=np.full(6, label)) for label in (0, -1))
    for others in ([], [clinic]):
        first, second = (Public.of([site, *others]) for site in (lone, none))
        assert first.names == second.names and len(first.clean) == len(second.clean) == 6


def test_a_ledger_outlives_a_crash_but_is_never_guessed_at(tmp_path, spending):
    ledger.charge(tmp_path, spending)
    file = tmp_path / ledger.LEDGER
    line = file.read_bytes()
    for content in (line[:-1], *(line + line[:cut] for cut in range(len(line) - 1))):
        file.write_bytes(content)
        assert ledger.earlier(tmp_path) == [spending] and file.read_bytes() == content
    for content in (line[:-1], line + line[:40]):
        file.write_bytes(content)
        assert ledger.charge(tmp_path, spending) == ledger.earlier(tmp_path) == [spending] * 2
    file.write_bytes(line[:40] + b"\n" + line)
    with pytest.raises(SfbdError, match="is damaged"):
        ledger.earlier(tmp_path)
