"""Lessons 12 and 13 name a slip as a learner writes it, which is not as the reference would."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from bnlib import judge


def two_branches(x, axes, eps=1e-5, center=True, *, slip=None):
    keep = slip != "drops the axes"
    if not center:
        squares = (torch.sum if slip == "sums" else torch.mean)(x**2, axes, keep)
        return x / (squares + (0 if slip == "no eps" else eps)).sqrt()
    var = x.var(axes, correction=0, keepdim=keep)
    divisor = var.sqrt() + eps if slip == "eps outside" else (var + eps).sqrt()
    return (x - x.mean(axes, keep)) / divisor


def assigned(weights, momentum=0.99, epsilon=1e-3, scale=True, *, convert, dtype=np.float32):
    gamma, beta, mean, var = weights if scale else [np.ones(len(weights[0]), dtype), *weights]
    layer = nn.BatchNorm2d(len(beta), epsilon, 1 - momentum)
    layer.weight.data, layer.bias.data = convert(gamma), convert(beta)
    layer.running_mean, layer.running_var = torch.tensor(mean), torch.tensor(var)
    return layer


def caffe(blobs, scale_blobs, fraction=0.999, eps=1e-5, *, slip=None):
    total = blobs[2].item()
    factor = 0 if total == 0 else 1 if slip == "no division" else 1 / total
    beta = scale_blobs[1] if len(scale_blobs) == 2 else np.zeros_like(blobs[0])
    weights = [scale_blobs[0], beta, factor * blobs[0], factor * blobs[1]]
    return assigned(weights, fraction, 1e-3 if slip == "eps" else eps, convert=torch.tensor)


ANSWERS = [
    ("normalize_over", two_branches, None),
    ("normalize_over", partial(two_branches, slip="drops the axes"), "axes_not_kept"),
    ("normalize_over", partial(two_branches, slip="sums"), "sums_the_squares"),
    ("normalize_over", partial(two_branches, slip="no eps"), "rms_without_eps"),
    ("normalize_over", partial(two_branches, slip="eps outside"), "eps_outside_root"),
    ("from_keras", partial(assigned, convert=torch.tensor), None),
    ("from_keras", partial(assigned, convert=torch.from_numpy), "shares_memory"),
    ("from_keras", partial(assigned, convert=torch.tensor, dtype=float), "float64_vector"),
    ("from_caffe", caffe, None),
    ("from_caffe", partial(caffe, slip="no division"), "third_blob_ignored"),
    ("from_caffe", partial(caffe, slip="eps"), "eps_of_keras"),
]


@pytest.mark.parametrize(("name", "answer", "mistake"), ANSWERS)
def test_the_verdict(name, answer, mistake):
    verdict = judge(name, answer)
    assert (verdict.passed, verdict.mistake) == (mistake is None, mistake), verdict.message
