"""Trains one row on one seed, through the product's own services, and keeps its figures."""

import json
import re
from pathlib import Path

import sfbd
import sfbd_services
from benchmarks.quality import images, scores
from benchmarks.quality.rows import Row
from sfbd.output.pictures import grid


def figures_file(out: Path, row: Row, seed: int) -> Path:
    """Rows that train the same thing share it."""
    data = row.data
    sites = [f"{site.start}-{site.stop}-{site.sigma}" for site in data.sites]
    words = [re.sub(r"[^\w.=-]", "-", f"{key}={row.settings[key]}") for key in sorted(row.settings)]
    folder = out / "_".join([data.source, str(data.clean), *sites, *words])
    return folder / f"seed-{seed}" / "figures.json"


def measure(out: Path, row: Row, seed: int) -> None:
    data, settings, file = row.data, dict(row.settings), figures_file(out, row, seed)
    public = images.recall(out, data.source)
    if "method" in settings or "flow.gamma" in settings:
        settings["eval.every"] = 0  # Only adaptive γ depends on the evaluations.
    datasets = images.write_datasets(data, public, seed, file.parent)
    run = file.parent / "run"
    model = sfbd.load(sfbd_services.train(datasets, run, settings=settings, seed=seed))
    clean, _ = public.share_of(seed, data.clean)
    samples = model.sample(scores.SAMPLES).transpose(0, 3, 1, 2)
    figures = scores.distances(samples, public, clean)
    grid(samples[:128], 16, 2).save(file.with_suffix(".png"))
    file.write_text(json.dumps(figures))
    print(f"{row.title}, seed {seed}: {figures}", flush=True)
