"""`sfbd release`: sample, audit those very files, score them, and write them out only on a pass."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfbd.data.dataset import Dataset, open_dataset
from sfbd.data.pool import Pool
from sfbd.errors import SfbdError
from sfbd.handover.data_card import audited, data_card, proven
from sfbd.limits import FEWEST_OF_A_CLASS, MAX_IMAGES
from sfbd.model.files import ModelFiles
from sfbd.model.record import Guarantee
from sfbd.model.trained import Model, load
from sfbd.output.contact import ContactSheet
from sfbd.output.images import Contents, write_images
from sfbd.output.staging import check_outside_models, new_output
from sfbd.privacy.audit import PathLike, audit, listed
from sfbd.privacy.report import render_report
from sfbd.privacy.sites import check_trained_on, find_datasets, pair
from sfbd.privacy.summary import Audit
from sfbd.privacy.verdict import FEWEST_SAMPLES
from sfbd.quality.evaluation import evaluate_utility
from sfbd.quality.utility import Utility
from sfbd.sources.readers.listings import SourceLike
from sfbd.sources.source import Progress

_CARD = "README.md"


@dataclass(frozen=True)
class Release:
    out: str | None
    """The folder. None unless the audit gave a pass: nothing was written then."""
    audit: Audit | None
    """None for a model with a guarantee."""
    utility: list[Utility]
    """On each control. Empty without a pass, or for a model with no classes."""
    guarantee: Guarantee | None = None


class _Withheld(Exception):
    """Leaves the block that would have published the folder."""


def release(
    model: PathLike,
    out: PathLike,
    *,
    originals: SourceLike | list[SourceLike] | None = None,
    control: SourceLike | list[SourceLike] | None = None,
    per_class: int | None = None,
    count: int | None = None,
    dataset: PathLike | list[PathLike] | None = None,
    seed: int = 0,
    device: str | None = None,
    progress: Progress | None = None,
) -> Release:
    """Write `per_class` images of each class, or `count` in all, to the new folder `out`.

    `originals`, `control` and `dataset` are those of `audit`. A model with a guarantee needs none:
    its ε would cover neither an audit's figures nor a choice that followed from them.
    """
    folder, out = Path(model).expanduser(), Path(out).expanduser()
    check_outside_models(out)
    loaded = load(folder, device)
    labels, indices = _wanted(loaded, per_class, count, seed)
    contents = Contents(indices, labels, loaded.classes, in_class_folders=bool(per_class))
    _check_outside(out, *listed(originals), *listed(control))

    def draw(staged: Path) -> tuple[Path, Path]:
        copy, images = _copy_model(folder, staged / "model"), staged / "images"
        drawn = _drawn(load(copy, device), contents, seed, progress)
        sheet = ContactSheet(loaded.classes)
        write_images(images, sheet.watching(drawn, labels) if per_class else drawn, contents)
        if per_class:
            sheet.save(staged / "sheet.png")
        return copy, images

    def seal(staged: Path, evidence: str) -> None:
        (staged / _CARD).write_text(data_card(loaded.spec, contents, seed, evidence), "utf-8")
        (staged / "SHA256SUMS").write_text(_checksums(staged), "utf-8")

    if (record := loaded.spec.privacy) and record.guarantee:
        with new_output(out, folder=True) as staged:
            draw(staged)
            seal(staged, proven(record))
        return Release(str(out), None, [], record.guarantee)

    datasets = _datasets(folder, loaded, listed(dataset), listed(originals), listed(control))
    sites = pair(datasets, listed(originals), listed(control))
    _check_outside(out, *(d.path for d in datasets))
    if len(labels) < FEWEST_SAMPLES:
        raise SfbdError(f"the audit needs {FEWEST_SAMPLES} images or more, not {len(labels)}")
    with suppress(_Withheld), new_output(out, folder=True) as staged:
        copy, images = draw(staged)
        found = audit(
            copy,
            listed(originals),
            control=control,
            dataset=[data.path for data in datasets],
            samples=images,
            device=device,
            progress=progress,
        )
        if found.verdict != "pass":
            raise _Withheld
        utility = [
            evaluate_utility(
                images,
                site.control,
                dataset=site.dataset.path if site.dataset else None,
                seed=seed,
                device=device,
                progress=progress,
            )
            for site in sites
            if site.control is not None and len(loaded.classes) > 1
        ]
        (staged / "report.html").write_text(render_report(found), "utf-8")
        seal(staged, audited(found, utility))
    return (
        Release(str(out), found, utility) if found.verdict == "pass" else Release(None, found, [])
    )


def _datasets(
    folder: Path, model: Model, given: list[PathLike], *sources: list[SourceLike]
) -> Sequence[Dataset]:
    """The model's datasets, if it holds nothing of them that a model of today would not."""
    if not model.spec.privacy:
        raise SfbdError(
            f"the model {folder} is of an older format, which holds exact counts: "
            "repeat its `sfbd train` command, which writes it anew"
        )
    if not all(sources):
        raise SfbdError("a release needs --originals and --control")
    opened = [open_dataset(Path(path).expanduser()) for path in given]
    datasets = find_datasets(folder, opened, *sources)
    if not datasets:
        raise SfbdError(f"give --dataset: the model {folder} is not in a run that finds its own")
    check_trained_on(model.spec, datasets)
    if not model.spec.privacy.by_person and set(model.classes) - set(Pool(datasets).classes):
        raise SfbdError(
            f"the model names a class of under {FEWEST_OF_A_CLASS} people, as runs of an older "
            "format did: train again in another --out"
        )
    return datasets


def _check_outside(out: Path, *sources: SourceLike) -> None:
    for source in sources:
        if not isinstance(source, np.ndarray) and out.resolve().is_relative_to(
            Path(source).expanduser().resolve()
        ):
            raise SfbdError(f"--out is to be shared, so it cannot go inside {source}")


def _wanted(
    model: Model, per_class: int | None, count: int | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The labels and the indices of the images, as `sfbd sample` has them."""
    if per_class is not None and count is None:
        labels, indices = model.per_class(per_class)
    elif count is not None and per_class is None and count <= MAX_IMAGES:
        labels, indices = model.labels(count, seed), np.arange(count)
    else:
        raise SfbdError(f"give either --per-class N, or --count N of at most {MAX_IMAGES:,}")
    return labels, indices


def _copy_model(folder: Path, copy: Path) -> Path:
    """The copy is what is sampled and audited, so a trainer may go on writing the original."""
    copy.mkdir()
    files = ModelFiles.read(folder)
    for name, content in files.by_name().items():
        (copy / name).write_bytes(content)
    if (folder / _CARD).is_file():
        card = (folder / _CARD).read_bytes()
        if hashlib.sha256(files.weights).hexdigest().encode() not in card:
            raise SfbdError(
                f"{folder / _CARD} does not describe these weights: repeat the model's "
                "`sfbd train` command, which mends it"
            )
        (copy / _CARD).write_bytes(card)
    return copy


def _drawn(
    model: Model, contents: Contents, seed: int, progress: Progress | None
) -> Iterator[np.ndarray]:
    done = 0
    for batch in model.draw(contents.labels, contents.indices, seed):
        done += len(batch)
        if progress:
            progress("Generating", done, len(contents.labels))
        yield batch


def _checksums(folder: Path) -> str:
    """As `sha256sum --check` reads them."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return "".join(
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(folder).as_posix()}\n"
        for path in files
    )
