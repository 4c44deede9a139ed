"""What rank 0 does between steps: the flow, evaluation, checkpoints and the admin's wishes."""

import time
from collections.abc import Callable
from contextlib import suppress

from sfbd.errors import SfbdError
from sfbd.flow.schedule import Rounds
from sfbd_services.cache.redis_cache import RedisCache
from sfbd_services.trainer.control import Control
from sfbd_services.trainer.flow.monitor import Monitor
from sfbd_services.trainer.flow.publisher import Publisher
from sfbd_services.trainer.flow.refresher import Refresher
from sfbd_services.trainer.flow.store import Store
from sfbd_services.trainer.learner import Learner
from sfbd_services.trainer.observe.progress import Progress
from sfbd_services.trainer.run.checkpoint import Checkpoint
from sfbd_services.trainer.run.job import Job
from sfbd_services.trainer.run.run_folder import RunFolder
from sfbd_services.trainer.run.saver import Saver, Snapshot

TALLY_STEPS = 20
_MOST_SKIPPED_STEPS_IN_A_ROW = 60
_MOST_BAD_ANSWERS_IN_A_ROW = 5
_POLL_SECONDS = 0.2
_LAST_EVALUATION_SECONDS = 900


class _Interrupted(Exception):
    """The run is to stop, so a wait is over."""


