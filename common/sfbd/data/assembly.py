"""Turns opened sources into a dataset: each image once, in random order, with no names."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from itertools import compress

import numpy as np

from sfbd.data.consent import consented
from sfbd.data.dataset import Noise, Origin, Reading
from sfbd.data.inspection import check_looks, check_writing
from sfbd.data.look import save_look
from sfbd.data.marks import Mark, MarkSearch
from sfbd.data.noise import Randomness
from sfbd.data.people import people_by_class
from sfbd.data.selection import check_readable, check_redundancy, undisputed_names, without_repeats
from sfbd.data.shares import divide
from sfbd.data.summary import Plan, Summary
from sfbd.data.writer import Part, spool_beside, write_dataset, write_test_set
from sfbd.errors import SfbdError
from sfbd.limits import FEWEST_OF_A_CLASS
from sfbd.output.staging import new_output
from sfbd.sources.intake import Intake
from sfbd.sources.labels import Names, choose_classes, encode, read_people, settle_labels
from sfbd.sources.source import Source
from sfbd.text import some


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
    summary = Summary(plan, private.shape, estimated_sigma)
    if not plan.dry_run:  # Most damage shows in the headers, before the long read.
        check_readable(summary, private, clean)
    labelling, clean_names = settle_labels(private, clean, summary.refuse)
    persons, shape = read_people(private), private.shape
    agreed = rest = None
    if plan.clean_people:  # They are read apart, so that no private image has a say in them.
        agreed = consented(summary, private, persons, plan.clean_people)
        rest, clean_names = set(range(private.count)) - agreed, labelling.names

    with ExitStack() as stack:
        spools = [] if plan.dry_run else [spool_beside(plan.out, shape) for _ in range(2)]
        spool_of = dict(zip(("noisy", "clean"), map(stack.enter_context, spools), strict=False))

        def store(part: str, change: Callable[[np.ndarray], np.ndarray]) -> Callable[..., None]:
            return lambda batch: spool_of[part].append(change(batch)) if spool_of else None

        def read(
            intake: Intake, source: Source, names: Names, store: Callable, only: set[int] | None
        ) -> list[Mark]:
            search = MarkSearch(shape[1:], names)
            intake.fill(source, store, None if plan.allow_marks else search.add, only)
            return search.marks()

        shown = Intake()
        if open_to_all := private if agreed else clean:
            marks = read(shown, open_to_all, clean_names, store("clean", np.asarray), agreed)
            check_writing(summary, open_to_all, marks)
        hidden = Intake(exclude=shown.digests, enlarge=plan.allow_repeats)
        summary.marks = read(hidden, private, labelling.names, store("noisy", transform), rest)
        check_readable(summary, private, clean)
        if not plan.allow_repeats:
            check_redundancy(summary, private, hidden)
        if not hidden:
            raise SfbdError(summary.refusals[-1]) if summary.refusals else _nothing_left(private)
        check_looks(summary, private, hidden)
        keep, copies = without_repeats(summary, hidden, shown)
        check_writing(summary, private, summary.marks)

        names = undisputed_names(summary, private, hidden, copies, labelling.names)
        rows = randomness.permutation(len(hidden))
        rows = rows[keep[rows]]
        classes = choose_classes([names[row] for row in rows.tolist()])
        labels, people = encode(names, classes), np.zeros(len(hidden), np.int64)
        people[rows] = np.arange(len(rows))
        if persons.origin:
            people = randomness.renumbered(persons.numbers[hidden.positions])
        noisy, kept, test = divide(rows, labels, people, plan.hold_out, plan.keep_clean)
        if not len(noisy):
            raise _nothing_left(private)
        public = [clean_names[position] for position in shown.positions]
        named = set(filter(None, public))
        if len(named) > 1 and (lost := named.intersection(labelling.names) - set(classes)):
            summary.refuse(
                f"the private images that are left lack classes of the clean ones "
                f"({some(sorted(lost))}): remove those clean images, or give --no-labels"
            )
        clean_labels = labels[kept] if plan.keep_clean else encode(public, classes)
        sizes = people_by_class(labels[noisy], people[noisy], len(classes))
        sizes += np.bincount(clean_labels + 1, minlength=len(classes) + 1)[1:]

        # A lone near copy of a clean image, by someone with no other, is taken for a look-alike.
        alike = [row for row, other in copies.items() if other < 0]
        still_private = persons.origin and np.isin(people[alike], people[noisy]).any()
        overlap = bool(hidden.excluded or still_private or 2 * len(alike) > len(shown))
        noise: Noise = "secure" if randomness.insecure_seed is None else "seeded"
        summary.origin = origin = Origin(
            noise=noise if estimated_sigma is None else "imported",
            insecure_seed=randomness.insecure_seed,
            scales=(clean.scales if clean else {}) | private.scales,
            stated_range=private.value_range,
            crop=private.crop,
            fit=private.fit,
            masks=private.masks,
            knows_people=persons.known,
            kept_clean=plan.keep_clean > 0 or overlap,
            reading=Reading.of(private),
        )
        summary.classes, summary.class_origin = classes, labelling.origin
        summary.small_classes = tuple(compress(classes, sizes < FEWEST_OF_A_CLASS))
        parts = {"noisy": labels[noisy], "clean": clean_labels, "test": labels[test]}
        titles = [*classes, None]
        summary.counts = {part: Counter(titles[at] for at in own) for part, own in parts.items()}
        summary.people = {"noisy": len(set(people[noisy])), "test": len(set(people[test]))}
        summary.people_origin = persons.origin
        if classes and labelling.remark:
            summary.notes.insert(0, labelling.remark)
        further = len(rows) - len(noisy) - len(kept) - len(test)
        summary.note("Further images of the clean images' people, left out", further)
        _note_unread(summary, private, clean)
        positions = np.array(hidden.positions)
        if plan.sheet:
            own = [names[row] if classes else None for row in rows.tolist()]
            save_look(plan.sheet, private, positions[rows].tolist(), own, summary.marks)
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
                columns["people"] = randomness.renumbered(people[test])
            write_test_set(staged, private, set(positions[test].tolist()), columns)
        if private.progress:
            private.progress(f"Writing {plan.out}", 0, None)
        order = randomness.permutation(len(shown))
        numbers = randomness.renumbered(people[noisy]) if persons.origin else None
        noisy_part = Part(spool_of["noisy"], noisy, labels[noisy], numbers)
        clean_part = Part(spool_of["clean"], order, clean_labels[order])
        write_dataset(plan.out, plan.sigma, noisy_part, clean_part, classes, origin)
    return summary


def _note_unread(summary: Summary, private: Source, clean: Source | None) -> None:
    for option, count in private.catalogue.left_out.items():
        summary.note(f"Left out by {option}", count)
    splits = []
    for source, which in ((private, ""), (clean, " (clean)")):
        if source:
            summary.skipped |= {name + which: cause for name, cause in source.skipped.items()}
            summary.passed_over += source.passed_over
            splits += [name + which for name in source.catalogue.other_splits]
    if splits:
        summary.notes.append(f"Splits left out (--split chooses): {some(splits)}")


def _nothing_left(private: Source) -> SfbdError:
    return SfbdError(
        f"no noisy image would be left: all the distinct images of {private.name} would be clean "
        "or set aside"
    )
