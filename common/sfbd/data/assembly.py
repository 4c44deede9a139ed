"""Turns opened sources into a dataset: each image once, in random order, with no names."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from itertools import compress

import numpy as np

from sfbd.data.dataset import Noise, Origin
from sfbd.data.noise import Randomness
from sfbd.data.selection import Plan, check_readable, check_redundancy, without_repeats
from sfbd.data.shares import held_out, kept_clean, people_by_class
from sfbd.data.summary import Summary
from sfbd.data.writer import Part, spool_beside, write_dataset, write_test_set
from sfbd.errors import SfbdError
from sfbd.limits import FEWEST_OF_A_CLASS
from sfbd.output.staging import new_output
from sfbd.pixels import to_bytes
from sfbd.sources.intake import Intake, identity
from sfbd.sources.labels import UNLABELLED, choose_classes, encode, read_people, settle_labels
from sfbd.sources.source import Source


def digest(pixels: np.ndarray) -> bytes:
    """Equal for images that are the same at 8 bits."""
    return identity(to_bytes(pixels))


def assemble(
    plan: Plan,
    private: Source,
    clean: Source | None,
    *,
    transform: Callable[[np.ndarray], np.ndarray],
    randomness: Randomness,
    estimated_sigma: float | None = None,
) -> Summary:
    """Write `transform` of the private images, beside the clean ones or some of its own.

    Images that come with an `estimated_sigma` are recorded as imported.
    """
    refusals: list[str] = []

    def refuse(cause: str) -> None:
        if not plan.dry_run:
            raise SfbdError(cause)
        refusals.append(cause)

    def check_sources() -> None:
        for source in filter(None, (private, clean)) if not plan.allow_unreadable else ():
            check_readable(source, refuse)

    shape, seed = private.shape, randomness.insecure_seed
    noise: Noise = "secure" if seed is None else "seeded"
    if not plan.dry_run:  # Most damage shows in the headers, before the long read.
        check_sources()
    labelling, clean_names = settle_labels(private, clean, plan.labels_asked, refuse)
    persons = read_people(private)
    origin = Origin(
        noise=noise if estimated_sigma is None else "imported",
        insecure_seed=seed,
        scales=(clean.scales if clean else {}) | private.scales,
        crop=private.crop,
        fit=private.fit,
        masks=private.masks,
        knows_people=persons.known,
        kept_clean=plan.keep_clean > 0,
        reading=plan.reading,
    )

    with ExitStack() as stack:
        spools = [] if plan.dry_run else [spool_beside(plan.out, shape) for _ in range(2)]
        spool_of = dict(zip(("noisy", "clean"), map(stack.enter_context, spools), strict=False))

        def store(part: str, change: Callable[[np.ndarray], np.ndarray]) -> Callable[..., None]:
            return lambda batch: spool_of[part].append(change(batch)) if spool_of else None

        hidden, shown = Intake(), Intake()
        if clean:
            shown.fill(clean, store("clean", np.asarray))
        hidden.fill(
            private, store("noisy", transform), exclude=shown.digests, enlarge=plan.allow_repeats
        )
        check_sources()
        if not plan.allow_repeats:
            check_redundancy(private, hidden, refuse)
        if not hidden:
            raise SfbdError(refusals[-1]) if refusals else _nothing_left(private)

        keep, slices, copies = without_repeats(hidden, shown, plan, refuse)
        rows = randomness.permutation(len(hidden))
        rows = rows[keep[rows]]
        names = [labelling.names[position] for position in hidden.positions]
        classes = choose_classes([names[row] for row in rows.tolist()])
        labels = encode(names, classes)
        people = np.zeros(len(hidden), np.int64)
        people[rows] = np.arange(len(rows))
        if persons.origin:
            people = _renumbered(persons.numbers[hidden.positions], randomness)
        test = rows[:0]
        if plan.hold_out:
            held = held_out(labels[rows], people[rows].tolist(), plan.hold_out)
            test, rows = np.sort(rows[held]), rows[~held]
        if len(np.unique(people[rows])) <= plan.keep_clean:
            raise _nothing_left(private)
        kept = np.sort(rows[kept_clean(labels[rows], people[rows], plan.keep_clean)])
        theirs = np.isin(people[rows], people[kept])
        rows = rows[~theirs]
        public = [clean_names[position] for position in shown.positions]
        clean_labels = labels[kept] if plan.keep_clean else encode(public, classes)
        sizes = people_by_class(labels[rows], people[rows], len(classes))
        sizes += np.bincount(clean_labels + 1, minlength=len(classes) + 1)[1:]

        parts = {"noisy": labels[rows], "clean": clean_labels, "test": labels[test]}
        summary = Summary(
            path=plan.out,
            sigma=plan.sigma,
            shape=shape,
            classes=classes,
            class_origin=labelling.origin,
            counts={
                part: Counter(None if at == UNLABELLED else classes[at] for at in found.tolist())
                for part, found in parts.items()
            },
            origin=origin,
            people_origin=persons.origin,
            people={"noisy": len(np.unique(people[rows])), "test": len(np.unique(people[test]))},
            small_classes=tuple(compress(classes, sizes < FEWEST_OF_A_CLASS)),
            of_kept_people=int(theirs.sum()) - len(kept),
            test_path=plan.test_out,
            duplicates=hidden.duplicates + shown.duplicates,
            near_copies=copies,
            slices=slices,
            every=plan.every,
            small=tuple(hidden.small),
            grey=0 if plan.allow_repeats else hidden.grey,
            also_clean=tuple(hidden.excluded),
            estimated_sigma=estimated_sigma,
            dry_run=plan.dry_run,
            refusals=tuple(refusals),
        )
        if plan.dry_run:
            return _with_losses(summary, private, clean)

        # Both sets are read again, so that no other original is ever written to disk.
        if plan.keep_clean:
            only = {hidden.positions[row] for row in kept}
            shown.fill(private, store("clean", np.asarray), only=only)
            if len(shown) != plan.keep_clean:
                raise SfbdError(f"{private.name} changed while it was being read")
        if plan.test_out:  # It appears only if the dataset does.
            staged = stack.enter_context(new_output(plan.test_out, private=True))
            only = {hidden.positions[row] for row in test}
            columns = {"labels": labels[test], "classes": np.array(classes)} if classes else {}
            if persons.known:
                columns["people"] = _renumbered(people[test], randomness)
            write_test_set(staged, private, only, columns)
        if private.progress:
            private.progress(f"Writing {plan.out}", 0, None)
        order = randomness.permutation(len(shown))
        numbers = _renumbered(people[rows], randomness) if persons.origin else None
        noisy_part = Part(spool_of["noisy"], rows, labels[rows], numbers)
        clean_part = Part(spool_of["clean"], order, clean_labels[order])
        write_dataset(plan.out, plan.sigma, noisy_part, clean_part, classes, origin)
    return _with_losses(summary, private, clean)


def _renumbered(people: np.ndarray, randomness: Randomness) -> np.ndarray:
    """From 0 up, in an order that tells nothing of the old numbers."""
    distinct, index = np.unique(people, return_inverse=True)
    return randomness.permutation(len(distinct))[index]


def _with_losses(summary: Summary, private: Source, clean: Source | None) -> Summary:
    skipped, passed_over = dict(private.skipped), private.passed_over
    splits = dict(private.catalogue.other_splits)
    if clean:
        skipped |= {f"{name} (clean)": cause for name, cause in clean.skipped.items()}
        splits |= {f"{name} (clean)": n for name, n in clean.catalogue.other_splits.items()}
        passed_over += clean.passed_over
    return replace(
        summary,
        skipped=skipped,
        passed_over=passed_over,
        other_splits=tuple(splits),
        unpicked=private.catalogue.left_out,
    )


def _nothing_left(private: Source) -> SfbdError:
    return SfbdError(
        f"no noisy image would be left: all the distinct images of {private.name} would be clean "
        "or set aside"
    )
