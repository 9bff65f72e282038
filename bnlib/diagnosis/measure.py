"""Running a model in both modes, and recording what each batch norm layer receives."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from bnlib.diagnosis.flow import Flow
from bnlib.diagnosis.moments import Moments, Stored


class _SingleValue(Exception):
    """Stops a forward pass before a layer raises an error for having one value per channel."""


@dataclass
class Record:
    """What has been measured for one batch norm layer.

    `serving` holds the statistics of its input in evaluation mode, and `training` those in training
    mode. `stored` is None if the layer keeps no running statistics.
    """

    name: str
    layer: _BatchNorm
    trains: bool
    """Whether it is in training mode while the model trains."""
    frozen: bool
    stored: Stored | None
    serving: Moments
    training: Moments
    calls: int = 0
    fewest_values: int = 0
    most_values: int = 0
    one_value_per_example: bool = False

    @property
    def uses_batch(self) -> bool:
        """Whether training normalizes with the statistics of the batch."""
        return self.trains or self.stored is None


class Examination:
    """Runs a model on batches, and keeps a `Record` for each of its batch norm layers.

    It adds hooks to the model and changes its modes, so use it only inside `restoring`.
    """

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.arrived_training = model.training
        self.complete = True
        """Whether every training pass reached the end of the model."""
        if not model.training:
            model.train()
        self._training_modes = {module: module.training for module in model.modules()}
        self._serving = True
        self.flow = Flow({id(p): name for name, p in model.named_parameters() if p.requires_grad})
        self.records = [
            _record(model, name, layer)
            for name, layer in model.named_modules()
            if isinstance(layer, _BatchNorm)
        ]
        for record in self.records:
            record.layer.register_forward_pre_hook(partial(self._enter, record), with_kwargs=True)
            record.layer.register_forward_hook(self._leave)
            # The stored statistics are what is examined, so the training passes must not move them.
            if record.stored is not None:
                record.layer.register_forward_hook(partial(_put_back, _statistics(record.layer)))

    def run(self, call: Callable[[], Any]) -> None:
        """Send one batch through the model in evaluation mode, and then in training mode."""
        self._serving = True
        self.model.eval()
        with suppress(_SingleValue):
            call()

        self._serving = self.flow.paused = False
        for module, mode in self._training_modes.items():
            module.training = mode
        try:
            with self.flow:
                output = call()
            self.flow.escapes(output)
        except _SingleValue:
            self.complete = False

    def _enter(self, record: Record, layer: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        self.flow.paused = True
        x = next(iter([*args, *kwargs.values()]), None)
        record.calls += self._serving
        # Do not measure input of an unexpected shape. Either the layer will raise its own error, or
        # it is a subclass with its channels on another axis.
        fits = isinstance(x, Tensor) and x.ndim > 1 and x.shape[1] == record.layer.num_features
        if not isinstance(x, Tensor) or not fits or not x.numel():
            self.flow.escapes(x)
            return
        values = x.numel() // x.shape[1]
        record.fewest_values = min(record.fewest_values or values, values)
        record.most_values = max(record.most_values, values)
        record.one_value_per_example = values == len(x)
        if values == 1 and (layer.training or record.stored is None):
            raise _SingleValue
        if self._serving:
            record.serving.add(x)
        else:
            record.training.add(x)
            self.flow.arrives(record.name, x, record.uses_batch)

    def _leave(self, *_: Any) -> None:
        self.flow.paused = False


def _statistics(layer: nn.Module) -> dict[str, Tensor]:
    return {name: buffer.clone() for name, buffer in layer.named_buffers(recurse=False)}


def _put_back(statistics: dict[str, Tensor], layer: nn.Module, *_: Any) -> None:
    if layer.training:
        for name, value in statistics.items():
            getattr(layer, name).copy_(value)


def _record(model: nn.Module, name: str, layer: _BatchNorm) -> Record:
    stored = None
    if layer.running_mean is not None and layer.running_var is not None:
        mean, var = (x.cpu().double().clone() for x in (layer.running_mean, layer.running_var))
        stored = Stored(mean, (var + layer.eps).sqrt())
    # A layer without γ and β counts as frozen if the module around it is.
    parent = model.get_submodule(name.rpartition(".")[0])
    parameters = list(layer.parameters()) or list(parent.parameters())
    frozen = bool(parameters) and not any(parameter.requires_grad for parameter in parameters)
    moments = Moments(layer.eps, stored), Moments(layer.eps, stored)
    return Record(name, layer, layer.training, frozen, stored, *moments)
