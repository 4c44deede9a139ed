"""Rank 0's gRPC server."""

import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from sfbd.errors import SfbdError
from sfbd.limits import MAX_WATCHERS, MAX_WORKERS
from sfbd.v1.admin_pb2_grpc import add_AdminServicer_to_server
from sfbd.v1.denoising_pb2_grpc import add_DenoisingServicer_to_server
from sfbd.v1.evaluation_pb2_grpc import add_EvaluationServicer_to_server
from sfbd.v1.weights_pb2_grpc import add_WeightsServicer_to_server
from sfbd_services.addresses import Address
from sfbd_services.rpc import options
from sfbd_services.rpc.connection import Connection
from sfbd_services.rpc.credentials import Secrets, TokenCheck
from sfbd_services.trainer.api.admin import AdminService
from sfbd_services.trainer.api.workers import DenoisingService, EvaluationService, WeightsService
from sfbd_services.trainer.hosting import Hosting
from sfbd_services.trainer.run.run_folder import OwnFolder

_SERVICES = [f"sfbd.v1.{name}" for name in ("Admin", "Denoising", "Evaluation", "Weights")]
# An open stream holds a thread, and a worker of either kind may have two open.
_THREADS = 4 * MAX_WORKERS + MAX_WATCHERS + 16
_GRACE_SECONDS = 5


@contextmanager
def serving(
    admin: AdminService,
    denoising: DenoisingService,
    evaluation: EvaluationService,
    folder: OwnFolder,
    hosting: Hosting,
) -> Iterator[Connection]:
    """Serve, with TLS if beyond loopback, and write the two connection files.

    It yields the connection for a worker on this machine.
    """
    secrets, listen, advertise = Secrets.kept_at(folder.secrets), hosting.listen, hosting.advertise
    server = grpc.server(
        ThreadPoolExecutor(_THREADS, "grpc"),
        interceptors=[TokenCheck(secrets)],
        options=options.SERVER,
    )
    add_AdminServicer_to_server(admin, server)
    add_DenoisingServicer_to_server(denoising, server)
    add_EvaluationServicer_to_server(evaluation, server)
    add_WeightsServicer_to_server(WeightsService(denoising.publisher, denoising.inbox), server)
    healthy = health.HealthServicer()
    for service in _SERVICES:
        healthy.set(service, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(healthy, server)
    reflection.enable_server_reflection(
        [*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )

    certificate = None if listen.is_loopback and not advertise else secrets.certificate
    try:
        if certificate:
            pair = secrets.private_key.encode(), certificate.encode()
            port = server.add_secure_port(str(listen), grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port(str(listen))
    except RuntimeError:
        raise SfbdError(f"cannot listen on {listen}: it is in use, or not this machine's") from None
    near = Address("127.0.0.1" if listen.is_everywhere else listen.host, port)
    far = advertise or str(Address(socket.gethostname(), port) if listen.is_everywhere else near)
    server.start()
    try:
        own = Connection(str(near), secrets.admin_token, certificate, folder.inode)
        own.write(folder.admin_file)
        remote = Connection(far, secrets.worker_token, certificate)
        remote.write(folder.worker_file)
        if hosting.worker_file:
            remote.write(hosting.worker_file)
        yield Connection(str(near), secrets.worker_token, certificate)
    finally:
        server.stop(_GRACE_SECONDS).wait()
