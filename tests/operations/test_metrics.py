"""The Prometheus endpoints. tests/compose puts a real Prometheus in front of them."""

import json
import re
import ssl
from contextlib import ExitStack
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

import pytest
from prometheus_client import Gauge
from prometheus_client.parser import text_string_to_metric_families

from harness import Training, free_port, wait_for
from operations.live import ENDLESS, advance
from sfbd.errors import SfbdError
from sfbd_services import AdminClient
from sfbd_services.addresses import Address
from sfbd_services.metrics import MetricsEndpoint
from sfbd_services.rpc.credentials import Secrets
from sfbd_services.trainer.observe.metrics import TrainerMetrics

ROOT = Path(__file__).parents[2]


def scrape(connection: HTTPConnection) -> dict[str, float]:
    connection.request("GET", "/metrics")
    families = text_string_to_metric_families(connection.getresponse().read().decode())
    connection.close()
    return {sample.name: sample.value for family in families for sample in family.samples}


def test_a_real_run_serves_all_that_the_dashboard_and_alerts_ask_for(tiny_dataset, tmp_path):
    with ExitStack() as stack:
        settings = ENDLESS | {"eval.every": 8, "privacy.unseen": 8, "privacy.limit": 1}
        training = stack.enter_context(Training(tiny_dataset, tmp_path / "run", settings))
        admin = AdminClient(training.run)
        wait_for(lambda: admin.status()["seconds_left"] and admin.status()["kid"] is not None)
        endpoints = []
        for collector in (
            TrainerMetrics(training.running.config, training.status),
            *training.workers,
        ):
            address = Address("127.0.0.1", free_port())
            stack.enter_context(MetricsEndpoint(address).serving(collector))
            endpoints.append(HTTPConnection(address.host, address.port))
        running = {name for connection in endpoints for name in scrape(connection)}
        advance(admin, 8)
        status = admin.checkpoint()
        trainer, denoiser, evaluator = map(scrape, endpoints)

    for name in ("step", "loss", "kid", "gamma", "effective_gamma", "cache_age_steps"):
        assert trainer[f"sfbd_{name}"] == status[name]
    assert trainer["sfbd_images_per_second"] == 0
    assert min(denoiser["sfbd_worker_tasks_total"], evaluator["sfbd_worker_tasks_total"]) > 0

    panels = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries.append((ROOT / "deploy/prometheus/alerts.yml").read_text())
    assert set(re.findall(r"sfbd_\w+", " ".join(queries))) <= running | trainer.keys()


def test_metrics_beyond_loopback_need_tls_or_a_trusted_network():
    with pytest.raises(SfbdError, match="beyond loopback"):
        MetricsEndpoint(Address.parse("0.0.0.0:9400"))
    assert MetricsEndpoint(Address.parse("9400")).address.host == "127.0.0.1"


def test_metrics_over_tls_and_a_port_in_use(tmp_path):
    made, pem = Secrets.kept_at(tmp_path / "secrets.json"), tmp_path / "metrics.pem"
    pem.write_text(made.certificate + made.private_key)
    trust = ssl.create_default_context(cadata=made.certificate)
    trust.check_hostname = False
    endpoint = MetricsEndpoint(Address("127.0.0.1", free_port()), pem)
    gauge = Gauge("answer", "", registry=None)
    gauge.set(42)
    with endpoint.serving(gauge):
        connection = HTTPSConnection("127.0.0.1", endpoint.address.port, context=trust)
        assert scrape(connection)["answer"] == 42
        with pytest.raises(SfbdError, match="cannot serve metrics"), endpoint.serving(gauge):
            pass
