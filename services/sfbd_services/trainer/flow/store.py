"""Rank 0's own copy of the cache, from which Redis is repaired and checkpoints are written."""

import logging
import math
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sfbd.errors import SfbdError
from sfbd_services.cache.base import Cache, CacheFault
from sfbd_services.cache.memory import MemoryCache
from sfbd_services.cache.redis_cache import RedisCache
from sfbd_services.trainer.inbox import Inbox, Trouble

_CHUNK_BYTES = 4 << 20
_CHECK_SECONDS = 1.0

log = logging.getLogger(__name__)


class Store:
    def __init__(
        self,
        slots: int,
        shape: tuple[int, int, int],
        shared: RedisCache | None,
        inbox: Inbox,
        spill: Path,
    ) -> None:
        self.slots, self._shared, self._inbox = slots, shared, inbox
        self.own = MemoryCache(slots, shape, spill if shared else None)
        self.cache: Cache = shared or self.own
        """What batches are read from."""
        self.versions = np.full(slots, -1, np.int32)
        """The weights that made each slot's sample; -1 until it is filled."""
        self.filled = self.version_sum = 0
        self.in_sync = shared is None
        self._chunk = max(1, _CHUNK_BYTES // (math.prod(shape) * 2))
        self._own_lock, self._shared_lock = threading.Lock(), threading.Lock()
        self._unsaved_from, self._as_frozen = slots, dict[int, np.ndarray]()
        self._closing = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="cache keeper", daemon=True)

    @property
    def is_filled(self) -> bool:
        return 0 < self.filled == self.slots

    def open(self) -> None:
        if self._shared:
            self._shared.claim(self.slots)
            self._repair(self._shared)
            self._keeper.start()

    def close(self) -> None:
        """Leave no denoised image behind in Redis."""
        self._closing.set()
        if self._keeper.is_alive():
            self._keeper.join()
        if self._shared:
            try:
                self._shared.release()
            except CacheFault as error:
                seconds = self._shared.lifetime_seconds
                log.warning("%s: the cache stays there until it expires, in %d s", error, seconds)

    def commit(self, slots: np.ndarray, images: np.ndarray, version: int) -> None:
        with self._shared_lock:
            with self._own_lock:
                unsaved = slots[slots >= self._unsaved_from]
                for slot, image in zip(unsaved.tolist(), self.own.read(unsaved), strict=True):
                    self._as_frozen.setdefault(slot, image)
                self.own.write(slots, images)
            before = self.versions[slots]
            self.filled += int((before < 0).sum())
            self.version_sum += version * len(slots) - int(before.clip(min=0).sum())
            self.versions[slots] = version
            if self._shared and self.in_sync:
                try:
                    self._shared.write(slots, images)
                except CacheFault as error:
                    self._lose_sync(error)
            elif self._shared:
                self._shared.break_seal()

    def freeze(self) -> Iterator[tuple[str, np.ndarray]]:
        """The cache as it is now, to be read at leisure while commits go on. One at a time."""
        with self._own_lock:
            self._unsaved_from, self._as_frozen = 0, {}
        return self._frozen_chunks(self.versions.copy())

    def thaw(self) -> None:
        """Forget the last `freeze`, read or not."""
        with self._own_lock:
            self._unsaved_from, self._as_frozen = self.slots, {}

    def load_arrays(self, arrays: Iterator[tuple[str, np.ndarray]]) -> None:
        for name, array in arrays:
            if name == "versions":
                self.versions = array
            else:
                self.own.write(int(name) + np.arange(len(array)), array)
        self.filled = int((self.versions >= 0).sum())
        self.version_sum = int(self.versions.clip(min=0).sum())

    def _frozen_chunks(self, versions: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        yield "versions", versions
        for slots in self._chunks():
            with self._own_lock:
                images = self.own.read(slots)
                for row, slot in enumerate(slots.tolist() if self._as_frozen else ()):
                    images[row] = self._as_frozen.pop(slot, images[row])
                self._unsaved_from = int(slots[-1]) + 1
            if (versions[slots] >= 0).any():
                yield str(slots[0]), images

    def _chunks(self) -> Iterator[np.ndarray]:
        for start in range(0, self.slots, self._chunk):
            yield np.arange(start, min(start + self._chunk, self.slots))

    def _keep(self) -> None:
        """Hold the lease, and write everything again whenever Redis has lost anything."""
        assert self._shared
        with self._inbox.guard("keeping the cache"):
            while not self._closing.wait(_CHECK_SECONDS):
                with self._shared_lock:
                    try:
                        self._shared.renew()
                        if self.in_sync:
                            self._shared.check_seal()
                            self._shared.prolong()
                        else:
                            self._repair(self._shared)
                    except CacheFault as error:
                        self._lose_sync(error)
                    except SfbdError:  # The keys are another trainer's now.
                        self.in_sync = False
                        raise

    def _repair(self, shared: RedisCache) -> None:
        for chunk in self._chunks():
            if self._closing.is_set():
                return
            if len(slots := chunk[self.versions[chunk] >= 0]):
                shared.renew()
                shared.put(slots, self.own.read(slots))
        shared.put_seal()
        self.in_sync = True
        self._inbox.troubles.over(Trouble.CACHE)
        self._inbox.wake()

    def _lose_sync(self, error: CacheFault) -> None:
        self.in_sync = False
        self._inbox.troubles.report(Trouble.CACHE, str(error))
