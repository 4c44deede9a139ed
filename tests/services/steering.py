"""Acts on a threaded trainer at a chosen step, so that no test depends on timing."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from unittest.mock import patch

from sfbd_services.trainer.hosting import Companion, Running
from sfbd_services.trainer.lead import Lead


def after_step(step: int, action: Callable[[Running], object]) -> Companion:
    """Call `action` on the training thread after `step` steps, before it reads its inbox."""

    def install(running: Running) -> AbstractContextManager[object]:
        original = Lead.after_step

        def hooked(hooks: Lead, taken: int) -> None:
            if taken == step:
                action(running)
            original(hooks, taken)

        return patch.object(Lead, "after_step", hooked)

    return install


def stop_at(step: int) -> Companion:
    return after_step(step, lambda running: running.inbox.stop("the test asked"))


def save_at(step: int, then: Callable[[], object] = lambda: None) -> Companion:
    """The checkpoint of `step` is on disk, and `then` is called, one step later."""

    @contextmanager
    def install(running: Running) -> Iterator[None]:
        asked = []
        with (
            after_step(step, lambda _: asked.append(running.inbox.save()))(running),
            after_step(step + 1, lambda _: (asked[0].result(240), then()))(running),
        ):
            yield

    return install
