"""The run's status, as Prometheus metrics."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sfbd.config.schema import Config
from sfbd.model.record import Guarantee
from sfbd.v1.admin_pb2 import Status
from sfbd_services.rpc.status import Phase, Wait, status_fields

_GAUGES = {
    "step": "Optimiser steps taken.",
    "steps": "Optimiser steps in the whole run.",
    "loss": "The mean loss of recent steps.",
    "images_per_second": "Images trained on, over all ranks.",
    "seconds_left": "The time to the last step, at the present rate.",
    "gamma": "The share of the cache that a round asks for.",
    "effective_gamma": "The share of the cache that recent rounds received.",
    "adaptive": "1 if KID steers gamma.",
    "kid": "KID of generated images against the clean ones.",
    "copy_rate": "The share of generated images that copy a clean one.",
    "kid_step": "The step of the weights that were last evaluated.",
    "kid_age_seconds": "The time since the last evaluation arrived.",
    "evaluation_interval_steps": "Steps between evaluations; 0 if there are none.",
    "held_out_loss": "The loss on noisy images that are never trained on.",
    "membership_auc": "How well the weights tell training images from those: 0.5 is chance.",
    "membership_error": "The standard error of that AUC.",
    "model_step": "The step of the weights in the model's folder.",
    "drift": "Fine detail in the cache: above 0 is grain, below 0 is smoothing.",
    "cache_filled": "The share of the cache that has been filled.",
    "cache_age_steps": "Steps since the weights that made a cached sample, on average.",
    "weight_staleness_steps": "The age of the newest samples' weights when they entered the cache.",
    "owed_samples": "Slots that have been asked for and not delivered.",
    "denoisers": "Denoisers connected.",
    "evaluators": "Evaluators connected.",
    "waiting_for_denoisers": "1 while training waits for the denoisers.",
    "checkpoint_step": "The step of the newest checkpoint.",
}
_COUNTERS = {
    "refreshed_samples": "Samples replaced in the cache.",
    "waiting_seconds": "Time that training has spent waiting, pauses included.",
}


class TrainerMetrics(Collector):
    """A figure that has not been measured is left out."""

    def __init__(
        self, config: Config, status: Callable[[], Status], guarantee: Guarantee | None = None
    ) -> None:
        self._config, self._status, self._guarantee = config, status, guarantee

    def collect(self) -> Iterator[Metric]:
        status = status_fields(self._status())
        status["evaluation_interval_steps"] = self._config.eval.every
        status["waiting_for_denoisers"] = status["waiting_for"] == Wait.DENOISERS
        for family, names in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for name, meaning in names.items():
                if status[name] is not None:
                    yield family(f"sfbd_{name}", meaning, status[name])
        phases = GaugeMetricFamily("sfbd_phase", "1 for the present phase.", labels=["phase"])
        for phase in Phase:
            phases.add_metric([phase.value], phase == status["phase"])
        yield phases
        faults = CounterMetricFamily(
            "sfbd_errors", "Faults that the run outlived.", labels=["kind"]
        )
        for kind, count in status["errors"].items():
            faults.add_metric([kind], count)
        yield faults
        if guarantee := self._guarantee:
            for name, value in (("epsilon", guarantee.epsilon), ("delta", guarantee.delta)):
                gauge = GaugeMetricFamily(f"sfbd_{name}", guarantee.meaning, labels=["unit"])
                gauge.add_metric([guarantee.unit], value)
                yield gauge
