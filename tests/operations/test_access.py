"""Tokens, roles, TLS and where secrets may appear."""

import os
import stat
from dataclasses import replace

import grpc
import psutil
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

from harness import TINY, Redis, Training, free_port, options, wait_for
from operations.live import ENDLESS, advance, secrets_of
from sfbd.errors import SfbdError
from sfbd.v1 import admin_pb2, denoising_pb2, evaluation_pb2, weights_pb2
from sfbd_services import AdminClient
from sfbd_services.addresses import Address
from sfbd_services.rpc.connection import Connection
from sfbd_services.rpc.credentials import Secrets

METHODS = {
    f"/{service.full_name}/{method.name}": "admin" if module is admin_pb2 else "worker"
    for module in (admin_pb2, denoising_pb2, evaluation_pb2, weights_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


@pytest.fixture(scope="module")
def run(tiny_dataset, tmp_path_factory):
    """A paused run that serves TLS, as one does that is advertised to other machines."""
    run, address = tmp_path_factory.mktemp("access") / "run", Address("127.0.0.1", free_port())
    with Training(tiny_dataset, run, ENDLESS, listen=address, advertise=str(address)):
        advance(AdminClient(run), 9)
        yield run


def refusal(connection: Connection, method: str, metadata: tuple) -> grpc.StatusCode:
    with connection.dial() as channel, pytest.raises(grpc.RpcError) as error:
        list(channel.unary_stream(method)(b"", 60, metadata))
    return error.value.code()


def test_every_call_needs_the_token_of_its_role(run):
    files = {role: Connection.read(run / f"{role}.json") for role in ("admin", "worker")}
    assert len(METHODS) >= 11
    for method, role in METHODS.items():
        own, other = files[role], files["worker" if role == "admin" else "admin"]
        for metadata in ((), replace(own, token=own.token[:-1]).metadata):
            assert refusal(own, method, metadata) == grpc.StatusCode.UNAUTHENTICATED, method
        assert refusal(own, method, other.metadata) == grpc.StatusCode.PERMISSION_DENIED, method
    assert AdminClient(run).status()["phase"] == "paused"
    with pytest.raises(SfbdError, match="needs the admin token"):
        AdminClient(connect=run / "worker.json").stop()


def test_health_is_open_and_reflection_needs_a_token(run):
    connection = Connection.read(run / "admin.json")
    with connection.dial() as channel:
        for service in ("", "sfbd.v1.Admin"):
            health = HealthStub(channel).Check(HealthCheckRequest(service=service), 60)
            assert health.status == HealthCheckResponse.SERVING
        ask = ServerReflectionStub(channel).ServerReflectionInfo
        request = ServerReflectionRequest(list_services="")
        [reply] = ask(iter([request]), 60, connection.metadata)
        assert "sfbd.v1.Admin" in [each.name for each in reply.list_services_response.service]
        with pytest.raises(grpc.RpcError) as error:
            list(ask(iter([request]), 60))
        assert error.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_a_client_needs_tls_and_this_trainers_certificate(run, tmp_path):
    connection = Connection.read(run / "admin.json")
    for certificate in (None, Secrets.kept_at(tmp_path / "other.json").certificate):
        wrong = replace(connection, certificate=certificate)
        code = refusal(wrong, "/sfbd.v1.Admin/GetStatus", connection.metadata)
        assert code == grpc.StatusCode.UNAVAILABLE


def test_a_token_never_leaves_the_machine_without_tls(monkeypatch):
    monkeypatch.delattr(grpc, "insecure_channel")  # So that nothing is dialled if the guard fails.
    with pytest.raises(SfbdError, match="beyond loopback"):
        Connection("trainer.invalid:50051", "token").dial()


def test_secrets_are_only_in_private_files(run):
    holders = {
        path.name: stat.S_IMODE(path.stat().st_mode)
        for path in [*run.glob("[!.]*"), *run.glob("logs/*")]
        if path.is_file() and any(each.encode() in path.read_bytes() for each in secrets_of(run))
    }
    assert holders == {"secrets.json": 0o600, "admin.json": 0o600, "worker.json": 0o600}
    worker_file = (run / "worker.json").read_text()
    assert [each in worker_file for each in secrets_of(run)] == [False, True, False]


@pytest.mark.parametrize("text", ["", "[]", '{"address": "a:1"}', '{"address": 1, "token": "t"}'])
def test_a_damaged_connection_file_is_named(tmp_path, text):
    (tmp_path / "admin.json").write_text(text)
    with pytest.raises(SfbdError, match=r"admin\.json is not a connection file"):
        AdminClient(tmp_path).status()


def test_by_default_a_trainer_is_on_loopback_and_shows_no_secret(tiny_dataset, tmp_path, processes):
    password, run = os.urandom(8).hex(), tmp_path / "run"
    server, port = Redis(processes, "--requirepass", password), free_port()
    trainer = processes.sfbd(
        *("trainer", tiny_dataset, "--out", run, "--metrics", port, *options(TINY)),
        *("--redis", f"redis://:{password}@127.0.0.1:{server.port}"),
        *("--end-file", tmp_path / "ended"),
    )
    wait_for(lambda: "no denoiser is connected" in trainer.output or trainer.poll())
    assert password not in " ".join(trainer.cmdline())
    ports = [each.laddr for each in trainer.net_connections() if each.status == psutil.CONN_LISTEN]
    assert len(ports) == 2 and all(each.ip.endswith("127.0.0.1") for each in ports)
    assert not (tmp_path / "ended").exists()

    AdminClient(run).stop()
    texts = [trainer.finish()]
    texts += [(run / name).read_text() for name in ("report.html", "metrics.jsonl", "config.toml")]
    assert not any(secret in text for secret in (password, *secrets_of(run)) for text in texts)
    assert (tmp_path / "ended").exists()


def test_a_password_among_torchruns_arguments_is_refused(processes):
    arguments = ("trainer", "data", "--redis=redis://:secret@127.0.0.1:1")
    output = processes.sfbd(*arguments, env={"TORCHELASTIC_RUN_ID": "none"}).finish(1)
    assert "--redis-password-file" in output and "secret" not in output
