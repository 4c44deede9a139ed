"""A worker's trial when it joins, and how long it keeps its weights."""

import pytest
import torch

from harness import Training, train, working
from sfbd.errors import SfbdError
from sfbd_services.denoiser.worker import DenoiserWorker
from sfbd_services.evaluator.worker import EvaluatorWorker
from sfbd_services.rpc import worker as rpc_worker

CPU = torch.device("cpu")


def test_an_evaluator_without_its_weights_fails_before_any_task(tiny_dataset, tmp_path):
    far = {"train.steps": 10**6, "train.pretrain_steps": 10**6, "eval.every": 10**6}
    worker, run = EvaluatorWorker(CPU, weights=tmp_path / "absent.pth"), tmp_path / "run"
    with (
        Training(tiny_dataset, run, far | {"eval.extractor": "resnet18"}, workers=[]),
        pytest.raises(SfbdError, match=r"absent\.pth"),
        working(worker, run) as job,
    ):
        job.exception(60)


@pytest.mark.parametrize(("pacing", "versions"), [("async", {4}), ("exact", {4, 8, 12, 16})])
def test_a_slow_download_is_kept_where_the_pacing_allows(
    pacing, versions, tiny_dataset, tmp_path, monkeypatch
):
    monkeypatch.setattr(rpc_worker, "_WORK_FOR_A_DOWNLOAD", 1e9)
    worker, used = DenoiserWorker(CPU), set()
    answer = worker.answer
    worker.answer = lambda *task: used.add(worker.version) or answer(*task)
    settings = {"flow.pacing": pacing, "flow.weight_reuse_steps": 1, "flow.stall_seconds": 1e-6}
    status = train(tiny_dataset, tmp_path / "run", settings, workers=[worker])
    assert used == versions and status.refreshed_samples > 0
