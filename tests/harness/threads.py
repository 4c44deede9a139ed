"""The services as threads of this process: quick to start, and open to inspection."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from harness.processes import wait_for
from harness.tiny import TINY
from sfbd_services.rpc.connection import WORKER_FILE


class _Dismissed(Exception):
    pass


@contextmanager
def working(worker: Any, run: Path, address: str | None = None) -> Iterator[Future[None]]:
    """A real denoiser or evaluator as a thread, for a run that is already serving."""
    dismissed, streams, open_stream = threading.Event(), [], worker.open_stream

    def open_unless_dismissed(answers: Iterator[Any]) -> Any:
        if dismissed.is_set():
            raise _Dismissed
        streams.append(open_stream(answers))
        return streams[-1]

    def work() -> None:
        with suppress(_Dismissed):
            worker.run(run / WORKER_FILE, address)

    def has_left() -> bool:
        # Its channel stays open: gRPC crashes if a stub is made on a closed one.
        for stream in streams[-1:]:
            stream.cancel()
        return job.done()

    worker.open_stream = open_unless_dismissed
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(work)
        try:
            yield job
        finally:
            dismissed.set()
            wait_for(has_left)
    job.result()


class Training:
    """The real trainer and its workers as threads of this process, over real gRPC.

    `with Training(...) as training:` returns once it serves, and stops it at the end.
    Threads share torch's generator, so only runs with `flow.lag = 0` repeat bit for bit.
    `settings` change `base`.
    `workers` defaults to one denoiser and one evaluator, and `hosting` is passed to `Hosting`.
    """

    def __init__(
        self,
        dataset: Path | list[Path],
        run: Path,
        settings: Mapping[str, Any] = {},
        workers: Sequence[Any] | None = None,
        base: Mapping[str, Any] = TINY,
        **hosting: Any,
    ) -> None:
        import torch

        from sfbd_services.denoiser.worker import DenoiserWorker
        from sfbd_services.evaluator.worker import EvaluatorWorker
        from sfbd_services.trainer.hosting import Hosting
        from sfbd_services.trainer.service import run_trainer

        cpu = torch.device("cpu")
        self.run = run
        self.workers = [DenoiserWorker(cpu), EvaluatorWorker(cpu)] if workers is None else workers
        self.running: Any = None
        hosting["companions"] = [self._accompany, *hosting.get("companions", [])]
        where = Hosting(**{"device": "cpu", "own_workers": workers is None} | hosting)
        datasets = dataset if isinstance(dataset, list) else [dataset]
        self._train = lambda: run_trainer(datasets, run, {**base, **settings}, where)

    @contextmanager
    def _accompany(self, running: Any) -> Iterator[None]:
        with ExitStack() as stack:
            for worker in self.workers:
                job = stack.enter_context(working(worker, self.run, running.connection.address))
                # Building its network draws from torch's generator, which training shares.
                wait_for(lambda worker=worker, job=job: worker.proved or job.done())
            self.running = running
            yield

    def status(self) -> Any:
        return self.running.status()

    def finish(self) -> Any:
        """Wait for the end, and return the last status or raise what the trainer raised."""
        return self._job.result(240)

    def __enter__(self) -> Self:
        self._thread = ThreadPoolExecutor(1)
        self._job = self._thread.submit(self._train)
        wait_for(lambda: self.running or self._job.done())
        if not self.running:
            self._job.result()
        return self

    def __exit__(self, *exception: object) -> None:
        self.running.inbox.stop("the test is over")
        self._thread.shutdown()


def train(dataset: Path, run: Path, settings: Mapping[str, Any] = {}, **more: Any) -> Any:
    """A whole `Training`, and its last status."""
    with Training(dataset, run, settings, **more) as training:
        return training.finish()
