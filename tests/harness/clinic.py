"""Small labelled datasets for `--epsilon`, and a tap on its noise.

As a program, for each rank: `python -m harness.clinic FOLDER ARGUMENTS` runs `sfbd ARGUMENTS`, and
leaves the noise that each rank added in FOLDER/RANK.npy.
"""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import sfbd
from harness.tiny import TINY
from sfbd.guarantee import mechanisms

COVERED = TINY | {"privacy.epsilon": 8, "privacy.stand_ins": 100}


def pictures(labels, seed):
    """Grey 8 x 8. Class 0 is bright above, and the others below."""
    coarse = np.random.default_rng(seed).integers(0, 100, (len(labels), 4, 4), np.uint8)
    coarse[labels == 0, :2] += 150
    coarse[labels != 0, 2:] += 150
    return coarse.repeat(2, 1).repeat(2, 2)


def make_clinic(out, count=200, seed=1, sigma=0.3, clean=6, **options):
    """Two classes, and two pictures of each person. Every clinic has the same clean images."""
    labels, public = np.arange(2 * count) // 2 % 2, np.arange(clean) % 2
    names = np.array(["above", "below"])
    sfbd.corrupt(
        pictures(labels, seed),
        out,
        sigma,
        labels=names[labels].tolist(),
        clean=pictures(public, 0) if clean else None,
        clean_labels=names[public].tolist() or None,
        allow_repeats=True,
        insecure_seed=seed,
        **{"people": (np.arange(2 * count) // 2).tolist()} | options,
    )
    return out


@contextmanager
def tapped(replayed=None):
    """Lists each exact sum, its noise's deviation and its answer, which may be another tap's."""
    calls, real = [], mechanisms.noised

    def noised(total, deviation):
        answer = replayed[len(calls)][2] if replayed else real(total, deviation)
        calls.append((total.double(), deviation, answer))
        return answer

    with patch.object(mechanisms, "noised", noised):
        yield calls


def standardised(calls):
    noises = [((answer - total) / deviation).flatten() for total, deviation, answer in calls]
    return torch.cat([torch.empty(0), *noises]).numpy()


if __name__ == "__main__":
    from sfbd_services.cli import main

    folder = Path(sys.argv.pop(1))
    with tapped() as calls:
        try:
            main()
        finally:
            np.save(folder / os.environ["RANK"], standardised(calls))
