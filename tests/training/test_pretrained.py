"""A diffusers model as a denoiser, against diffusers' own arithmetic."""

import json

import pytest
import torch

import sfbd
from harness import TINY, Training
from sfbd import SfbdError
from sfbd.config.settings import validate
from sfbd.diffusion.precondition import build_predictor
from sfbd.diffusion.solvers import euler
from sfbd.training.warm_start import read_start


def publish(folder, prediction="epsilon", **changes):
    from diffusers import DDIMScheduler, UNet2DModel

    torch.manual_seed(0)
    unet = UNet2DModel(
        8,
        block_out_channels=(16, 16),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        **changes,
    ).eval()
    scheduler = DDIMScheduler(prediction_type=prediction, clip_sample=False)
    unet.save_pretrained(folder)
    scheduler.save_pretrained(folder)
    return unet, scheduler


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction", "sample"])
@torch.no_grad()
def test_euler_on_the_wrapper_is_diffusers_ddim(tmp_path, prediction):
    unet, scheduler = publish(tmp_path, prediction)
    denoiser = wrap(tmp_path)

    scheduler.set_timesteps(5)
    kept = scheduler.alphas_cumprod[scheduler.timesteps]
    grid = ((1 - kept) / kept).sqrt().view(-1, 1, 1, 1, 1).expand(-1, 2, 1, 1, 1)
    theirs = torch.randn(2, 3, 8, 8)
    labels = torch.full((2,), -1)
    ours = euler(lambda x, s: denoiser(x, s, labels), theirs / kept[0].sqrt(), grid, None)
    for time in scheduler.timesteps:
        theirs = scheduler.step(unet(theirs, time).sample, time, theirs).prev_sample
    assert (ours - theirs).abs().max() < 1e-3 * theirs.abs().max()


def wrap(folder, **schedule):
    config = folder / "scheduler_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | schedule))
    start = read_start(str(folder), (3, 8, 8))
    settings = validate({"preset": ""} | start.settings)
    denoiser = build_predictor(settings.network, settings.scale, (3, 8, 8), 0).eval()
    denoiser.load_state_dict(start.weights, strict=False)
    return denoiser


@pytest.mark.parametrize(
    "schedule", ["linear", "scaled_linear", "squaredcos_cap_v2", "laplace", "sigmoid"]
)
@torch.no_grad()
def test_every_beta_schedule_gives_ddpms_own_estimate(tmp_path, schedule):
    from diffusers import DDPMScheduler

    unet, _ = publish(tmp_path)
    denoiser = wrap(tmp_path, beta_schedule=schedule)
    scheduler = DDPMScheduler(beta_schedule=schedule, clip_sample=False)
    x, labels, kept = torch.randn(1, 3, 8, 8), torch.full((1,), -1), scheduler.alphas_cumprod[400]
    theirs = scheduler.step(unet(x, 400).sample, 400, x).pred_original_sample
    ours = denoiser(x / kept.sqrt(), ((1 - kept) / kept).sqrt().view(1, 1, 1, 1), labels)
    assert (ours - theirs).abs().max() < 1e-3 * theirs.abs().max()
    for sigma in (1e-4, 1e4):  # Beyond both ends of the schedule.
        assert denoiser(x, torch.full((1, 1, 1, 1), sigma), labels).isfinite().all()


def test_an_unknown_beta_schedule_is_named(tmp_path):
    publish(tmp_path)
    with pytest.raises(SfbdError, match="no beta schedule 'cubic'"):
        wrap(tmp_path, beta_schedule="cubic")


def test_a_colour_model_is_tuned_on_grey_classes_and_stands_alone(dataset, tmp_path):
    source = tmp_path / "public"
    unet, _ = publish(source)
    settings = {"init": str(source), "network.kind": "diffusers", "train.optimizer": "adam"}
    settings |= {"train.steps": 8, "train.learning_rate": 1e-4}
    with Training(dataset(labelled=True).path, tmp_path / "run", TINY | settings) as training:
        training.finish()
    source.rename(tmp_path / "gone")
    model = sfbd.load(tmp_path / "run/model")
    card = (tmp_path / "run/model/README.md").read_text("utf-8")
    assert "a diffusers model from the folder public" in card and str(tmp_path) not in card
    assert model.sample(2, label="dark").shape == (2, 8, 8, 1)
    before, after = (u.time_embedding.linear_1.weight for u in (unet, model.predictor.network.unet))
    assert 0 < (before - after).abs().max() < 0.01


def test_a_class_conditional_model_is_refused(tmp_path):
    publish(tmp_path, num_class_embeds=3)
    with pytest.raises(SfbdError, match="only an unconditional"):
        read_start(str(tmp_path), (3, 8, 8))
