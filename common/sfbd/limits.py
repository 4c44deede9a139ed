"""Stated limits, set above what users bring. Input past one is refused at once."""

MAX_SIDE = 512
"""The height or width of a training image."""

MAX_IMAGES = 20_000_000
"""The images in one run."""

MAX_WORKERS = 128
"""The denoisers, and likewise the evaluators, connected to one trainer."""

MAX_MESSAGE_BYTES = 8 << 20
"""One gRPC message."""

MIN_SIGMA, MAX_SIGMA = 0.01, 4.0
"""A dataset's noise level, on the pixel scale [-1, 1]."""

MAX_SOURCE_PIXELS = 150_000_000
"""The pixels of one image before it is resized."""

MAX_MEMBER_BYTES = 256 << 20
"""One image file inside an archive, once inflated."""

MAX_WATCHERS = 32
"""Open `sfbd admin watch` streams."""

FEWEST_PEOPLE = 100
"""In a run. No smaller one has been measured to be safe."""

FEWEST_PEOPLE_ALONE, FEW_CLEAN = 300, 20
"""With fewer clean images than that, the private ones are most of what a model learns."""

FEWEST_UNSEEN = 10
"""The people of each dataset that a run's membership test needs to hold out."""

FEWEST_OF_A_CLASS = 10
"""People. The name of a smaller class would point at them, so it stays out of a model."""
