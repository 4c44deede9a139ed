"""Acts on a threaded trainer at a chosen step, so that no test depends on timing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from sfbd_services.trainer.leader import Leader
from sfbd_services.trainer.service import Companion


def after_step(step: int, action: Callable[[Leader], object]) -> Companion:
    """Call `action` on the training thread once `step` steps have been taken."""

    def install(leader: Leader) -> AbstractContextManager[None]:
        original = leader.after_step

        def hooked(taken: int) -> None:
            original(taken)
            if taken == step:
                action(leader)

        leader.after_step = hooked
        return nullcontext()

    return install


def stop_at(step: int) -> Companion:
    return after_step(step, lambda leader: setattr(leader.control, "stop_asked", True))


def save_at(step: int) -> Companion:
    def save(leader: Leader) -> None:
        leader.saver.request()
        leader.saver.poll()
        leader.saver.join()

    return after_step(step, save)
