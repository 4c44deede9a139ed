"""One step of the real learner, on the same noise however its batch is cut up.

As a program, for torchrun: `python -m harness.one_step DATASET FOLDER` leaves FOLDER/RANK.npz.
"""

import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch._dynamo.testing import CompileCounter

from harness.tiny import TINY
from sfbd.model.files import ModelSpec
from sfbd.training.batch import read_batch
from sfbd.training.batch_plan import Planner
from sfbd.training.learner import Learner
from sfbd.training.resolve import Machine, resolve
from sfbd_services.trainer.ranks import Ranks, join_ranks
from sfbd_services.trainer.run.job import open_pool

_PLAIN = {"train.optimizer": "adam", "train.jitter": 0, "train.symmetry": "none"}


def gradient(dataset: Path, ranks: Ranks, settings: dict[str, Any]) -> np.ndarray:
    """Of 7 images, which two ranks share unequally. Adam's first mean is a tenth of it."""
    pool = open_pool([dataset])
    asked = TINY | _PLAIN | {"train.batch_size": 7} | settings
    config = resolve(asked, pool, Machine(gpu=False), {})
    learner = Learner(config, ModelSpec.of(config, pool), ranks)
    learner.start()
    batch = read_batch(Planner(config, pool).plan(0).share(ranks.rank, ranks.size), pool, None)
    with patch("torch.randn_like", lambda images: (1000 * images).sin()):
        learner.step(0, batch)
    state = learner.state_dict()
    return 10 * np.concatenate([state[key].ravel() for key in state if key.startswith("mean/")])


if __name__ == "__main__":
    counter = CompileCounter()
    with join_ranks("cpu") as joined, torch.compiler.set_stance(force_backend=counter):
        result = gradient(Path(sys.argv[1]), joined, {"train.compile": "on"})
    np.savez(Path(sys.argv[2], str(joined.rank)), gradient=result, graphs=counter.frame_count)
