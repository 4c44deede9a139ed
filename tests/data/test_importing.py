"""Images that are noisy already are accepted only if their noise is as stated."""

import numpy as np
import pytest

from data.samples import photos, save_all
from sfbd import SfbdError
from sfbd.data.dataset import open_dataset
from sfbd.data.demo import demo_images
from sfbd.data.importing import import_noisy
from sfbd.pixels import to_bytes, to_unit

CLOTHES = to_unit(demo_images()[0][:200])


def noised(images, sigma):
    return images + sigma * np.random.default_rng(0).standard_normal(images.shape)


@pytest.mark.parametrize("sigma", [0.05, 0.2, 0.59, 1.38])
def test_values_are_stored_unclipped_and_shuffled(tmp_path, sigma):
    noisy = noised(CLOTHES, sigma).astype(np.float16)
    summary = import_noisy(noisy, tmp_path / "out", sigma, clean=photos(2, 40, 40))
    dataset = open_dataset(tmp_path / "out")
    assert (dataset.sigma, dataset.clean.shape) == (sigma, (2, 1, 28, 28))
    assert summary.estimated_sigma == pytest.approx(sigma, abs=0.07)
    assert not np.allclose(dataset.noisy, noisy, atol=1e-3)
    assert np.allclose(np.sort(dataset.noisy, axis=0), np.sort(noisy, axis=0), atol=1e-6)


@pytest.mark.parametrize("stated", [0.3, 0.47, 0.75, 1.18])
def test_a_wrong_sigma_is_refused_unless_trusted(tmp_path, stated):
    noisy = noised(CLOTHES, 0.59)
    with pytest.raises(SfbdError, match=r"measures σ = 0\.6.*--trust-sigma"):
        import_noisy(noisy, tmp_path / "out", stated)
    assert import_noisy(noisy, tmp_path / "out", stated, trust_sigma=True).plan.sigma == stated


def test_clipped_noise_is_refused_with_the_reason(tmp_path):
    noisy = noised(CLOTHES[:20], 0.59)
    for source in (save_all(tmp_path / "in", to_bytes(noisy[:, 0])), noisy.clip(-1, 1)):
        with pytest.raises(SfbdError, match=r"3\d% of the values .* are clipped"):
            import_noisy(source, tmp_path / "out", 0.59, trust_sigma=True)


def test_8_bit_noise_that_stays_in_range_is_accepted(tmp_path):
    noisy = to_bytes(noised(to_unit(photos(50)) * 0.7, 0.1))
    summary = import_noisy(noisy, tmp_path / "out", 0.1)
    assert summary.estimated_sigma == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize("white", [1, 255])
def test_another_scale_names_the_option(tmp_path, white):
    noisy = (noised(CLOTHES, 0.59) + 1) / 2 * white
    with pytest.raises(SfbdError, match=r"ambiguous.*--range"):
        import_noisy(noisy, tmp_path / "out", 0.59)
    import_noisy(noisy, tmp_path / "out", 0.59, value_range=(0, white))
    assert open_dataset(tmp_path / "out").noisy.mean() == pytest.approx(CLOTHES.mean(), abs=0.01)


def test_a_wild_value_is_refused(tmp_path):
    noisy = noised(CLOTHES, 0.2)
    noisy[7, 0, 0, 0] = -1e6
    with pytest.raises(SfbdError, match="far beyond"):
        import_noisy(noisy, tmp_path / "out", 0.2, trust_sigma=True)
