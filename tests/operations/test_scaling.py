"""The set-up of docs/scaling.md, with every machine on loopback."""

import json
import shutil
import sys

import redis

import sfbd
from harness import TINY, Redis, free_port, options, wait_for
from operations.live import records
from sfbd_services import AdminClient

PASSWORD = "for the cluster"


def start_cluster(processes) -> list[redis.Redis]:
    servers = [
        Redis(
            *(processes, "--requirepass", PASSWORD, "--cluster-enabled", "yes"),
            *("--cluster-port", free_port(), "--cluster-config-file", f"nodes-{index}.conf"),
        )
        for index in range(3)
    ]
    addresses = [f"127.0.0.1:{server.port}" for server in servers]
    create = ("redis-cli", "--cluster", "create", *addresses, "--cluster-yes")
    processes.start(*create, env={"REDISCLI_AUTH": PASSWORD}).finish()
    nodes = [redis.Redis("127.0.0.1", server.port, password=PASSWORD) for server in servers]
    wait_for(lambda: all(node.cluster("info")["cluster_state"] == "ok" for node in nodes))
    return nodes


def test_two_nodes_train_from_a_redis_cluster_with_a_denoiser_over_tls(
    tiny_dataset, tmp_path, processes
):
    cluster, run = start_cluster(processes), tmp_path / "run"
    (tmp_path / "password").write_text(PASSWORD + "\n")
    address, master_port = f"127.0.0.1:{free_port()}", free_port()
    url = f"redis://127.0.0.1:{cluster[0].get_connection_kwargs()['port']}"
    nodes = [
        processes.start(
            *(sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}"),
            *("--master-addr=127.0.0.1", f"--master-port={master_port}", "-m", "sfbd_services"),
            *("trainer", tiny_dataset, "--out", out, "--listen", address, "--advertise", address),
            *("--redis", url, "--redis-password-file", tmp_path / "password"),
            *options(TINY | {"flow.lag": 1}),
        )
        for node, out in enumerate([run, tmp_path / "second-node"])
    ]
    wait_for(lambda: (run / "worker.json").exists() or any(node.poll() for node in nodes), 240)
    admin = AdminClient(run)
    wait_for(lambda: admin.status()["waiting_for"] == "denoisers")
    admin.pause()  # It takes hold once the cache is filled.

    carried = shutil.copy(run / "worker.json", tmp_path / "carried.json")
    assert "BEGIN CERTIFICATE" in json.loads(carried.read_text())["certificate"]
    denoiser = processes.sfbd("denoiser", "--connect", carried)
    wait_for(lambda: "admin" in admin.status()["waiting_for"], 240)
    slots = [len(node.keys("sfbd:*}:[0-9]*")) for node in cluster]
    assert sum(slots) == 40 and min(slots) > 0

    admin.resume()
    for process in (*nodes, denoiser):
        process.finish()
    assert records(run, "start")[0]["ranks"] == 2
    last = records(run, "status")[-1]
    assert (last["phase"], last["step"]) == ("finished", 20) and last["refreshed_samples"] >= 20
    assert sfbd.load(run / "model").sample(1).shape == (1, 8, 8, 1)
    assert not (tmp_path / "second-node").exists()
    assert [node.dbsize() for node in cluster] == [0, 0, 0]
