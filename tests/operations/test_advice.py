"""What the status tells the operator."""

import pytest
import torch

from harness import Training, wait_for, working
from operations.live import ENDLESS, advance
from sfbd.config.settings import validate
from sfbd.v1.admin_pb2 import Status
from sfbd_services import AdminClient
from sfbd_services.denoiser.worker import DenoiserWorker
from sfbd_services.evaluator.worker import EvaluatorWorker
from sfbd_services.report.display import lines
from sfbd_services.trainer.observe.advice import Recent, advice, stale_figures

SETTINGS = {"preset": "", "flow.pacing": "async", "flow.round_steps": 20, "eval.every": 100}
HEALTHY = {
    "phase": "training",
    "step": 1000,
    "denoisers": 1,
    "evaluators": 1,
    "owed_samples": 500,
    "kid_step": 900,
    "drift": 0.1,
    "drift_step": 990,
}


def judge(delivered=0.02, settings=(), waiting=0.0, **fields):
    config, status = validate(SETTINGS | dict(settings)), Status(**HEALTHY | fields)
    recent = Recent([(0.02, delivered)] * 10, 50_000, waiting)
    status.stale.extend(stale_figures(status, config, recent))
    return list(status.stale), list(advice(status, config, recent, own_workers=False))


def test_a_healthy_run_gets_no_advice():
    assert judge() == judge(0.018) == ([], [])


def test_slow_denoisers_are_counted():
    assert judge(0.004) == ([], ["denoisers deliver γ = 0.004 of the 0.02 asked: add about 4"])
    assert judge(0.01, denoisers=3)[1][0].endswith("add about 3")


@pytest.mark.parametrize(
    ("case", "stale", "words"),
    [
        ({"delivered": 0}, ["drift"], "check their logs"),
        ({"delivered": 0, "denoisers": 0}, ["drift"], "the cache is frozen"),
        ({"denoisers": 0, "waiting_for": "denoisers"}, [], "so training waits"),
        ({"settings": {"flow.pacing": "exact"}, "waiting": 0.5}, [], "50% of the time"),
        ({"kid_step": 500}, ["kid"], "KID is 5 evaluations behind: check"),
        ({"kid_step": None, "evaluators": 0}, [], "10 evaluations behind: start"),
        ({"adaptive": True, "evaluators": 0}, [], "to steer γ"),
        ({"drift": 0.9}, [], "grain"),
        ({"drift": -0.9}, [], "losing fine detail"),
        ({"copy_rate": 0.3}, [], "30% of samples copy"),
    ],
)
def test_each_fault_gets_one_piece_of_advice(case, stale, words):
    found, [line] = judge(**case)
    assert found == stale and words in line


def test_the_drift_of_a_cache_since_replaced_is_stale_and_not_acted_on():
    assert judge(step=5000, kid_step=4900, drift=0.9) == (["drift"], [])


def test_a_finished_runs_kid_is_stale_unless_it_is_of_the_last_weights():
    assert judge(phase="finished", denoisers=0) == (["kid"], [])
    assert judge(phase="finished", denoisers=0, kid_step=1000) == ([], [])


def test_a_real_run_whose_workers_leave_says_that_its_figures_are_stale(tiny_dataset, tmp_path):
    settings = ENDLESS | {"flow.pacing": "async", "flow.stall_seconds": 3600, "eval.every": 8}
    run, cpu = tmp_path / "run", torch.device("cpu")
    with Training(tiny_dataset, run, settings, workers=[]):
        admin = AdminClient(run)
        with working(DenoiserWorker(cpu), run), working(EvaluatorWorker(cpu), run):
            wait_for(lambda: None not in map(advance(admin, 8).get, ("kid", "drift")), every=0.5)
        wait_for(lambda: not any(map(admin.status().get, ("denoisers", "evaluators"))))
        now = advance(admin, 100)
    assert now["stale"] == ["kid", "drift"] and now["effective_gamma"] == 0
    text = "\n".join(lines(now))
    assert text.count("stale: step") == 2
    assert "start `sfbd denoiser`" in text and "start `sfbd evaluator`" in text
