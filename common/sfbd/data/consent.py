"""Finds the images of the people who agreed to be among the clean ones."""

from collections import defaultdict
from pathlib import Path

from sfbd.data.summary import Summary
from sfbd.errors import SfbdError
from sfbd.output.cells import gist
from sfbd.sources.labels import People, person_ids
from sfbd.sources.source import Source
from sfbd.text import some


def consented(summary: Summary, source: Source, people: People, listed: Path) -> set[int]:
    """The positions of all the images of the people in the file `listed`."""
    try:
        lines = listed.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise SfbdError(
            f"--clean-people takes a UTF-8 text file, and cannot read {listed}: {error}"
        ) from None
    wanted = {gist(line): line.strip() for line in lines if line.strip()}
    found = defaultdict(list)
    for position, who in enumerate(person_ids(source, source.labelling)):
        if who in wanted:
            found[wanted[who]].append(position)
    if not found:
        raise SfbdError(
            f"{listed} names nobody in {source.name}: it needs one id a line, as in "
            + (people.origin or "a column of people, which --group names")
        )
    if shared := [who for who, own in found.items() if len(set(people.numbers[own])) > 1]:
        raise SfbdError(
            f"several people in {source.name} have one id ({some(shared)}), so {listed} does not "
            "say which of them agreed: give each their own"
        )
    absent = [who for who in wanted.values() if who not in found]
    summary.note("People of --clean-people, all of whose images are clean", len(found))
    summary.note("Lines of --clean-people that match nobody", len(absent), some(absent))
    return {position for own in found.values() for position in own}
