"""Settings that format 1 stored, in today's terms. They go on meaning what they meant."""

from sfbd.config.settings import Settings

_FORMAT_1: Settings = {
    "denoise.tilt": 0.0,
    "sample.tilt": 0.0,
    "train.weight_decay": 0.0,
    "flow.ambient": False,
    # It trained on every image, so its membership cannot be measured.
    "privacy.hold_out": 0,
}
_FOLLOW_THE_LENGTH = (
    "flow.gamma_initial",
    "flow.gamma_ceiling",
    "eval.every",
    "train.warmup_steps",
)


def from_format_1(stored: Settings) -> Settings:
    settings = _FORMAT_1 | stored
    settings["flow.gamma_initial"] = min(stored["flow.gamma_initial"], stored["flow.gamma_ceiling"])
    if stored["method"] == "consistency":
        settings["denoise.levels"] = max(2, stored["denoise.levels"])
    return settings


def asked_in_format_1(settings: Settings) -> Settings:
    """Format 1 did not store what was asked for, so all counts but what follows the length."""
    return {key: value for key, value in settings.items() if key not in _FOLLOW_THE_LENGTH}
