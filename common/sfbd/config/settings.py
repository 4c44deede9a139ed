"""Settings as people give them: presets, TOML files and KEY=VALUE pairs."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sfbd.config.schema import Config
from sfbd.errors import SfbdError

type Settings = dict[str, Any]
"""Values by dotted key, such as `train.steps`."""

_PRESETS = files("sfbd.config") / "presets"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SHORTCUTS = {
    "gamma": "flow.gamma",
    "steps": "train.steps",
    "time": "train.seconds",
    "pretrain_steps": "train.pretrain_steps",
    "batch_size": "train.batch_size",
    "epsilon": "privacy.epsilon",
    "delta": "privacy.delta",
}


def flatten(tree: Mapping[str, Any]) -> Settings:
    """Sections as dotted keys."""
    flat: Settings = {}
    for name, value in tree.items():
        if isinstance(value, Mapping) and name in Config.model_fields:
            flat |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            flat[name] = value
    return flat


def settings_of(config: Config) -> Settings:
    return flatten(config.model_dump(mode="json"))


def read_preset(name: str) -> Settings:
    names = sorted(entry.name.removesuffix(".toml") for entry in _PRESETS.iterdir())
    if name not in names:
        raise SfbdError(f"no preset {name!r}: choose from {', '.join(names)}")
    own = flatten(tomllib.loads((_PRESETS / f"{name}.toml").read_text("utf-8")))
    # As in a user's file, `preset` names the one that it builds on.
    return (read_preset(own["preset"]) if "preset" in own else {}) | own | {"preset": name}


def read_file(path: Path) -> Settings:
    try:
        return flatten(tomllib.loads(path.read_text("utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SfbdError(f"{path} is not TOML in UTF-8: {error}") from None


def read_pair(pair: str) -> Settings:
    """One KEY=VALUE. The value is TOML, or else plain text."""
    key, equals, text = (part.strip() for part in pair.partition("="))
    if not equals:
        raise SfbdError(f"--set takes KEY=VALUE, such as train.steps=1000, not {pair!r}")
    try:
        return {key: tomllib.loads(f"value = {text}")["value"]}
    except tomllib.TOMLDecodeError:
        return {key: text}


def parse_duration(time: str | float) -> float:
    """Seconds, from a number of them or from text such as 15m, 1.5h or 1h30m."""
    if not isinstance(time, str):
        return time
    part = r"(\d+(?:\.\d+)?) ?(s|m|h|d)(?:ec|in|r|ins|ours?)? ?"
    if not re.fullmatch(f"(?:{part})+", text := time.strip().lower()):
        raise SfbdError(f"--time needs a number and a unit, such as 90s, 15m or 2h, not {time!r}")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))


def gather(file: Path | None, settings: Mapping[str, Any], **shortcuts: Any) -> Settings:
    """All that was asked for: options such as `steps` beat `settings`, which beat the file."""
    if shortcuts.get("time") is not None:
        if shortcuts.get("steps") is not None:
            raise SfbdError("give --steps or --time, not both")
        shortcuts["time"] = parse_duration(shortcuts["time"])
    named = {_SHORTCUTS.get(k, k): value for k, value in shortcuts.items() if value is not None}
    given = (read_file(file) if file else {}) | flatten(settings)
    if "train.seconds" in named:
        given.pop("train.steps", None)
    return given | named


def validate(settings: Settings, *, whole: bool = True) -> Config:
    """The configuration, or an error that names the first bad key.

    Unless it is `whole`, the rules between settings are not applied.
    """
    known = settings_of(Config(preset=""))
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        if key not in known:
            raise SfbdError(f"unknown setting {key!r}: did you mean {_nearest(key, known)}?")
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    try:
        return Config.model_validate(tree, context={"partial": not whole})
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"][:2]))
        given = f" = {settings[key]!r}" if key in settings else ""
        cause = fault["msg"].removeprefix("Value error, ")
        raise SfbdError(f"{key}{given}: {cause}" if key else cause) from None


def _nearest(key: str, known: Settings) -> str:
    # A key is often right but for its section.
    spellings = {full.rpartition(".")[2]: full for full in known} | {full: full for full in known}
    name = key.rpartition(".")[2]
    return spellings.get(name) or spellings[get_close_matches(key, spellings, 1, cutoff=0)[0]]


def toml_lines(config: Config) -> Iterator[str]:
    """The configuration as a file that `--config` reads."""
    for key, value in settings_of(config).items():
        if value is not None and not isinstance(value, dict):
            yield f"{key} = {json.dumps(value, ensure_ascii=False)}"
