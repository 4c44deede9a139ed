"""Not every library says that memory is what it lacks."""

import subprocess
import sys

import pytest

from sfbd.device import out_of_memory

NO_ROOM_FOR_A_KERNEL = """
import resource, psutil, torch
from sfbd.device import out_of_memory
from sfbd.memory import keep_freed_memory

keep_freed_memory()
x, weight = torch.zeros(2, 3, 512, 512), torch.zeros(8, 3, 3, 3)
torch.conv2d(x, weight, stride=2)
torch.empty(100 << 20, dtype=torch.uint8)  # So tensors find room, and a kernel's code does not.
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms, -1))
try:
    with out_of_memory("lower it"):
        torch.conv2d(x, weight)
except Exception as error:
    print(error, "|", error.__context__)
"""


def test_a_convolution_that_cannot_be_made_names_the_setting():
    said = subprocess.check_output([sys.executable, "-c", NO_ROOM_FOR_A_KERNEL], text=True)
    assert said.strip() == "out of memory: lower it | could not create a primitive"


def test_a_shape_that_a_kernel_cannot_take_is_not_called_a_lack_of_memory():
    with pytest.raises(RuntimeError, match="descriptor"), out_of_memory("lower it"):
        raise RuntimeError("could not create a primitive descriptor for a convolution")
