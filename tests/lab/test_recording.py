import numpy as np
import pytest
import torch
from torch import nn

from bnlib.lab import models, recording

X = np.random.default_rng(0).random((6, 784))
Y = np.arange(6)


def test_each_sigmoid_is_recorded_on_both_sides():
    model = models.mlp(depth=2, width=5)
    before, after = recording.inputs(model, X), recording.outputs(model, X)
    assert [z.shape for z in before] == [(6, 5)] * 2
    np.testing.assert_allclose(before[0], X @ model[0].weight.detach().numpy().T, atol=1e-5)
    np.testing.assert_allclose(after, 1 / (1 + np.exp(-np.array(before))), atol=1e-6)


def test_an_input_survives_a_layer_that_works_in_place():
    model = models.mlp(activation=lambda: nn.ReLU(inplace=True), depth=1)
    assert recording.inputs(model, X, nn.ReLU)[0].min() < 0


def test_gradient_norms_are_those_of_backward():
    model = models.mlp(depth=2, width=5)
    norms = recording.gradient_norms(model, X, Y)
    nn.functional.cross_entropy(model(torch.tensor(X).float()), torch.tensor(Y)).backward()
    np.testing.assert_allclose(norms, [layer.weight.grad.norm() for layer in model[::2]], rtol=1e-5)


def test_measuring_leaves_no_trace():
    model = nn.Sequential(models.mlp(nn.BatchNorm1d, depth=1), nn.Dropout())
    state = torch.get_rng_state()
    recording.inputs(model, X)
    recording.outputs(model, X)
    recording.gradient_norms(model, X, Y)
    assert torch.equal(torch.get_rng_state(), state)
    assert not model[0][1].running_mean.any()
    assert all(parameter.grad is None for parameter in model.parameters())


def test_a_kind_that_the_model_lacks_is_refused():
    with pytest.raises(ValueError, match="ReLU"):
        recording.outputs(models.mlp(depth=1), X, nn.ReLU)
