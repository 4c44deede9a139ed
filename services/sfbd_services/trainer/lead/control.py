"""What goes on between steps and during every wait: commands, checkpoints and the status."""

from collections.abc import Callable
from dataclasses import dataclass

from sfbd.flow.gamma import Gamma
from sfbd_services.rpc.status import Wait
from sfbd_services.trainer.flow.refresher import Refresher
from sfbd_services.trainer.observe.progress import Progress
from sfbd_services.trainer.run.saver import Saver
from sfbd_services.trainer.shared.inbox import Inbox, Save, SetGamma, SetPaused, Stopping

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Control:
    """A checkpoint may be taken during any wait, so whatever precedes a wait can be repeated."""

    inbox: Inbox
    progress: Progress
    gamma: Gamma
    refresher: Refresher
    saver: Saver
    post_status: Callable[[], None]

    def do(self) -> None:
        self.obey()
        self.saver.poll()

    def obey(self) -> None:
        """Carry out the queued commands, and post the status."""
        obeyed = []
        for command, done in self.inbox.take():
            match command:
                case Save():
                    self.saver.request(done)
                    continue
                case SetGamma(setting):
                    self.gamma.set(setting)
                    self.refresher.forget_rounds()
                case SetPaused(paused):
                    self.progress.paused = paused
            obeyed.append(done)
        if obeyed:
            self.inbox.wake()  # A pause may be over.
        self.post_status()
        for done in obeyed:
            done.set_result(self.progress.step)

    def wait(self, what: Wait, done: Callable[[], bool], *, stoppable: bool = True) -> None:
        """The one way to wait: the status says for what, and for how long. It raises Stopping."""
        if done():
            return
        with self.progress.waiting(what):
            while True:
                if stoppable and self.inbox.stopping():
                    raise Stopping
                self.do()
                self.inbox.sleep(_POLL_SECONDS)
                if done():
                    break
        self.post_status()

    def hold_while_paused(self) -> None:
        if self.progress.paused:
            self.wait(Wait.ADMIN, lambda: not self.progress.paused)
            self.progress.restart_clock()
