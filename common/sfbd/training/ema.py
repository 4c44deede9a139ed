"""The exponential moving average of the weights."""

from sfbd.config.schema import Training


def ema_weight(train: Training, step: int) -> float:
    """How far the average moves towards the weights that `step` produced.

    The half-life is `ema_images`, but at most the share `ema_ramp` of the images seen so far.
    """
    half_life_steps = min(train.ema_images / train.batch_size, train.ema_ramp * step)
    return 1 - 0.5 ** (1 / half_life_steps) if half_life_steps else 1.0
