"""What runs and models of formats 1 and 2 stored, in today's terms, with the same meaning."""

from typing import Any

from sfbd.config.settings import Settings

_FORMAT_1: Settings = {
    "denoise.tilt": 0.0,
    "sample.tilt": 0.0,
    "train.weight_decay": 0.0,
    "flow.ambient": False,
    # It trained on every image, so its membership cannot be measured.
    "privacy.hold_out": 0,
}
_RENAMED = {"privacy.hold_out": "privacy.unseen"}
_REMOVED = (
    *("flow.detail_weight", "flow.handover", "flow.mark_cached", "privacy.private_share"),
    *("train.jitter_zoom", "train.jitter_contrast"),
)
_FOLLOW_THE_LENGTH = (
    "flow.gamma_initial",
    "flow.gamma_ceiling",
    "eval.every",
    "train.warmup_steps",
)


def migrated(job: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's `settings`, `request`, `start` and `by_person`, whatever its format."""
    if "by_person" in job:
        return job
    if "request" in job:
        settings, request = job["settings"], job["request"]
    else:
        settings = _from_format_1(job["settings"])
        request = {"asked": _asked_in_format_1(settings)}
    if settings["network.kind"] != "spectral":  # It was never told of the jitter.
        settings = settings | {"train.jitter": 0.0}
    return job | {
        "settings": _from_format_2(settings),
        "request": {part: _from_format_2(stored) for part, stored in request.items()},
        "start": (),
        "by_person": False,  # It goes on with the split and the classes that it had.
    }


def migrated_model(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a model's config.json, less its format."""
    spec = {key: value for key, value in fields.items() if key != "format"}
    if fields["format"] == 1:  # Its Heun averaged the predictions.
        spec |= {key: spec[key] | {"tilt": 0.0} for key in ("denoise", "sample")}
    if spec["network"]["kind"] == "compact":
        spec["network"] = spec["network"] | {"kind": "plain"}
    return spec


def _from_format_2(stored: Settings) -> Settings:
    if stored.get("network.kind") == "compact":
        stored = stored | {"network.kind": "plain"}
    return {_RENAMED.get(key, key): value for key, value in stored.items() if key not in _REMOVED}


def _from_format_1(stored: Settings) -> Settings:
    settings = _FORMAT_1 | stored
    settings["flow.gamma_initial"] = min(stored["flow.gamma_initial"], stored["flow.gamma_ceiling"])
    if stored["method"] == "consistency":
        settings["denoise.levels"] = max(2, stored["denoise.levels"])
    return settings


def _asked_in_format_1(settings: Settings) -> Settings:
    """Format 1 did not store what was asked for, so all counts but what follows the length."""
    return {key: value for key, value in settings.items() if key not in _FOLLOW_THE_LENGTH}
