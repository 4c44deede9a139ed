"""The one exception that users are meant to see."""


class SfbdError(Exception):
    """A fault that the user can mend. Its message is one line that names the cause."""
