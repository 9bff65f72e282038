"""The drawing of averaged axes groups the entries as PyTorch's layers do."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from matplotlib.colors import to_rgba
from torch import nn

from bnlib.lab import plots, tensor_axes


@pytest.mark.parametrize(
    ("averaged", "groups", "layer"),
    [
        ("NHW", 1, nn.BatchNorm2d(4)),
        ((0, 2, 3), 1, nn.BatchNorm2d(4)),
        ("CHW", 1, nn.LayerNorm((4, 3, 3))),
        ("CHW", 2, nn.GroupNorm(2, 4)),
        ("HW", 1, nn.InstanceNorm2d(4)),
    ],
)
def test_a_pool_is_what_one_entry_can_influence(averaged, groups, layer):
    x = torch.tensor(np.random.default_rng(0).normal(size=tensor_axes.SHAPE), dtype=torch.float32)
    nudged = x.clone()
    nudged[1, 2, 0, 1] += 10
    pool = tensor_axes.pools(averaged, groups)
    np.testing.assert_array_equal(layer(x) != layer(nudged), pool == pool[1, 2, 0, 1])


def test_one_pool_is_drawn_in_blue():
    tensor_axes.draw("CHW", groups=2, title="group norm")
    ax = plt.gca()
    assert sum(cell.get_facecolor() == to_rgba(plots.BLUE) for cell in ax.patches) == 18
    assert ax.get_title() == "group norm\n6 means, each of 18 values"
    plt.close()


@pytest.mark.parametrize(
    ("averaged", "groups", "reason"),
    [("NX", 1, "letters"), ((4,), 1, "0 to 3"), ("CHW", 3, "equal"), ("HW", 2, "must be averaged")],
)
def test_impossible_requests_are_refused(averaged, groups, reason):
    with pytest.raises(ValueError, match=reason):
        tensor_axes.pools(averaged, groups)
