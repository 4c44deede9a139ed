"""The paper's experiment in small: the default against `ambient`, for the same time.

Each stage can be a command of its own. The samples are left to be scored elsewhere.
"""

import argparse
import shutil
import sys
import tomllib
from collections.abc import Iterator

import numpy as np

import sfbd
import sfbd_services
from benchmarks.speed.runs import SIGMA, events
from benchmarks.speed.timing import Row
from sfbd.data.dataset import open_dataset
from sfbd.output.pictures import save_sheet

_CLEAN_IMAGES = 50
_METHODS = {"default": None, "ambient": "ambient"}


class Flow:
    STAGES = ("flow-data", "flow-default", "flow-ambient", "flow-samples")

    def __init__(self, asked: argparse.Namespace) -> None:
        self._asked, self._out = asked, asked.out / "flow"
        self._dataset = self._out / "dataset"

    def run(self, stage: str) -> Iterator[Row]:
        name = stage.removeprefix("flow-")
        if name in _METHODS:
            return self._train(name)
        return self._corrupt() if name == "data" else self._sample()

    def _corrupt(self) -> Iterator[Row]:
        shutil.rmtree(self._out, ignore_errors=True)
        options = {"size": self._asked.size, "keep_clean": _CLEAN_IMAGES, "labels": True}
        sfbd.corrupt(self._asked.source, self._dataset, SIGMA, **options)
        dataset = open_dataset(self._dataset)
        yield Row("Noisy images", f"{len(dataset.noisy):,}")
        yield Row("Clean images", len(dataset.clean))

    def _train(self, name: str) -> Iterator[Row]:
        asked, run = self._asked, self._out / f"run-{name}"
        if not self._dataset.exists():
            sys.exit("run the stage `flow-data` first")
        shutil.rmtree(run, ignore_errors=True)
        # Inception would need a download.
        settings = {"eval.extractor": "random", "train.precision": asked.precision}
        if asked.small:  # Too few images for a membership test.
            settings |= {"privacy.limit": 1, "eval.every": 0}
        length = {"steps": 4} if asked.small else {"time": 60 * asked.minutes}
        sfbd_services.train(
            self._dataset,
            run,
            preset=asked.preset,
            method=_METHODS[name],
            settings=settings,
            device=asked.device,
            **length,
        )
        config = tomllib.loads((run / "config.toml").read_text())
        # Given too little time, the default is `ambient` too, and nothing is compared.
        yield Row(
            "Method", config["method"], (config["method"] == "ambient") == (name == "ambient")
        )
        yield Row("Steps", events(run, "status")[-1]["step"])

    def _sample(self) -> Iterator[Row]:
        asked, shown = self._asked, {}
        for name in _METHODS:
            if not (model := self._out / f"run-{name}/model").exists():
                sys.exit(f"run the stage `flow-{name}` first")
            images = sfbd.load(model, asked.device, asked.precision).sample(asked.count)
            np.save(file := self._out / f"{name}.npy", images)
            shown[name] = images[:16].transpose(0, 3, 1, 2)
            yield Row(f"{len(images):,} samples of {name}", file)
        save_sheet(sheet := self._out / "sheet.png", shown)
        yield Row("Sheet", sheet)
