"""Turns opened sources into a dataset: each image once, in random order, with no names."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from itertools import compress

import numpy as np

from sfbd.data.dataset import Noise, Origin, Reading
from sfbd.data.inspection import Inspection, writing_in
from sfbd.data.look import save_look
from sfbd.data.noise import Randomness
from sfbd.data.selection import (
    Plan,
    check_readable,
    check_redundancy,
    in_two_classes,
    without_repeats,
)
from sfbd.data.shares import divide, people_by_class, renumbered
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

    if not plan.dry_run:  # Most damage shows in the headers, before the long read.
        check_sources()
    labelling, clean_names = settle_labels(private, clean, refuse)
    persons, shape = read_people(private), private.shape

    with ExitStack() as stack:
        spools = [] if plan.dry_run else [spool_beside(plan.out, shape) for _ in range(2)]
        spool_of = dict(zip(("noisy", "clean"), map(stack.enter_context, spools), strict=False))

        def store(part: str, change: Callable[[np.ndarray], np.ndarray]) -> Callable[..., None]:
            return lambda batch: spool_of[part].append(change(batch)) if spool_of else None

        hidden, shown, seen = Intake(), Intake(), Inspection(private, labelling.names, plan)
        if clean:
            public_seen = Inspection(clean, clean_names, plan)
            shown.fill(clean, store("clean", np.asarray), watch=public_seen.add)
            if not plan.allow_marks and (writing := writing_in(clean, public_seen.marks())):
                refuse(writing)
        hidden.fill(
            private,
            store("noisy", transform),
            watch=seen.add,
            exclude=shown.digests,
            enlarge=plan.allow_repeats,
        )
        check_sources()
        if not plan.allow_repeats:
            check_redundancy(private, hidden, refuse)
        if not hidden:
            raise SfbdError(refusals[-1]) if refusals else _nothing_left(private)
        for doubt in seen.doubts():
            refuse(doubt)
        keep, slices, copies = without_repeats(hidden, shown, plan, refuse)
        marks = seen.marks()
        if not plan.allow_marks and (writing := writing_in(private, marks)):
            refuse(writing)

        disputed = in_two_classes(private, hidden, copies, labelling.names, plan, refuse)
        names = [labelling.names[position] for position in hidden.positions]
        names = [None if row in disputed else name for row, name in enumerate(names)]
        rows = randomness.permutation(len(hidden))
        rows = rows[keep[rows]]
        classes = choose_classes([names[row] for row in rows.tolist()])
        labels, people = encode(names, classes), np.zeros(len(hidden), np.int64)
        people[rows] = np.arange(len(rows))
        if persons.origin:
            people = renumbered(persons.numbers[hidden.positions], randomness)
        noisy, kept, test = divide(rows, labels, people, plan.hold_out, plan.keep_clean)
        if not len(noisy):
            raise _nothing_left(private)
        public = [clean_names[position] for position in shown.positions]
        clean_labels = labels[kept] if plan.keep_clean else encode(public, classes)
        sizes = people_by_class(labels[noisy], people[noisy], len(classes))
        sizes += np.bincount(clean_labels + 1, minlength=len(classes) + 1)[1:]

        noise: Noise = "secure" if randomness.insecure_seed is None else "seeded"
        origin = Origin(
            noise=noise if estimated_sigma is None else "imported",
            insecure_seed=randomness.insecure_seed,
            scales=(clean.scales if clean else {}) | private.scales,
            crop=private.crop,
            fit=private.fit,
            masks=private.masks,
            knows_people=persons.known,
            kept_clean=plan.keep_clean > 0,
            reading=Reading.of(private),
        )
        sources = {"": private} | ({" (clean)": clean} if clean else {})
        parts = {"noisy": labels[noisy], "clean": clean_labels, "test": labels[test]}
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
            people={"noisy": len(np.unique(people[noisy])), "test": len(np.unique(people[test]))},
            small_classes=tuple(compress(classes, sizes < FEWEST_OF_A_CLASS)),
            of_kept_people=len(rows) - len(noisy) - len(kept) - len(test),
            test_path=plan.test_out,
            sheet=plan.sheet,
            duplicates=hidden.duplicates + shown.duplicates,
            near_copies=len(copies),
            disputed=tuple(disputed.values()),
            slices=slices,
            every=plan.every,
            small=tuple(hidden.small),
            grey=0 if plan.allow_repeats else hidden.grey,
            lost=(float(seen.lost.mean()), float(seen.lost.max())),
            marks=tuple(marks),
            also_clean=tuple(hidden.excluded),
            estimated_sigma=estimated_sigma,
            dry_run=plan.dry_run,
            refusals=tuple(refusals),
            skipped={n + of: why for of, s in sources.items() for n, why in s.skipped.items()},
            passed_over=sum((source.passed_over for source in sources.values()), Counter()),
            other_splits=tuple(
                n + of for of, s in sources.items() for n in s.catalogue.other_splits
            ),
            unpicked=private.catalogue.left_out,
        )
        positions = np.array(hidden.positions)
        if plan.sheet:
            own = [names[row] if classes else None for row in rows.tolist()]
            save_look(plan.sheet, private, positions[rows].tolist(), own, marks)
        if plan.dry_run:
            return summary

        # Both sets are read again, so that no other original is ever written to disk.
        if plan.keep_clean:
            shown.fill(private, store("clean", np.asarray), only=set(positions[kept].tolist()))
            if len(shown) != plan.keep_clean:
                raise SfbdError(f"{private.name} changed while it was being read")
        if plan.test_out:  # It appears only if the dataset does.
            staged = stack.enter_context(new_output(plan.test_out, private=True))
            columns = {"labels": labels[test], "classes": np.array(classes)} if classes else {}
            if persons.origin:
                columns["people"] = renumbered(people[test], randomness)
            write_test_set(staged, private, set(positions[test].tolist()), columns)
        if private.progress:
            private.progress(f"Writing {plan.out}", 0, None)
        order = randomness.permutation(len(shown))
        numbers = renumbered(people[noisy], randomness) if persons.origin else None
        noisy_part = Part(spool_of["noisy"], noisy, labels[noisy], numbers)
        clean_part = Part(spool_of["clean"], order, clean_labels[order])
        write_dataset(plan.out, plan.sigma, noisy_part, clean_part, classes, origin)
    return summary


def _nothing_left(private: Source) -> SfbdError:
    return SfbdError(
        f"no noisy image would be left: all the distinct images of {private.name} would be clean "
        "or set aside"
    )
