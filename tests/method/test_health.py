import numpy as np
import pytest

from sfbd.quality.health import Drift


@pytest.mark.parametrize(("gain", "drift"), [(1.0, 0.0), (1.5**0.5, 0.5), (0.5**0.5, -0.5)])
def test_drift_measures_grain_and_smoothing_without_the_originals(gain, drift):
    random = np.random.default_rng(0)
    clean = 0.2 * random.standard_normal((2000, 1, 16, 16))
    sigmas = np.repeat([0.2, 0.59], 1000)
    noisy = clean + sigmas[:, None, None, None] * random.standard_normal(clean.shape)
    assert Drift(noisy, sigmas).of(gain * clean) == pytest.approx(drift, abs=0.04)


def test_detail_that_the_noise_drowns_is_not_called_drift():
    noisy = 1.38 * np.random.default_rng(0).standard_normal((100, 1, 8, 8))
    assert abs(Drift(noisy, np.full(100, 1.38)).of(np.zeros_like(noisy))) < 0.3
