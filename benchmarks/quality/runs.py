"""Trains one row on one seed, through the product's own services, and keeps its figures."""

import json
import re
from pathlib import Path
from typing import Any

import torch

import sfbd
import sfbd_services
from benchmarks.quality import images, scores
from benchmarks.quality.rows import FRESH, Row
from sfbd.networks.pretrained import read_pretrained
from sfbd.output.pictures import grid


def figures_file(out: Path, row: Row, seed: int) -> Path:
    """Rows that train the same thing share a folder."""
    data = row.data
    sites = [f"{site.start}-{site.stop}-{site.sigma}" for site in data.sites]
    words = [data.source, str(data.clean), *sites, *["labelled"] * data.labelled]
    folder = out / "_".join(words + _words(row.settings)) / f"seed-{seed}"
    return folder / ("_".join(["figures", *_words(row.sampling)]) + ".json")


def _words(settings: dict[str, Any]) -> list[str]:
    return [re.sub(r"[^\w.=-]", "-", f"{key}={settings[key]}") for key in sorted(settings)]


def measure(out: Path, rows: list[Row], seed: int) -> None:
    """`rows` share one trained model."""
    data, settings = rows[0].data, {"preset": "demo"} | rows[0].settings
    folder = figures_file(out, rows[0], seed).parent
    public, features = images.recall(out / f"{data.source}.npz")
    if "method" in settings or "flow.gamma" in settings:
        settings["eval.every"] = 0  # Only adaptive γ depends on the evaluations.
    if init := settings.get("init"):
        settings["preset"] = "finetune"
        if init.startswith(FRESH):
            settings["init"] = _randomised(init.removeprefix(FRESH), folder / "start", seed)
    datasets = images.write_datasets(data, public, seed, folder)
    model = sfbd.load(sfbd_services.train(datasets, folder / "run", settings=settings, seed=seed))
    held_out, clean = public[images.HELD_OUT], images.share_of(public, seed).pixels[:50]
    for row in rows:
        samples = model.sample(row.samples, **row.sampling).transpose(0, 3, 1, 2)
        figures = scores.distances(samples, held_out.pixels, features, clean)
        if data.labelled:
            figures |= scores.class_agreement(model, public[: images.HELD_OUT.start], held_out)
        file = figures_file(out, row, seed)
        grid(samples[:128], 16, 2).save(file.with_suffix(".png"))
        file.write_text(json.dumps(figures))
        print(f"{row.title}, seed {seed}: {figures}", flush=True)


def _randomised(name: str, folder: Path, seed: int) -> str:
    from diffusers import DDIMScheduler, UNet2DModel

    source, _ = read_pretrained(name, 3)
    torch.manual_seed(seed)
    UNet2DModel.from_config(source["unet"]).save_pretrained(folder)
    DDIMScheduler.from_config(source["scheduler"]).save_pretrained(folder)
    return str(folder)