class Leader:
    """A checkpoint may be taken during any wait, so each part of `before_step` can be repeated."""

    def __init__(
        self,
        job: Job,
        folder: RunFolder,
        learner: Learner,
        shared: RedisCache | None,
        signalled: Callable[[], bool],
    ) -> None:
        config, pool = job.config, job.pool
        self.job, self.folder, self._learner, self._signalled = job, folder, learner, signalled
        self._rounds = Rounds(config.train.pretrain_steps, config.flow.round_steps)
        self.progress = Progress()
        self.control = control = Control(folder, config.flow.gamma)
        self.publisher = Publisher(job.spec, learner.ema_weights)
        slots = len(pool.noisy) if config.has_cache else 0
        self.store = Store(slots, pool.shape, shared, control, folder.path)
        self.refresher = Refresher(config, pool, self.store, control, self.publisher)
        self.monitor = Monitor(config, pool, control, self.publisher)
        self.saver = Saver(job, folder, control, self._snapshot)
        self.address = ""
        """Where the server can be dialled from this machine."""
        self.has_own_workers = False
        """Whether this process starts its workers, so that a missing one is on its way."""
        self.on_tally: Callable[[], None] = lambda: None
        self.on_evaluation: Callable[..., None] = lambda figures, preview: None
        self._skipped_in_a_row = 0
        if job.checkpoint:
            self._restore(job.checkpoint)
        self._publish()

    @property
    def gamma(self) -> float:
        wish = self.control.gamma
        return self.monitor.controller.gamma if wish == "auto" else wish

    @property
    def stopping(self) -> bool:
        return self._signalled() or self.control.stop_asked or self.control.failure is not None

    def before_step(self, step: int) -> None:
        """Make ready for `step`. It returns early if the run is stopping."""
        config = self.job.config
        with suppress(_Interrupted):
            self.saver.poll()
            if self.control.paused:
                self._wait("the admin to resume", lambda: not self.control.paused)
                self.progress.restart_clock()
            self._evaluate(step)
            if config.has_cache and step >= self._rounds.first and self._rounds.begins(step):
                self._refresh(step)

    def _refresh(self, step: int) -> None:
        """Lines 2 and 5 of Algorithm 1: fill the cache, or replace a share γ of it."""
        refresher, filling = self.refresher, not self.refresher.is_filled
        if refresher.issued_step < step:
            self._publish()
            refresher.issue(step, self.gamma)

        def delivered() -> bool:
            refresher.commit(step)
            return not refresher.must_wait(step)

        self._wait("denoisers", delivered, lambda: refresher.board.ledger.has_ready(step))
        self._wait("Redis", lambda: self.store.in_sync)
        if filling:
            self.progress.restart_clock()
            self.progress.drift = refresher.drift()

    def _evaluate(self, step: int) -> None:
        monitor, flow = self.monitor, self.job.config.flow
        if monitor.is_due(step):
            self._publish()
            monitor.issue(step)
            self.progress.drift = self._drift()
        # With no lag the services share a device, and take turns on it.
        in_turn = flow.pacing == "exact" and flow.lag == 0
        self._await_evaluation(step, lambda: monitor.steers or (in_turn and self._has_evaluator()))

    def _await_evaluation(self, step: int, worth_waiting: Callable[[], bool]) -> None:
        def delivered() -> bool:
            for figures, preview in self.monitor.commit(step):
                self.on_evaluation(figures, preview)
            return not (self.monitor.owes(step) and worth_waiting())

        self._wait("the evaluator", delivered, lambda: self.monitor.board.ledger.has_ready(step))

    def after_step(self, steps_taken: int) -> None:
        self.progress.mark(steps_taken)
        if self.store.in_sync:
            self.control.recovered("cache")
        slow = self.progress.loss is None or (self.progress.steps_per_second or 0) < 0.2
        if slow or steps_taken % TALLY_STEPS == 0 or steps_taken == self.job.config.train.steps:
            self._tally()

    def _tally(self) -> None:
        """The only place where the host waits for the device's figures."""
        loss, taken, skipped = self._learner.take_tally()
        self.control.errors["skipped_step"] += skipped
        self._skipped_in_a_row = 0 if taken else self._skipped_in_a_row + skipped
        if taken:
            self.progress.loss = loss / taken
        if self._skipped_in_a_row >= min(_MOST_SKIPPED_STEPS_IN_A_ROW, self.job.config.train.steps):
            raise SfbdError(
                f"the loss or its gradient was not finite for {self._skipped_in_a_row} steps in a "
                "row: lower train.learning_rate, or set train.precision = float32"
            )
        self.on_tally()

    def wait_for_cache(self, cause: str) -> None:
        """Some rank could not read its batch. The store's keeper is mending that."""
        if self.store.in_sync:
            self.control.trouble("cache", cause)
        until = time.monotonic() + _POLL_SECONDS
        with suppress(_Interrupted):
            self._wait("Redis", lambda: self.store.in_sync and time.monotonic() >= until)

    def finish(self) -> None:
        """Evaluate a finished model, and save whatever there is."""
        config, step = self.job.config, self.progress.step
        self.progress.drift = self._drift()
        done = step == config.train.steps
        if done and config.eval.every and self.monitor.latest.get("kid_step") != step:
            self._publish()
            self.monitor.issue(step)
            deadline = time.monotonic() + _LAST_EVALUATION_SECONDS
            with suppress(_Interrupted):
                self._await_evaluation(
                    step, lambda: self._has_evaluator() and time.monotonic() < deadline
                )
        deadline = time.monotonic() + config.checkpoint.retry_seconds
        while error := self._save_now():
            if time.monotonic() >= deadline:
                raise SfbdError(f"cannot save in {self.folder.path}: {error}")
            time.sleep(1)

    def _save_now(self) -> BaseException | None:
        self.saver.join()
        request = self.saver.request()
        self.saver.poll()
        self.saver.join()
        return request.exception()

    def _wait(
        self, what: str, done: Callable[[], bool], news: Callable[[], bool] = lambda: False
    ) -> None:
        """Until `done()`. `news()` says, under the lock, that `done` has work to do at once."""
        try:
            while not done():
                self._check_own_workers()
                if self.stopping:
                    raise _Interrupted
                began, self.progress.waiting_for = time.monotonic(), what
                self.saver.poll()
                with self.control.changed:
                    if not news():
                        self.control.changed.wait(_POLL_SECONDS)
                self.progress.waiting_seconds += time.monotonic() - began
        finally:
            self.progress.waiting_for = ""

    def _check_own_workers(self) -> None:
        """A trainer that others dial in to waits for a sound worker. This one has none coming."""
        for board in (self.refresher.board, self.monitor.board):
            if self.has_own_workers and board.bad_answers_in_a_row >= _MOST_BAD_ANSWERS_IN_A_ROW:
                self.control.fail(SfbdError(f"again and again the trainer {board.refusal}"))

    def _has_evaluator(self) -> bool:
        return self.has_own_workers or self.monitor.board.workers > 0

    def _drift(self) -> float | None:
        return self.refresher.drift() if self.job.config.has_cache else None

    def _versions_needed(self) -> set[int]:
        return self.refresher.board.versions_needed() | self.monitor.board.versions_needed()

    def _publish(self) -> None:
        self.publisher.publish(self.progress.step, self._versions_needed())

    def _snapshot(self) -> Snapshot:
        state = self.job.identity() | {
            "step": self.progress.step,
            "refresher": self.refresher.state_dict(),
            "monitor": self.monitor.state_dict(),
        }
        groups = {
            "learner": self._learner.state_dict().items(),
            "published": self.publisher.arrays(self._versions_needed()),
            "cache": self.store.freeze(),
        }
        arrays = ((f"{group}/{name}", array) for group in groups for name, array in groups[group])
        return Snapshot(state, arrays, self._learner.ema_weights(), self.store.thaw)

    def _restore(self, checkpoint: Checkpoint) -> None:
        self._learner.load_state_dict(dict(checkpoint.arrays("learner")))
        self.publisher.load_arrays(checkpoint.arrays("published"))
        self.store.load_arrays(checkpoint.arrays("cache"))
        self.refresher.load_state_dict(checkpoint.state["refresher"])
        self.monitor.load_state_dict(checkpoint.state["monitor"])
        self.progress.step = checkpoint.state["step"]
