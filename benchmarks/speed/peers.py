"""Times a peer, in the peers' environment, and prints a line of JSON for each variant.

python -m benchmarks.speed.peers PEER VARIANT...
"""

import json
import sys

import torch
from diffusers import UNet2DModel

from benchmarks.speed.recipe import Recipe


def song_unet(tuned: bool) -> Recipe:
    from physicsnemo.models.diffusion_unets import SongUNet

    network = SongUNet(32, 3, 3, channel_mult=[2, 2, 2], dropout=0.13, amp_mode=tuned)
    return Recipe(network, lambda x, level: network(x, level, None), tuned)


def unet_2d(tuned: bool) -> Recipe:
    network = UNet2DModel(
        sample_size=32,
        block_out_channels=(256, 256, 256),
        layers_per_block=4,
        down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D",) * 3,
        attention_head_dim=256,
        time_embedding_dim=512,
        dropout=0.13,
    )
    return Recipe(network, lambda x, level: network(x, level).sample, tuned)


def measure(peer: str, variant: str) -> dict[str, object]:
    recipe = {"physicsnemo": song_unet, "diffusers": unet_2d}[peer]("bf16" in variant)
    parameters, gflop = recipe.size()
    if "channels-last" in variant:
        recipe.network.to(memory_format=torch.channels_last)
        call = recipe.call
        recipe.call = lambda x, level: call(x.contiguous(memory_format=torch.channels_last), level)
    if "compiled" in variant:
        recipe.network.compile(dynamic=False)
    return {
        "name": f"{peer}, {variant}",
        "parameters": parameters,
        "gflop": gflop,
        "forward": recipe.forward_rate(),
        "training": recipe.training_rate(),
    }


if __name__ == "__main__":
    for variant in sys.argv[2:]:
        print(json.dumps(measure(sys.argv[1], variant)), flush=True)
