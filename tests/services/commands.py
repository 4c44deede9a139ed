"""The tiny job as a command in a process of its own."""

from harness import TINY, options, wait_for
from sfbd import SfbdError
from sfbd_services import AdminClient

ENDLESS = {"train.steps": 10**6, "checkpoint.every_seconds": 3600}


def job(dataset, run, settings={}):  # noqa: B006
    return [dataset, f"--out={run}", "--device=cpu", *options(TINY | settings)]


def status_when(condition, run, trainer):
    def look():
        assert trainer.poll() is None, trainer.output
        try:
            status = AdminClient(run).status()
            return not status["ending"] and condition(status) and status
        except SfbdError:
            return None

    return wait_for(look, 240, every=0.1)


def one_line(process, status=1):
    (line,) = process.finish(status).splitlines()
    assert line.startswith("error: ")
    return line


def last_line(process, status=1):
    output = process.finish(status)
    assert "Traceback" not in output
    return output.splitlines()[-1]
