"""A denoiser's or an evaluator's Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sfbd_services.rpc.worker import Worker


class WorkerMetrics(Collector):
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def collect(self) -> Iterator[Metric]:
        worker = self._worker
        yield GaugeMetricFamily("sfbd_worker_connected", "1 if admitted.", worker.connected)
        yield CounterMetricFamily("sfbd_worker_tasks", "Tasks answered.", worker.tasks)
        yield CounterMetricFamily(
            "sfbd_worker_busy_seconds", "Time on tasks, with their downloads.", worker.busy_seconds
        )
        yield CounterMetricFamily(
            "sfbd_worker_disconnections", "Connections to the trainer lost.", worker.disconnections
        )
        if (version := worker.version) is not None:
            yield GaugeMetricFamily("sfbd_worker_weights_step", "The step of its weights.", version)
