"""The status, as the training thread last posted it."""

import threading
import time

from sfbd.v1.admin_pb2 import Status
from sfbd_services.rpc.status import Phase


class Bulletin:
    """It holds bytes, so that no reader sees half of a change or can make one."""

    def __init__(self) -> None:
        self._posted = b"", time.monotonic()
        self._ended = threading.Event()

    def post(self, status: Status) -> None:
        self._posted = status.SerializeToString(), time.monotonic()
        if Phase(status.phase).has_ended:
            self._ended.set()

    def read(self) -> Status:
        data, posted_at = self._posted
        status = Status.FromString(data)
        if status.HasField("kid_age_seconds"):
            status.kid_age_seconds += time.monotonic() - posted_at
        return status

    def ends_within(self, seconds: float) -> bool:
        return self._ended.wait(seconds)
