"""`sfbd.corrupt`: the one time that private images are read and noised."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from sfbd.data.assembly import assemble
from sfbd.data.noise import Randomness, add_noise, check_sigma
from sfbd.data.summary import Plan, Summary
from sfbd.data.writer import check_vacant, within_means
from sfbd.errors import SfbdError
from sfbd.output.staging import check_output, check_sheet
from sfbd.sources.entries import Unlisted
from sfbd.sources.fitting import Box, Fit
from sfbd.sources.labels import label_options
from sfbd.sources.readers.listings import Labels, Persons, SourceLike
from sfbd.sources.scales import Range
from sfbd.sources.source import Progress, Size, open_source


def corrupt(
    source: SourceLike,
    out: str | os.PathLike[str],
    sigma: float,
    *,
    size: Size | None = None,
    crop: Size | None = None,
    fit: Fit | None = None,
    masks: Sequence[Box] = (),
    grey: bool = False,
    clean: SourceLike | None = None,
    clean_people: str | os.PathLike[str] | None = None,
    keep_clean: int = 0,
    hold_out: float = 0,
    group: str | Literal[False] | None = None,
    people: Persons = None,
    test_out: str | os.PathLike[str] | None = None,
    labels: Labels = None,
    clean_labels: Sequence[str | None] | None = None,
    label_table: str | os.PathLike[str] | None = None,
    label_column: str | None = None,
    label_level: int | None = None,
    where: Mapping[str, object] | None = None,
    unlisted: Unlisted | None = None,
    split: str | None = None,
    every: int | None = None,
    layout: str | None = None,
    value_range: Range | None = None,
    key: str | None = None,
    allow_repeats: bool = False,
    allow_unreadable: bool = False,
    allow_marks: bool = False,
    allow_mixed: bool = False,
    dry_run: bool = False,
    sheet: str | os.PathLike[str] | None = None,
    insecure_seed: int | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Add Gaussian noise to each distinct image of `source`, once, and write the dataset `out`.

    `sigma` is on the pixel scale [-1, 1]. Stored without noise are the images of `clean`, or those
    of the people whose ids are in the file `clean_people`, or one each of `keep_clean` random
    people. `labels` and `clean_labels` give the class name, or None, of each image of an array,
    and `people` a name or number for its person.
    `labels=True` takes folder names, `labels=False` no classes, and `group=False` no people.
    A `dry_run` writes only its `sheet`, and lists in `refusals` why a real run would stop.
    `insecure_seed` makes the noise repeatable and so removable: it is for benchmarks on public
    data, and is recorded in the dataset. The other keywords are the command's options.
    """
    out = Path(out).expanduser()
    options = label_options(labels, label_table, label_column, label_level, group, where, unlisted)
    if test_out is None and hold_out:
        test_out = f"{out if out.name else out.resolve()}-test.npz"
    plan = Plan(
        out,
        float(sigma),
        clean_people=None if clean_people is None else Path(clean_people).expanduser(),
        keep_clean=keep_clean,
        hold_out=hold_out,
        test_out=None if test_out is None else Path(test_out).expanduser(),
        every=every,
        allow_repeats=allow_repeats,
        allow_unreadable=allow_unreadable,
        allow_marks=allow_marks,
        allow_mixed=allow_mixed,
        dry_run=dry_run,
        sheet=None if sheet is None else Path(sheet).expanduser(),
    )
    _check(plan, has_clean=clean is not None)
    if plan.sheet:
        check_sheet(plan.sheet, "--sheet", source, clean, out)
    randomness = Randomness(insecure_seed)

    read = partial(
        open_source,
        size=size,
        crop=crop,
        fit=fit,
        masks=masks,
        layout=layout,
        value_range=value_range,
        key=key,
        progress=progress,
    )
    with within_means(out):
        private = read(
            source,
            labels=labels,
            people=people,
            labelling=options,
            split=split,
            channels=1 if grey else None,
        )
        public = None
        if clean is not None:
            public = read(
                clean, channels=private.shape[0], labels=clean_labels, labelling=options.lent()
            )
            private.check_size(public.first, public.shape[1:])
            private.share_depth(public)
        noised = partial(
            add_noise, sigma=plan.sigma, randomness=randomness, grey_once=not allow_repeats
        )
        return assemble(plan, private, public, transform=noised, randomness=randomness)


def _check(plan: Plan, has_clean: bool) -> None:
    check_sigma(plan.sigma)
    if plan.keep_clean < 0:
        raise SfbdError(f"--keep-clean must be 0 or more, not {plan.keep_clean}")
    if plan.keep_clean and has_clean:
        raise SfbdError("give --clean or --keep-clean, not both")
    if plan.clean_people and (has_clean or plan.keep_clean):
        raise SfbdError("--clean-people does not go with --clean or --keep-clean")
    if plan.every is not None and plan.every < 1:
        raise SfbdError(f"--every must be 1 or more, not {plan.every}")
    if not 0 <= plan.hold_out < 1:
        raise SfbdError(f"--hold-out is a share below 1, such as 0.1, not {plan.hold_out:g}")
    if not plan.hold_out and plan.test_out:
        raise SfbdError("--test-out goes with --hold-out")
    if plan.sheet and not plan.dry_run:
        raise SfbdError("--sheet goes with --dry-run")
    check_vacant(plan.out)
    if plan.test_out:
        if plan.test_out.suffix.lower() != ".npz":
            raise SfbdError(f"--test-out must be an .npz file, not {plan.test_out}")
        if plan.test_out.resolve().is_relative_to(plan.out.resolve()):
            raise SfbdError("the test set holds originals: give a --test-out outside the dataset")
        check_output(plan.test_out, private=True)
