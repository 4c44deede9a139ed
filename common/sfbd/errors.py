"""The exceptions that users are meant to see."""


class SfbdError(Exception):
    """A fault that the user can mend. Its message is one line that names the cause."""


class FailedRun(SfbdError):
    """The run failed its membership test. It is over: starting it again changes nothing."""
