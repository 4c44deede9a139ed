"""One set of tests for every cache, and then what only Redis can suffer."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from redis.crc import key_slot

from harness import Processes, Redis, free_port, wait_for
from sfbd import SfbdError
from sfbd_services.cache.base import CacheFault
from sfbd_services.cache.memory import MemoryCache
from sfbd_services.cache.redis_cache import RedisCache, bucket_tag
from sfbd_services.cache.redis_server import RedisServer

SLOTS, SHAPE = 50, (3, 2, 5)
ALL = np.arange(SLOTS)


def images(count, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (count, *SHAPE)).astype(np.float16)


def cluster(processes):
    nodes, buses = [], [free_port(), free_port()]
    for number, bus in enumerate(buses):
        options = "--cluster-enabled", "yes", "--cluster-port", bus
        nodes.append(Redis(processes, *options, "--cluster-config-file", f"{number}.conf"))
        first = 8192 * number
        nodes[-1].client.execute_command("CLUSTER ADDSLOTSRANGE", first, first + 8191)
    nodes[0].client.execute_command("CLUSTER MEET", "127.0.0.1", nodes[1].port, buses[1])
    wait_for(lambda: all(n.client.cluster("INFO")["cluster_state"] == "ok" for n in nodes))
    return nodes[0]


def claimed(server, name="run"):
    cache = RedisCache(RedisServer(server.url), name, SHAPE)
    cache.claim(SLOTS)
    return cache


@pytest.fixture(scope="module", params=["memory", "memory on disk", "redis", "redis cluster"])
def cache(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    if request.param.startswith("memory"):
        yield MemoryCache(SLOTS, SHAPE, folder if "disk" in request.param else None)
        return
    with Processes(folder) as processes:
        server = cluster(processes) if "cluster" in request.param else Redis(processes)
        with closing(claimed(server)) as shared:
            yield shared


@settings(
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
@given(
    writes=st.lists(st.lists(st.integers(0, SLOTS - 1), min_size=1, unique=True), max_size=4),
    reads=st.lists(st.integers(0, SLOTS - 1)),
)
def test_a_slot_holds_what_was_last_written_to_it(cache, writes, reads):
    expected = images(SLOTS)
    cache.write(ALL, expected)
    for seed, slots in enumerate(writes, 1):
        expected[slots] = images(len(slots), seed)
        cache.write(np.array(slots), expected[slots])
    np.testing.assert_array_equal(cache.read(np.array(reads, int)), expected[reads], strict=True)


def test_a_cache_shares_no_memory_with_its_callers(cache):
    written = images(SLOTS)
    cache.write(ALL, written)
    written[:] = 0
    cache.read(ALL)[:] = 0
    np.testing.assert_array_equal(cache.read(ALL), images(SLOTS))


@pytest.mark.parametrize(("spill", "cause"), [(False, "give --redis"), (True, "GB is free")])
def test_a_cache_too_large_for_the_machine_is_refused_at_once(tmp_path, spill, cause):
    with pytest.raises(SfbdError, match=cause):
        MemoryCache(2 * 10**12, (3, 512, 512), tmp_path if spill else None)


@pytest.fixture
def filled(redis_server):
    with closing(claimed(redis_server)) as shared:
        shared.write(ALL, images(SLOTS))
        yield shared


def test_a_reader_never_gets_samples_from_an_old_snapshot(redis_server, filled):
    redis_server.client.save()
    filled.write(ALL, images(SLOTS, 1))
    reader = RedisCache(RedisServer(redis_server.url), "run", SHAPE)
    reader.seal = filled.seal
    np.testing.assert_array_equal(reader.read(ALL), images(SLOTS, 1))
    redis_server.process.destroy()
    redis_server.start()
    assert redis_server.client.dbsize() > SLOTS
    with pytest.raises(CacheFault, match="lost part"):
        reader.read(ALL)
    with pytest.raises(CacheFault, match="lost part"):
        filled.write(ALL[:1], images(1))


def test_a_reader_that_misses_a_slot_lets_the_writer_know(redis_server, filled):
    assert redis_server.client.delete(f"sfbd:run:{{{bucket_tag(7)}}}:7")
    filled.check_seal()
    with pytest.raises(CacheFault):
        filled.read(ALL)
    with pytest.raises(CacheFault):
        filled.check_seal()


def test_runs_share_a_server_and_each_removes_only_its_own_keys(redis_server, filled):
    before = set(redis_server.client.keys("*}:*"))
    other = claimed(redis_server, "other")
    other.write(ALL, images(SLOTS, 1))
    other.release()
    assert set(redis_server.client.keys()) - {b"sfbd:run:owner"} == before
    np.testing.assert_array_equal(filled.read(ALL), images(SLOTS))


@pytest.mark.parametrize(
    ("policy", "slots", "cause"),
    [("allkeys-lru", 1, "set maxmemory-policy noeviction"), ("noeviction", 10**6, "maxmemory$")],
)
def test_a_server_that_cannot_keep_the_cache_is_refused(processes, policy, slots, cause):
    server = Redis(processes, "--maxmemory", "20mb", "--maxmemory-policy", policy)
    with pytest.raises(SfbdError, match=cause):
        RedisCache(RedisServer(server.url), "run", SHAPE).claim(slots)


def test_a_wrong_password_is_named_and_not_shown(processes):
    url = Redis(processes, "--requirepass", "right").url
    assert RedisServer(url.replace("//", "//:right@")).connect().ping()
    with pytest.raises(SfbdError, match="refused the password") as refusal:
        RedisServer(url.replace("//", "//:sesame@")).connect()
    assert "sesame" not in str(refusal.value)


@pytest.mark.parametrize("primaries", [2, 3, 4, 5, 8, 16])
def test_the_buckets_fall_evenly_on_a_cluster(primaries):
    slots = np.array([key_slot(b"a{%d}b" % bucket_tag(bucket)) for bucket in range(16)])
    held = np.bincount(slots * primaries // 16384, minlength=primaries)
    assert held.max() - held.min() == (16 % primaries > 0)
