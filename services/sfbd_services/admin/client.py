"""Watches and steers a run."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import grpc

from sfbd.config.gamma import parse_gamma
from sfbd.errors import SfbdError
from sfbd.v1 import admin_pb2
from sfbd.v1.admin_pb2_grpc import AdminStub
from sfbd_services.rpc.connection import ADMIN_FILE, STATUS_FILE, Connection
from sfbd_services.rpc.status import Fields, status_fields

_QUICK_SECONDS, _SAVING_SECONDS = 30, 3600


class AdminClient:
    """Give a RUN folder, or `connect=` a copy of its admin.json. Every call returns the status."""

    def __init__(
        self,
        run: str | os.PathLike[str] | None = None,
        *,
        connect: str | os.PathLike[str] | None = None,
        address: str | None = None,
    ) -> None:
        if run and connect:
            raise SfbdError("give a run's folder or a connection file, not both")
        self._file, self._address = Path(connect or Path(run or ".") / ADMIN_FILE), address
        self._run = None if connect else self._file.parent
        if not self._file.is_file():
            raise SfbdError(f"{self._file} does not exist: give --run RUN or --connect FILE")

    def status(self) -> Fields:
        """For a RUN that has ended, the last one."""
        return self._final_status() or self._call("GetStatus", admin_pb2.GetStatusRequest())

    def watch(self) -> Iterator[Fields]:
        """The status every second, until the run ends."""
        if final := self._final_status():
            yield final
            return
        with self._dial() as (stub, metadata):
            yield from map(status_fields, stub.Watch(admin_pb2.WatchRequest(), metadata=metadata))

    def set_gamma(self, gamma: float | str) -> Fields:
        """A number above 0 and at most 1, or "auto"."""
        value = parse_gamma(str(gamma))
        request = admin_pb2.SetGammaRequest
        return self._call("SetGamma", request(gamma=value) if value else request(adaptive=True))

    def pause(self) -> Fields:
        return self._call("Pause", admin_pb2.PauseRequest())

    def resume(self) -> Fields:
        return self._call("Resume", admin_pb2.ResumeRequest())

    def checkpoint(self) -> Fields:
        """Returns once the checkpoint is on disk."""
        return self._call("Checkpoint", admin_pb2.CheckpointRequest(), _SAVING_SECONDS)

    def stop(self) -> Fields:
        """Returns once the run is saved. The command that started it resumes it."""
        return self._call("Stop", admin_pb2.StopRequest(), _SAVING_SECONDS)

    def _written_status(self) -> Fields | None:
        with suppress(FileNotFoundError, ValueError):
            if self._run:
                written = json.loads((self._run / STATUS_FILE).read_bytes())
                return status_fields(admin_pb2.Status()) | written
        return None

    def _final_status(self) -> Fields | None:
        return written if (written := self._written_status()) and written["ending"] else None

    def _call(self, method: str, request: Any, seconds: float = _QUICK_SECONDS) -> Fields:
        with self._dial() as (stub, metadata):
            return status_fields(getattr(stub, method)(request, seconds, metadata))

    @contextmanager
    def _dial(self) -> Iterator[tuple[AdminStub, Any]]:
        # Read for each call: a trainer that restarts may listen on another port.
        connection = Connection.read(self._file, self._address)
        if final := self._final_status():
            raise SfbdError(f"the run has ended: {final['ending']} at step {final['step']:,}")
        if self._run and connection.folder_inode not in (None, self._run.stat().st_ino):
            raise SfbdError(
                f"{self._run} is a copy of a run's folder, and no trainer runs in it: "
                f"to reach the original's, give --connect {self._file}"
            )
        try:
            with connection.dial() as channel:
                yield AdminStub(channel), connection.metadata
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                written = self._written_status()
                last = (
                    f"its last word was at step {written['step']:,}" if written else "has it ended?"
                )
                raise SfbdError(
                    f"no trainer answers at {connection.address}: {last} ({error.details()})"
                ) from None
            raise SfbdError(f"the trainer refused: {error.details()}") from None
