"""Small sets that the default method and network come to know by heart."""

import numpy as np

import sfbd

DEFAULTS = {"eval.every": 0, "flow.gamma": 0.05, "train.symmetry": "none"}
"""For `train(base=...)`: the default method and network, with no evaluator to wait for.
Random images would pass for symmetric, and take eight times as long to learn."""
LIFTED = {"privacy.limit": 1}
LEAKY = {"train.steps": 150}


def noise(count, seed=0):
    """Random images have nothing in common, so a network can only learn them by heart."""
    return np.random.default_rng([count, seed]).integers(0, 256, (count, 8, 8, 1), np.uint8)


def faces(people, each, seed=0, sitting=0):
    """Pictures that are much like the person's others, and whose they are."""
    who = np.arange(people).repeat(each)
    own = noise(len(who), 1000 + 10 * seed + sitting)
    return noise(people, 100 + seed)[who] // 4 * 3 + own // 4, who


def noised(out, images, sigma=0.2, **options):
    sfbd.corrupt(images, out, sigma, insecure_seed=0, **options)
    return out


def card(run):
    return (run / "model/README.md").read_text("utf-8")
