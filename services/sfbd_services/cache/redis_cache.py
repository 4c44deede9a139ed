"""The cache on a Redis server or cluster, which every rank can read."""

import math
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import batched, count

import numpy as np
from redis import RedisCluster
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from sfbd.errors import SfbdError
from sfbd_services.cache.base import CacheFault
from sfbd_services.cache.redis_server import REDIS_ERRORS, RedisServer

SEAL_BITS = 62
_BUCKETS = 16
_OVERHEAD, _KEY_BYTES = 1.25, 160
_LEASE_SECONDS = 5
_LEAST_LIFETIME_SECONDS = 300
_SLOTS_A_SECOND_OF_LIFETIME = 2000
"""A larger cache lives longer, so that prolonging it stays cheap."""
_SWEEPS_A_LIFETIME = 3
_TAKE_LEASE = """
local owner = redis.call('GET', KEYS[1])
if owner and owner ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
return 1
"""


def bucket_tag(bucket: int) -> int:
    """It hashes to the middle of the bucket's own sixteenth of a cluster's hash slots."""
    span = REDIS_CLUSTER_HASH_SLOTS / _BUCKETS
    return next(tag for tag in count() if abs(key_slot(b"%d" % tag) / span - bucket - 0.5) < 0.1)


class RedisCache:
    """One key a slot, in 16 buckets that a cluster spreads over its nodes.

    Each bucket holds the `seal`, a number that changes whenever the content does and that every
    read checks. A server that has been flushed, or restarted from an old snapshot, lacks it.

    Every key expires unless the writer prolongs it, so no image outlives a lost trainer for long.
    """

    def __init__(self, server: RedisServer, name: str, shape: tuple[int, int, int]) -> None:
        self._server, self._name, self._shape = server, name, shape
        self._image_bytes = math.prod(shape) * 2
        client = self._client = server.connect()
        self._cluster = isinstance(client, RedisCluster)
        self._get = client.mget_nonatomic if self._cluster else client.mget
        self._prefixes = [
            f"sfbd:{name}:{{{bucket_tag(bucket)}}}:".encode() for bucket in range(_BUCKETS)
        ]
        self._seal_keys = [prefix + b"seal" for prefix in self._prefixes]
        self._lease_key = f"sfbd:{name}:owner"
        self._owner = secrets.token_hex(8)
        self.seal = 0
        """The writer chooses it, and the other ranks must be told it."""
        self.lifetime_seconds = _LEAST_LIFETIME_SECONDS
        self._slots, self._swept, self._swept_at = 0, 0, time.monotonic()

    def read(self, slots: np.ndarray) -> np.ndarray:
        with self._faults():
            values = self._get(self._seal_keys + self._keys(slots))
            seals, values = set(values[:_BUCKETS]), values[_BUCKETS:]
            if seals != {b"%d" % self.seal}:
                raise self._loss()
            if any(len(value or b"") != self._image_bytes for value in values):
                self._client.delete(self._seal_keys[0])  # So that the writer finds out.
                raise self._loss()
        return np.frombuffer(bytearray().join(values), np.float16).reshape(-1, *self._shape)

    def write(self, slots: np.ndarray, images: np.ndarray) -> None:
        """The seal changes even if this fails, since the server is then out of date."""
        try:
            self.check_seal()
        finally:
            self.break_seal()
        self.put(slots, images)
        self.put_seal()

    def put(self, slots: np.ndarray, images: np.ndarray) -> None:
        """Write without vouching for the rest: `put_seal` does, once all is there."""
        rows = (image.tobytes() for image in images.astype(np.float16, copy=False))
        self._set(zip(self._keys(slots), rows, strict=True))

    def put_seal(self) -> None:
        self._set((key, self.seal) for key in self._seal_keys)

    def prolong(self) -> None:
        """Put off the expiry of the seal, and of the slots whose turn has come."""
        now = time.monotonic()
        share = min(1, (now - self._swept_at) * _SWEEPS_A_LIFETIME / self.lifetime_seconds)
        due = math.ceil(share * self._slots)
        slots = (self._swept + np.arange(due)) % self._slots
        with self._faults(), self._client.pipeline(transaction=False) as commands:
            for key in self._seal_keys + self._keys(slots):
                commands.expire(key, self.lifetime_seconds)
            commands.execute()
        self._swept, self._swept_at = self._swept + due, now

    def _set(self, pairs: Iterable[tuple[bytes, bytes | int]]) -> None:
        with self._faults(), self._client.pipeline(transaction=False) as commands:
            for key, value in pairs:
                commands.set(key, value, ex=self.lifetime_seconds)
            commands.execute()

    def break_seal(self) -> None:
        """Declare what the server holds out of date."""
        self.seal = secrets.randbits(SEAL_BITS)

    def check_seal(self) -> None:
        self.read(np.arange(0))

    def claim(self, slots: int) -> None:
        """Become the only writer, of an empty cache that the server has room for."""
        # The lease of a trainer that was killed has to run out first.
        deadline = time.monotonic() + _LEASE_SECONDS + 1
        while not self._take_lease():
            if time.monotonic() > deadline:
                raise self._rival()
            time.sleep(0.25)
        self._slots = slots
        self.lifetime_seconds = max(_LEAST_LIFETIME_SECONDS, slots // _SLOTS_A_SECOND_OF_LIFETIME)
        self._delete_slots()
        self._check_room(slots)
        self.break_seal()
        self.put_seal()

    def _check_room(self, slots: int) -> None:
        with self._faults():
            if self._cluster:
                nodes = [self._client.get_node_from_key(key) for key in self._seal_keys]
                servers = [
                    (self._client.info("memory", target_nodes=node), nodes.count(node) / _BUCKETS)
                    for node in self._client.get_primaries()
                ]
            else:
                servers = [(self._client.info("memory"), 1)]
        for memory, share in servers:
            needed = share * slots * (self._image_bytes * _OVERHEAD + _KEY_BYTES)
            if not memory["maxmemory"]:
                continue
            if memory["maxmemory_policy"].startswith("allkeys"):
                raise SfbdError(
                    f"{self._server} would evict slots: set maxmemory-policy noeviction"
                )
            if needed > (free := memory["maxmemory"] - memory["used_memory"]):
                raise SfbdError(
                    f"the cache needs {needed / 1e6:,.1f} MB, and {self._server} has "
                    f"{max(free, 0) / 1e6:,.1f} MB free: raise its maxmemory"
                )

    def renew(self) -> None:
        """Stay the only writer. To be called about once a second."""
        if not self._take_lease():
            raise self._rival()

    def release(self) -> None:
        """Delete the cache, unless it is now another trainer's."""
        with self._faults():
            if self._client.get(self._lease_key) in (None, self._owner.encode()):
                self._delete_slots()
                self._client.delete(self._lease_key)

    def close(self) -> None:
        self._client.close()

    def _take_lease(self) -> bool:
        with self._faults():
            return self._client.eval(_TAKE_LEASE, 1, self._lease_key, self._owner, _LEASE_SECONDS)

    def _delete_slots(self) -> None:
        with self._faults():
            keys = self._client.scan_iter(f"sfbd:{self._name}:{{*", count=2000)
            for batch in batched(keys, 2000):
                self._client.delete(*batch)

    def _keys(self, slots: np.ndarray) -> list[bytes]:
        return [b"%b%d" % (self._prefixes[slot % _BUCKETS], slot) for slot in slots.tolist()]

    def _loss(self) -> CacheFault:
        return CacheFault(f"{self._server} has lost part of the cache")

    def _rival(self) -> SfbdError:
        return SfbdError(f"another trainer is using this run's keys on {self._server}")

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except REDIS_ERRORS as error:
            # A pipeline's error quotes its command, and so the first bytes of an image.
            cause = str(error).rpartition("of pipeline caused error: ")[2]
            raise CacheFault(f"{self._server}: {cause}") from None
