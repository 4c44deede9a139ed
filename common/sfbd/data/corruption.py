"""`sfbd.corrupt`: the one time that private images are read and noised."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from sfbd.data.assembly import assemble
from sfbd.data.noise import Randomness, add_noise, check_sigma
from sfbd.data.readers.listings import Labels, SourceLike
from sfbd.data.scales import Range, union
from sfbd.data.sources import Progress, Size, open_source
from sfbd.data.summary import Summary
from sfbd.data.writer import check_vacant
from sfbd.errors import SfbdError


def corrupt(
    source: SourceLike,
    out: str | os.PathLike[str],
    sigma: float,
    *,
    size: Size | None = None,
    clean: SourceLike | None = None,
    keep_clean: int = 0,
    labels: Labels = None,
    clean_labels: Sequence[str] | None = None,
    layout: str | None = None,
    value_range: Range | None = None,
    key: str | None = None,
    insecure_seed: int | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Add Gaussian noise to each distinct image of `source`, once, and write the dataset `out`.

    `sigma` is on the pixel scale [-1, 1]. The images of `clean`, or else `keep_clean` random ones
    of `source`, are stored without noise. `labels` and `clean_labels` give the class name of each
    image of an array; `labels=False` stores no classes. `insecure_seed` makes the noise repeatable
    and so removable: it is for benchmarks on public data, and is recorded in the dataset.
    """
    out, sigma = Path(out).expanduser(), float(sigma)
    check_sigma(sigma)
    if keep_clean < 0:
        raise SfbdError(f"--keep-clean must be 0 or more, not {keep_clean}")
    if keep_clean and clean is not None:
        raise SfbdError("give --clean or --keep-clean, not both")
    randomness = Randomness(insecure_seed)
    check_vacant(out)

    read = partial(
        open_source, size=size, layout=layout, value_range=value_range, key=key, progress=progress
    )
    private, public = read(source, labels=labels), None
    if clean is not None:
        wanted = labels is True if clean_labels is None else clean_labels
        public = read(clean, channels=private.shape[0], labels=wanted)
        private.check_size(public.first, public.shape[1:])
        if "integer" in private.extents and "integer" in public.extents:  # One bit depth for both.
            extent = union(private.extents["integer"], public.extents["integer"])
            private.extents["integer"] = public.extents["integer"] = extent

    return assemble(
        out,
        sigma,
        private,
        public,
        transform=lambda images: add_noise(images, sigma, randomness),
        randomness=randomness,
        labelled=labels is not False,
        keep_clean=keep_clean,
    )
