"""Weights on their way to a worker."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import safetensors.torch
import torch

from sfbd_services.trainer.flow.packing import Packer, Version

WEIGHTS = {
    "kernel": torch.arange(2.0**18).view(64, 64, 8, 8).to(memory_format=torch.channels_last),
    "bias": torch.arange(3.0),
}


def test_the_library_reads_what_was_packed():
    read = safetensors.torch.load(bytes(Packer().pack(Version.of(WEIGHTS))))
    assert read.keys() == WEIGHTS.keys()
    assert all(read[name].equal(WEIGHTS[name]) for name in read)


def test_a_slow_download_keeps_its_version_while_the_next_is_packed():
    packer = Packer()
    first = packer.pack(Version.of(WEIGHTS))
    packer.pack(Version.of({name: -weight for name, weight in WEIGHTS.items()}))
    assert safetensors.torch.load(bytes(first))["bias"].equal(WEIGHTS["bias"])


def test_packing_starts_no_openmp_team_beside_the_trainers():
    def new_threads():
        before = {thread.id for thread in psutil.Process().threads()}
        Packer().pack(Version.of(WEIGHTS))
        return {thread.id for thread in psutil.Process().threads()} - before

    torch.set_num_threads(2)
    try:
        with ThreadPoolExecutor(1) as server:
            assert not server.submit(new_threads).result()
    finally:
        torch.set_num_threads(1)
