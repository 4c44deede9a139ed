"""Plant near copies among real images, and count those that the audit finds and falsely accuses.

python benchmarks/audit.py SOURCE [--originals 50 5000] [--fresh 1000] [--planted 100]
python benchmarks/audit.py SOURCE --model MODEL [--originals 100 200] [--controls 200 1000]

With a model that never saw SOURCE, it splits SOURCE at random into originals and a control, and
counts the membership test's verdicts, all of which should be passes.

SOURCE is anything that `sfbd audit` reads, or a Fashion-MNIST file of images (*-idx3-ubyte.gz).
"""

import argparse
import gzip
import io
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFilter

import sfbd
from sfbd.measures.neighbours import Distinct
from sfbd.pixels import to_unit
from sfbd.privacy.matching import count_views, match, thumbnails, turn
from sfbd.privacy.membership import conclude
from sfbd.privacy.probing import Probes, probe, settable_inputs
from sfbd.privacy.scoring import Trial
from sfbd.privacy.verdict import judge_attacks
from sfbd.sources.source import open_source

type Change = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""From one uint8 C x H x W image to a near copy."""


def _bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def _picture(image: np.ndarray) -> Image.Image:
    return Image.fromarray(image.transpose(1, 2, 0).squeeze())


def _array(picture: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)


def noise(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _bytes(image + rng.normal(0, rng.uniform(4, 10), image.shape))


def jpeg(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    file = io.BytesIO()
    _picture(image).save(file, "JPEG", quality=int(rng.integers(60, 91)))
    return _array(Image.open(file))


def blur(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _array(_picture(image).filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 1))))


def brightness(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _bytes(image * rng.uniform(0.85, 1.15) + rng.uniform(-20, 20))


def shift(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One pixel in any of eight directions, with black coming in."""
    top, left = divmod(rng.choice([0, 1, 2, 3, 5, 6, 7, 8]), 3)
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)))
    return padded[:, top : top + image.shape[1], left : left + image.shape[2]]


def all_five(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    for change in (shift, blur, brightness, noise, jpeg):
        image = change(image, rng)
    return image


CHANGES: tuple[Change, ...] = (noise, jpeg, blur, brightness, shift, all_five)


def plant(images: np.ndarray, change: Change, rng: np.random.Generator) -> np.ndarray:
    """A near copy of each image. Every second one is mirrored too."""
    copies = np.stack([change(image, rng) for image in images])
    copies[1::2] = copies[1::2, ..., ::-1]
    return copies


def measure(
    originals: np.ndarray, fresh: np.ndarray, planted: int, duplicates: bool, seed: int = 0
) -> dict[str, float]:
    """The share of each kind of copy traced to its original, and of fresh images accused.

    The copies are in every mirroring and right-angle turn.
    With `duplicates`, each copied original is there four times: twice as it is, and as two JPEGs.
    """
    rng = np.random.default_rng(seed)
    sources = np.arange(planted * len(CHANGES)).reshape(len(CHANGES), -1) % len(originals)
    altered = [
        plant(originals[rows], change, rng) for rows, change in zip(sources, CHANGES, strict=True)
    ]
    views = torch.arange(planted) // 2 * 2 % count_views(originals.shape)
    queries = [turn(torch.from_numpy(copies), views).numpy() for copies in altered]
    owner = np.arange(len(originals))
    if duplicates:
        copied = np.unique(sources)
        resaved = [jpeg(originals[row], rng) for row in np.tile(copied, 2)]
        originals = np.concatenate([originals, originals[copied], resaved])
        owner = np.concatenate([owner, np.tile(copied, 3)])
    kept = Distinct().new_rows(originals)
    matches = match(thumbnails(np.concatenate([*queries, fresh])), thumbnails(originals[kept]))
    traced = owner[kept][matches.original[: sources.size]] == sources.ravel()
    found = (matches.is_copy[: sources.size] & traced).reshape(sources.shape).mean(axis=1)
    shares = {change.__name__: float(share) for change, share in zip(CHANGES, found, strict=True)}
    return shares | {"fresh": float(matches.is_copy[sources.size :].mean())}


def untouched(
    probes: Probes, inputs: list[str], originals: int, controls: int, draws: int, seed: int
) -> list[str]:
    """A row of the table: the strongest attack's mean AUC, and the share of each verdict."""
    rng, is_member = np.random.default_rng(seed), np.arange(originals + controls) < originals
    verdicts, aucs = Counter(), []
    for _ in range(draws):
        rows = rng.permutation(len(probes.labels))[: len(is_member)]
        drawn = Probes(*(column[rows] for column in probes))
        trial = Trial(drawn, is_member, rows, drawn.labels, inputs)
        membership = conclude(trial, "guessed", census=True)
        verdicts[judge_attacks(membership)[0]] += 1
        aucs.append(membership.auc)
    shares = (f"{verdicts[verdict] / draws:.0%}" for verdict in ("pass", "no verdict", "leak"))
    return [f"{originals:,}", f"{controls:,}", f"{np.mean(aucs):.3f}", *shares]


def print_untouched(images: np.ndarray, options: argparse.Namespace) -> None:
    model = sfbd.load(options.model)
    if images.shape[1:] != model.shape:
        raise SystemExit(f"the images are {images.shape[1:]}, and the model's {model.shape}")
    inputs, labels = settable_inputs(model), None if model.classes else np.full(len(images), -1)
    probes = probe(model, [to_unit(images)], labels, inputs)
    print("| Originals | Control | Mean AUC | Pass | No verdict | Leak |\n|" + "---:|" * 6)
    for originals in options.originals:
        for controls in options.controls:
            cells = untouched(
                probes, list(inputs), originals, controls, options.draws, options.seed
            )
            print("|", " | ".join(cells), "|", flush=True)


def read(source: str) -> np.ndarray:
    if source.endswith("-idx3-ubyte.gz"):
        data = gzip.decompress(Path(source).read_bytes())
        return np.frombuffer(data, np.uint8, offset=16).reshape(-1, 1, 28, 28)
    return np.concatenate(list(open_source(source).batches(1024)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the audit on planted copies.")
    parser.add_argument("source")
    parser.add_argument("--originals", type=int, nargs="+", default=[50, 5000])
    parser.add_argument("--fresh", type=int, default=1000)
    parser.add_argument("--planted", type=int, default=100, help="copies of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", help="count verdicts on images that this model never saw")
    parser.add_argument("--controls", type=int, nargs="+", default=[200, 1000])
    parser.add_argument("--draws", type=int, default=100)
    options = parser.parse_args()

    images = read(options.source)
    others = max(options.controls) if options.model else options.fresh
    if max(options.originals) + others > len(images):
        parser.error(f"{options.source} has only {len(images):,} images")
    # From the end: the thresholds were chosen on the start of CIFAR-10 in the order of seed 0.
    images = images[np.random.default_rng(options.seed).permutation(len(images))[::-1]]
    if options.model:
        print_untouched(images[: 2 * (max(options.originals) + others)], options)
        return
    fresh, pool = images[: options.fresh], images[options.fresh :]
    titles = ["Originals", "Duplicates", *(change.__name__ for change in CHANGES), "Fresh accused"]
    print("|", " | ".join(titles), "|\n|" + "---:|" * len(titles))
    for count in options.originals:
        for duplicates in (False, True):
            shares = measure(pool[:count], fresh, options.planted, duplicates, options.seed)
            cells = [f"{count:,}", "yes" if duplicates else "no"]
            print("|", " | ".join(cells + [f"{x:.1%}" for x in shares.values()]), "|", flush=True)


if __name__ == "__main__":
    main()
