"""Stated limits, set above what users bring. Input past one is refused at once."""

MAX_SIDE = 512
"""The height or width of a training image."""

MAX_IMAGES = 20_000_000
"""The images in one run."""

MAX_WORKERS = 128
"""The denoisers, and likewise the evaluators, connected to one trainer."""

MAX_MESSAGE_BYTES = 8 << 20
"""One gRPC message."""
