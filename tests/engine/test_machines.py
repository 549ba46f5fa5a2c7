"""What must hold on any processor and in any process."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

from cdrop_cli import run_sweep

STRIDED = """
import torch
from torch import nn
from torch.nn import functional as F

from cdrop_cli.engine.survey import first_survey
from tests.engine.packs import DATA, Dropout, Sgd, assert_same, beside_plain_loop, member, pack_of, weights

class Functional(nn.Conv2d):
    def forward(self, x):
        return F.conv2d(x, weight=self.weight, stride=(1, 2))[:, :, ::2]

def network(narrow, channels=4):
    return nn.Sequential(nn.Conv2d(3, channels, 3, padding=1), narrow, nn.Flatten(), Dropout("fc"), nn.Linear(512, 4))

torch.set_num_threads(2)  # with one thread the faulty kernel crashes, and with two it is silently wrong
for make in (lambda: network(nn.Conv2d(4, 8, 1, stride=2)), lambda: network(Functional(7, 8, 1, bias=False), 7)):
    layout = first_survey(make(), DATA.objective).channels_last
    pack = pack_of([member(make, optimizer=Sgd(name="sgd", lr=0.05))], channels_last=layout)
    (model,) = beside_plain_loop(pack, [0])
    assert_same(weights(pack), model.state_dict())
assert first_survey(network(nn.Conv2d(8, 8, 1, stride=2), 8), DATA.objective).channels_last
"""


def test_a_strided_1x1_convolution_on_few_channels_gets_the_right_gradient_under_avx2():
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    done = subprocess.run([sys.executable, "-c", STRIDED], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs glibc")
def test_a_sweep_leaves_its_callers_allocator_alone(tiny):
    class Statistics(ctypes.Structure):
        _fields_ = [(name, ctypes.c_int) for name in ("arena", "ordblks", "smblks", "mapped_blocks", *"abcdef")]

    libc = ctypes.CDLL(None)
    libc.mallinfo.restype, libc.malloc.restype = Statistics, ctypes.c_void_p
    run_sweep(tiny(), device="cpu")
    before = libc.mallinfo().mapped_blocks
    block = libc.malloc(ctypes.c_size_t(2 << 30))  # glibc maps a large block by itself unless told not to
    assert libc.mallinfo().mapped_blocks > before
    libc.free(ctypes.c_void_p(block))
