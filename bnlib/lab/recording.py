"""Looking inside a PyTorch model: what its layers receive and put out, and their gradients.

Each function measures a copy, in the mode that the model is in. So batch norm uses the statistics
of `x` in training mode, and measuring in the middle of a run does not change the run.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from bnlib.reference.numpy_bn import Array

Kind = type[nn.Module] | tuple[type[nn.Module], ...]


def inputs(model: nn.Module, x: Array, kind: Kind = nn.Sigmoid) -> list[Array]:
    """What each layer of that kind receives when the model is given `x`, first layer first."""
    seen: list[Array] = []
    with _stand_in(model, x) as (twin, batch), torch.no_grad():
        for layer in _layers(twin, kind):
            layer.register_forward_pre_hook(lambda _, given: seen.append(_snapshot(given[0])))
        twin(batch)
    return seen


def outputs(model: nn.Module, x: Array, kind: Kind = nn.Sigmoid) -> list[Array]:
    """What each layer of that kind puts out when the model is given `x`, first layer first."""
    seen: list[Array] = []
    with _stand_in(model, x) as (twin, batch), torch.no_grad():
        for layer in _layers(twin, kind):
            layer.register_forward_hook(lambda _, given, result: seen.append(_snapshot(result)))
        twin(batch)
    return seen


def gradient_norms(
    model: nn.Module, x: Array, y: Array, kind: Kind = (nn.Linear, nn.Conv2d)
) -> Array:
    """For each layer of that kind, the length of the cross-entropy's gradient for its weights."""
    with _stand_in(model, x) as (twin, batch), torch.enable_grad():
        weights = [layer.get_parameter("weight").requires_grad_() for layer in _layers(twin, kind)]
        loss = cross_entropy(twin(batch), torch.as_tensor(y, device=batch.device))
        gradients = torch.autograd.grad(loss, weights)
    # The squares of a vanishing gradient underflow in float32.
    return np.array([gradient.double().norm().item() for gradient in gradients])


@contextmanager
def _stand_in(model: nn.Module, x: Array) -> Iterator[tuple[nn.Module, Tensor]]:
    """A copy of the model, and `x` on its device. The random state is restored afterwards."""
    like = next(model.parameters(), torch.empty(0))
    with torch.random.fork_rng(devices=[like.device] if like.is_cuda else []):
        yield copy.deepcopy(model), torch.tensor(x, dtype=like.dtype, device=like.device)


def _layers(model: nn.Module, kind: Kind) -> list[nn.Module]:
    found = [layer for layer in model.modules() if isinstance(layer, kind)]
    if not found:
        raise ValueError(f"The model has no layer of the kind {kind}.")
    return found


def _snapshot(values: Tensor) -> Array:
    # A later layer may work in place, as ReLU(inplace=True) does.
    return values.cpu().numpy().copy()
