"""Cases and named mistakes for lesson 13, real checkpoints."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from bnlib.checker import Exercise, Rng, same_as
from bnlib.checker.exercise import Answer
from bnlib.exercises.batches import batch, signed
from bnlib.reference.numpy_bn import Array

Arguments = tuple[Any, ...]
Pair = tuple[Tensor, Tensor]
Arrays = Sequence[Array]
BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d
Layer = TypeVar("Layer", bound=BatchNorm)


def _vectors(rng: Rng, channels: int) -> list[Array]:
    """γ, β, a mean and a variance that are far from those of a new layer."""
    variance = rng.permutation(np.geomspace(0.2, 30, channels))
    vectors = (*(signed(rng, channels) for _ in range(3)), variance)
    return [vector.astype(np.float32) for vector in vectors]


def _tensors(layer: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return layer.weight, layer.bias, layer.running_mean, layer.running_var


def _filled(layer: Layer, vectors: Arrays) -> Layer:
    with torch.no_grad():
        for tensor, vector in zip(_tensors(layer), vectors, strict=True):
            tensor.copy_(torch.as_tensor(vector))
    return layer


def _trained(rng: Rng, layer: Layer) -> Layer:
    layer.get_buffer("num_batches_tracked").fill_(50)
    return _filled(layer, _vectors(rng, layer.num_features))


def _norms(model: nn.Module) -> list[BatchNorm]:
    return [layer for layer in model.modules() if isinstance(layer, BatchNorm)]


# Folding


def fold_conv_bn(conv: nn.Conv2d, bn: nn.BatchNorm2d) -> Pair:
    """Weight and bias of the one convolution that equals `conv`, then `bn` in evaluation mode."""
    return _folded(conv, bn, _scale(bn, bn.eps))


def _scale(bn: nn.BatchNorm2d, eps: float) -> Tensor:
    gamma, _, _, var = _tensors(bn)
    return gamma / (var + eps).sqrt()


def _bias(conv: nn.Conv2d) -> Tensor | float:
    return 0.0 if conv.bias is None else conv.bias


def _folded(conv: nn.Conv2d, bn: nn.BatchNorm2d, scale: Tensor) -> Pair:
    _, beta, mean, _ = _tensors(bn)
    return conv.weight * scale[:, None, None, None], scale * (_bias(conv) - mean) + beta


def _followed_by_bn(rng: Rng, conv: nn.Conv2d, eps: float = 1e-5) -> Arguments:
    bn = _trained(rng, nn.BatchNorm2d(conv.out_channels, eps))
    return conv.double().eval(), bn.double().eval()


def without_bias(rng: Rng) -> Arguments:
    """a convolution without a bias"""
    return _followed_by_bn(rng, nn.Conv2d(2, 5, (3, 4), bias=False))


def with_bias(rng: Rng) -> Arguments:
    """a convolution with a bias"""
    return _followed_by_bn(rng, nn.Conv2d(4, 2, 1))


def square_kernel(rng: Rng) -> Arguments:
    """a weight whose four axes are equally long"""
    return _followed_by_bn(rng, nn.Conv2d(3, 3, 3))


def in_groups(rng: Rng) -> Arguments:
    """a convolution in two groups, and a large ε"""
    return _followed_by_bn(rng, nn.Conv2d(4, 6, 3, groups=2), 0.7)


def dead_channel(rng: Rng) -> Arguments:
    """a depthwise convolution with a channel of variance zero"""
    conv, bn = _followed_by_bn(rng, nn.Conv2d(4, 4, 3, groups=4, bias=False))
    bn.running_var[1] = 0
    return conv, bn


def old_bias_dropped(conv: nn.Conv2d, bn: nn.BatchNorm2d) -> Pair:
    """You leave out the convolution's own bias. It cancels in training, but the running mean has
    recorded it, so in evaluation it must be there."""
    weight, bias = fold_conv_bn(conv, bn)
    return weight, bias - _scale(bn, bn.eps) * _bias(conv)


def old_bias_not_scaled(conv: nn.Conv2d, bn: nn.BatchNorm2d) -> Pair:
    """You add the convolution's bias at the end. It goes through BN with the rest of the sum."""
    weight, bias = old_bias_dropped(conv, bn)
    return weight, bias + _bias(conv)


def mean_not_scaled(conv: nn.Conv2d, bn: nn.BatchNorm2d) -> Pair:
    """Your bias subtracts the running mean as it is. BN scales after it has subtracted."""
    _, beta, mean, _ = _tensors(bn)
    return fold_conv_bn(conv, bn)[0], _bias(conv) - mean + beta


def mean_left_out(conv: nn.Conv2d, bn: nn.BatchNorm2d) -> Pair:
    """The running mean appears nowhere in your bias."""
    return fold_conv_bn(conv, bn)[0], _scale(bn, bn.eps) * _bias(conv) + bn.bias


def beta_left_out(conv: nn.Conv2d, bn: nn.BatchNorm2d) -> Pair:
    """β appears nowhere in your bias. PyTorch calls it `bn.bias`."""
    weight, bias = fold_conv_bn(conv, bn)
    return weight, bias - bn.bias


def gamma_left_out(conv: nn.Conv2d, bn: nn.BatchNorm2d) -> Pair:
    """You fold the normalization in, but not γ. PyTorch calls it `bn.weight`."""
    return _folded(conv, bn, _scale(bn, bn.eps) / bn.weight)


def no_eps(conv: nn.Conv2d, bn: nn.BatchNorm2d) -> Pair:
    """You leave out ε, so a dead channel, whose variance is zero, gets infinite weights."""
    return _folded(conv, bn, _scale(bn, 0))


def fixed_eps(conv: nn.Conv2d, bn: nn.BatchNorm2d) -> Pair:
    """Your ε is always 1e-5. Each layer has its own, in `bn.eps`."""
    return _folded(conv, bn, _scale(bn, 1e-5))


def eps_outside_root(conv: nn.Conv2d, bn: nn.BatchNorm2d) -> Pair:
    """You add ε to the standard deviation. It belongs under the root, as in lesson 4."""
    return _folded(conv, bn, bn.weight / (_tensors(bn)[3].sqrt() + bn.eps))


def divides_by_variance(conv: nn.Conv2d, bn: nn.BatchNorm2d) -> Pair:
    """You divide by `running_var` itself. It is a variance, not a standard deviation."""
    return _folded(conv, bn, bn.weight / (_tensors(bn)[3] + bn.eps))


def scales_wrong_axis(conv: nn.Conv2d, bn: nn.BatchNorm2d) -> Pair:
    """Your factors run along the wrong axis of the weight. BN has one per output channel, and
    broadcasting lines shapes up from the right."""
    return conv.weight * _scale(bn, bn.eps)[:, None, None], fold_conv_bn(conv, bn)[1]


@same_as(scales_wrong_axis)
def scales_last_axis(conv: nn.Conv2d, bn: nn.BatchNorm2d) -> Pair:
    return conv.weight * _scale(bn, bn.eps), fold_conv_bn(conv, bn)[1]


FOLD = Exercise(
    name="fold_conv_bn",
    points=3,
    difficulty="medium",
    minutes=9,
    reference=fold_conv_bn,
    outputs=("weight", "bias"),
    cases=[without_bias, with_bias, square_kernel, in_groups, dead_channel],
    mistakes=[
        old_bias_dropped,
        old_bias_not_scaled,
        mean_not_scaled,
        mean_left_out,
        beta_left_out,
        gamma_left_out,
        no_eps,
        fixed_eps,
        eps_outside_root,
        divides_by_variance,
        scales_wrong_axis,
        scales_last_axis,
    ],
    off_limits=["torch*.fuse_*"],
    hints=[
        "Put the formula for z into the one for y, and multiply out. What multiplies the input is "
        "the new weight, and all the rest is the new bias.",
        "`conv.weight[c]` is the filter of output channel c, with or without groups. A vector "
        "needs three more axes of length 1 to line up with axis 0.",
        "If `conv.bias` is `None`, use 0 in its place. The folded convolution has a bias anyway.",
    ],
)


# Recomputing the statistics


def precise_bn(model: nn.Module, batches: Sequence[Tensor]) -> None:
    """Replace the running statistics by their plain averages over `batches`, without dropout."""
    _remeasure(model.eval(), batches)
    model.eval()


def _remeasure(
    model: nn.Module,
    batches: Sequence[Tensor],
    *,
    layers: Sequence[BatchNorm] | None = None,
    reset: bool = True,
    average: bool = True,
) -> None:
    momenta = {layer: layer.momentum for layer in (_norms(model) if layers is None else layers)}
    for layer in momenta:
        layer.train()
        if reset:
            layer.reset_running_stats()
        if average:
            layer.momentum = None
    with torch.no_grad():
        for x in batches:
            model(x)
    for layer, momentum in momenta.items():
        layer.momentum = momentum


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"


def after_recomputing(
    answer: Answer, model: nn.Module, batches: Sequence[Tensor]
) -> dict[str, Any]:
    """The statistics, and everything that should be as before."""
    before = {name: parameter.clone() for name, parameter in model.named_parameters()}
    answer(model, batches)
    results: dict[str, Any] = {}
    for name, layer in model.named_modules():
        if isinstance(layer, BatchNorm):
            for attribute in ("running_mean", "running_var", "momentum"):
                results[f"{name}.{attribute}"] = getattr(layer, attribute)
    return results | {
        "layers in training mode": _listed(
            name or "the model" for name, layer in model.named_modules() if layer.training
        ),
        "changed parameters": _listed(
            name for name, now in model.named_parameters() if not now.equal(before[name])
        ),
    }


def _named(**layers: nn.Module) -> nn.Sequential:
    model = nn.Sequential()
    for name, layer in layers.items():
        model.add_module(name, layer)
    return model


def _batches(rng: Rng, count: int, *shape: int) -> list[Tensor]:
    return [torch.tensor(batch(rng, *shape), dtype=torch.float32) for _ in range(count)]


def _nested(rng: Rng) -> nn.Sequential:
    return _named(
        conv=nn.Conv2d(2, 3, 2),
        bn1=_trained(rng, nn.BatchNorm2d(3, momentum=0.01)),
        flatten=nn.Flatten(),
        dropout=nn.Dropout(),
        head=_named(linear=nn.Linear(18, 4), bn2=_trained(rng, nn.BatchNorm1d(4, momentum=0.3))),
    )


def one_layer(rng: Rng) -> Arguments:
    """a model with one BN layer, in evaluation mode"""
    model = _named(conv=nn.Conv2d(2, 3, 1), bn=_trained(rng, nn.BatchNorm2d(3)))
    return model.eval(), _batches(rng, 4, 5, 2, 1, 2)


def nested_with_dropout(rng: Rng) -> Arguments:
    """a nested model in training mode, with dropout and two momenta"""
    return _nested(rng), _batches(rng, 3, 5, 2, 3, 4)


def stays_in_evaluation(model: nn.Module, batches: Sequence[Tensor]) -> None:
    """Nothing is measured: BN records the statistics of a batch only in training mode."""
    for layer in _norms(model.eval()):
        layer.reset_running_stats()


@same_as(stays_in_evaluation)
def stays_in_evaluation_without_reset(model: nn.Module, batches: Sequence[Tensor]) -> None:
    model.eval()


def old_statistics_count(model: nn.Module, batches: Sequence[Tensor]) -> None:
    """The old statistics still count: the layer remembers how many batches it has seen, and gives
    yours a weight to match. It has to start afresh."""
    _remeasure(model.eval(), batches, reset=False)
    model.eval()


def counter_not_reset(model: nn.Module, batches: Sequence[Tensor]) -> None:
    """You reset the mean and the variance, but not `num_batches_tracked`, so your batches get
    almost no weight."""
    for layer in _norms(model):
        _tensors(layer)[2].zero_()
        _tensors(layer)[3].fill_(1)
    old_statistics_count(model, batches)


def moving_average(model: nn.Module, batches: Sequence[Tensor]) -> None:
    """You keep the layer's momentum, so the starting values linger and late batches count more
    than early ones. Every batch must have the same weight."""
    _remeasure(model.eval(), batches, average=False)
    model.eval()


@same_as(moving_average)
def moving_average_from_old(model: nn.Module, batches: Sequence[Tensor]) -> None:
    _remeasure(model.eval(), batches, reset=False, average=False)
    model.eval()


@same_as(moving_average)
def ordinary_training_passes(model: nn.Module, batches: Sequence[Tensor]) -> None:
    _remeasure(model.train(), batches, reset=False, average=False)
    model.eval()


def last_batch_only(model: nn.Module, batches: Sequence[Tensor]) -> None:
    """Only the last batch counts: each one overwrites what came before."""
    precise_bn(model, batches[-1:])


def one_large_batch(model: nn.Module, batches: Sequence[Tensor]) -> None:
    """You join the batches into one. With real data that would not fit into memory, so the
    exercise asks for the average of each batch's own statistics."""
    precise_bn(model, [torch.cat(list(batches))])


def dropout_left_on(model: nn.Module, batches: Sequence[Tensor]) -> None:
    """Dropout is active while you measure, which inflates the variance behind it. Only the BN
    layers should be in training mode."""
    _remeasure(model.train(), batches)
    model.eval()


def momentum_not_restored(model: nn.Module, batches: Sequence[Tensor]) -> None:
    """The momentum stays at `None`, so later training would keep a different kind of average."""
    precise_bn(model, batches)
    for layer in _norms(model):
        layer.momentum = None


def default_momentum_restored(model: nn.Module, batches: Sequence[Tensor]) -> None:
    """You set every momentum to 0.1 afterwards. Each layer should get back the one it had."""
    precise_bn(model, batches)
    for layer in _norms(model):
        layer.momentum = 0.1


def left_in_training(model: nn.Module, batches: Sequence[Tensor]) -> None:
    """The BN layers are still in training mode, so the next prediction would ignore the new
    statistics, and change them."""
    _remeasure(model.eval(), batches)


def parameters_reset_too(model: nn.Module, batches: Sequence[Tensor]) -> None:
    """You reset γ and β along with the statistics, and so throw away what they had learned."""
    for layer in _norms(model):
        layer.reset_parameters()
    precise_bn(model, batches)


def misses_layers(model: nn.Module, batches: Sequence[Tensor]) -> None:
    """You miss a BN layer. They can be nested inside other modules, and they come in a 1d and a
    2d kind."""
    _remeasure(model.eval(), batches, layers=_norms(model)[:1])
    model.eval()


PRECISE_BN = Exercise(
    name="precise_bn",
    points=3,
    difficulty="medium",
    minutes=10,
    reference=precise_bn,
    probe=after_recomputing,
    may_change=["model"],
    cases=[one_layer, nested_with_dropout],
    mistakes=[
        stays_in_evaluation,
        stays_in_evaluation_without_reset,
        old_statistics_count,
        counter_not_reset,
        moving_average,
        moving_average_from_old,
        ordinary_training_passes,
        last_batch_only,
        one_large_batch,
        dropout_left_on,
        momentum_not_restored,
        default_momentum_restored,
        left_in_training,
        parameters_reset_too,
        misses_layers,
    ],
    off_limits=["torch.optim.swa_utils.update_bn"],
    hints=[
        "Let the layers do the measuring. Prepare each BN layer, call the model on every batch, "
        "then put things back.",
        "`train()` and `eval()` work on a single layer too. Set the mode of the whole model first, "
        "and then make exceptions.",
        "Before you change the momenta, keep them in a dictionary with the layers as its keys.",
    ],
)


# Freezing


def freeze_batchnorm(model: nn.Module) -> None:
    """Training mode, except that BN layers use and keep their statistics, γ and β."""
    for layer in _norms(model.train()):
        layer.eval().requires_grad_(False)


def after_freezing(answer: Answer, model: nn.Module, x: Tensor) -> dict[str, Any]:
    """Which layers are in which mode, and what can still change."""
    answer(model)
    before = {name: buffer.clone() for name, buffer in model.named_buffers()}
    model(x)
    leaves = {name: layer for name, layer in model.named_modules() if not list(layer.children())}
    return {
        "layers in evaluation mode": _listed(name for name in leaves if not leaves[name].training),
        "frozen parameters": _listed(
            name for name, parameter in model.named_parameters() if not parameter.requires_grad
        ),
        "statistics that a batch moves": _listed(
            name
            for name, now in model.named_buffers()
            if "running" in name and not now.equal(before[name])
        ),
    }


def just_loaded(rng: Rng) -> Arguments:
    """a nested model with dropout, in evaluation mode"""
    return _nested(rng).eval(), *_batches(rng, 1, 5, 2, 3, 4)


def partly_frozen(rng: Rng) -> Arguments:
    """a model in training mode with a frozen convolution, group norm, and BN without γ and β"""
    model = _named(
        conv=nn.Conv2d(2, 4, 1).requires_grad_(False),
        bn1=nn.BatchNorm2d(4, affine=False),
        group_norm=nn.GroupNorm(2, 4),
        bn2=nn.BatchNorm2d(4),
    )
    return model, *_batches(rng, 1, 5, 2, 3, 4)


def statistics_still_move(model: nn.Module) -> None:
    """γ and β are frozen, but the running statistics still move. No gradient changes them: the
    forward pass does, in training mode."""
    freeze_batchnorm(model)
    model.train()


def parameters_still_learn(model: nn.Module) -> None:
    """The statistics are frozen, but γ and β still get gradients. The mode has no say in that."""
    for layer in _norms(model.train()):
        layer.eval()


def beta_still_learns(model: nn.Module) -> None:
    """γ is frozen, but β is not."""
    freeze_batchnorm(model)
    for layer in _norms(model):
        if layer.affine:
            layer.bias.requires_grad_()


def still_uses_the_batch(model: nn.Module) -> None:
    """The running statistics stand still, but the layers do not use them: in training mode they
    go on normalizing with the statistics of the batch."""
    statistics_still_move(model)
    for layer in _norms(model):
        layer.momentum = 0.0


def others_not_training(model: nn.Module) -> None:
    """You leave the other layers in the mode they had, so in a model that was just loaded, dropout
    stays off. Your function takes the place of `model.train()`."""
    for layer in _norms(model):
        layer.eval().requires_grad_(False)


def everything_in_evaluation(model: nn.Module) -> None:
    """The whole model is in evaluation mode, which also switches dropout off."""
    freeze_batchnorm(model)
    model.eval()


def everything_frozen(model: nn.Module) -> None:
    """You freeze every parameter, so nothing is left to fine-tune."""
    freeze_batchnorm(model.requires_grad_(False))


def others_thawed(model: nn.Module) -> None:
    """You make all the other parameters trainable, even those that were frozen on purpose."""
    freeze_batchnorm(model.requires_grad_())


@same_as(misses_layers)
def freezes_top_level_only(model: nn.Module) -> None:
    for layer in model.train().children():
        if isinstance(layer, BatchNorm):
            layer.eval().requires_grad_(False)


FREEZE = Exercise(
    name="freeze_batchnorm",
    points=2,
    difficulty="easy",
    minutes=5,
    reference=freeze_batchnorm,
    probe=after_freezing,
    may_change=["model"],
    cases=[just_loaded, partly_frozen],
    mistakes=[
        statistics_still_move,
        parameters_still_learn,
        beta_still_learns,
        still_uses_the_batch,
        others_not_training,
        everything_in_evaluation,
        everything_frozen,
        others_thawed,
        freezes_top_level_only,
    ],
    hints=[
        "A BN layer changes in two ways, and each has a switch of its own: one for what the "
        "forward pass does, and one for what gradient descent does.",
        "`model.train()` reaches every layer, so the order of your steps matters.",
    ],
)


# Porting from Keras


def from_keras(
    weights: Arrays, momentum: float = 0.99, epsilon: float = 1e-3, scale: bool = True
) -> nn.BatchNorm2d:
    """PyTorch's layer for a Keras layer with these settings and this `get_weights()`."""
    vectors = weights if scale else [np.ones_like(weights[0]), *weights]
    return _filled(nn.BatchNorm2d(len(vectors[0]), epsilon, 1 - momentum), vectors)


def _described(layer: Any) -> dict[str, Any]:
    """The layer's settings and contents."""
    results: dict[str, Any] = {"the type of the result": type(layer).__name__}
    if isinstance(layer, nn.BatchNorm2d):
        results |= {"eps": layer.eps, "momentum": layer.momentum}
        state = layer.state_dict()
        vectors = {name: state[name] for name in state if name != "num_batches_tracked"}
        single = all(vector.dtype == torch.float32 for vector in vectors.values())
        results |= vectors | {"dtype": "float32" if single else "not all float32"}
    return results


def keras_layer(answer: Answer, weights: Arrays, *settings: Any) -> dict[str, Any]:
    """What the ported layer holds, and whether training it would write into the arrays."""
    results = _described(answer(weights, *settings))
    held = [value.numpy() for value in results.values() if isinstance(value, Tensor)]
    shared = any(np.shares_memory(vector, array) for vector in held for array in weights)
    return results | {"memory": "shared with the arrays" if shared else "the layer's own"}


def keras_defaults(rng: Rng) -> Arguments:
    """a layer with the defaults of Keras"""
    return (_vectors(rng, 5),)


def keras_settings(rng: Rng) -> Arguments:
    """four channels, with `momentum=0.7` and `epsilon=0.2`"""
    return _vectors(rng, 4), 0.7, 0.2


def keras_without_gamma(rng: Rng) -> Arguments:
    """a layer with `scale=False`"""
    return _vectors(rng, 6)[1:], 0.9, 1e-3, False


def _altered(layer: nn.BatchNorm2d, **attributes: Any) -> nn.BatchNorm2d:
    for name, value in attributes.items():
        setattr(layer, name, value)
    return layer


def momentum_copied(weights: Arrays, momentum: float = 0.99, *rest: Any) -> nn.BatchNorm2d:
    """You copy the number as it is. There it weights the old value, and in PyTorch the new one, so
    your layer would forget nearly everything with each batch."""
    return from_keras(weights, 1 - momentum, *rest)


def momentum_not_ported(*arguments: Any) -> nn.BatchNorm2d:
    """Your layer has PyTorch's default momentum, so it would forget at another pace."""
    return _altered(from_keras(*arguments), momentum=0.1)


def eps_not_ported(*arguments: Any) -> nn.BatchNorm2d:
    """Your layer has PyTorch's default ε. The weights were trained with the one that is given."""
    return _altered(from_keras(*arguments), eps=1e-5)


def settings_not_ported(*arguments: Any) -> nn.BatchNorm2d:
    """The vectors are right, but ε and the momentum are PyTorch's defaults. They are part of the
    layer too."""
    return _altered(from_keras(*arguments), eps=1e-5, momentum=0.1)


def settings_swapped(*arguments: Any) -> nn.BatchNorm2d:
    """ε and the momentum have changed places. Pass them to PyTorch by name."""
    layer = from_keras(*arguments)
    return _altered(layer, eps=layer.momentum, momentum=layer.eps)


def statistics_not_copied(*arguments: Any) -> nn.BatchNorm2d:
    """You copy γ and β only. The running statistics are not parameters, but evaluation needs
    them."""
    layer = from_keras(*arguments)
    layer.reset_running_stats()
    return layer


def variance_as_std(*arguments: Any) -> nn.BatchNorm2d:
    """You take the root of the variance. Both frameworks store the variance itself."""
    layer = from_keras(*arguments)
    _tensors(layer)[3].sqrt_()
    return layer


def shares_memory(weights: Arrays, *settings: Any) -> nn.BatchNorm2d:
    """Your layer uses the memory of the arrays, so training it would change them as well.
    `torch.from_numpy` and `torch.as_tensor` make no copy."""
    return _altered(from_keras(weights, *settings), running_var=torch.from_numpy(weights[-1]))


def float64_vector(*arguments: Any) -> nn.BatchNorm2d:
    """A vector in your layer is float64, so the layer would refuse float32 images. New NumPy arrays
    are float64, and assigning a tensor keeps its dtype, where `load_state_dict` converts it."""
    return from_keras(*arguments).double()


@same_as(float64_vector)
def float64_ones(
    weights: Arrays, momentum: float = 0.99, epsilon: float = 1e-3, scale: bool = True
) -> nn.BatchNorm2d:
    layer = from_keras(weights, momentum, epsilon, scale)
    return layer if scale else layer.double()


FROM_KERAS = Exercise(
    name="from_keras",
    points=2,
    difficulty="easy",
    minutes=7,
    reference=from_keras,
    probe=keras_layer,
    cases=[keras_defaults, keras_settings, keras_without_gamma],
    mistakes=[
        momentum_copied,
        momentum_not_ported,
        eps_not_ported,
        settings_not_ported,
        settings_swapped,
        statistics_not_copied,
        variance_as_std,
        shares_memory,
        float64_vector,
        float64_ones,
    ],
    hints=[
        "Write down the update of the running mean in both conventions. Which PyTorch momentum "
        "gives the old value the same weight?",
        "PyTorch's names are `weight`, `bias`, `running_mean` and `running_var`. A layer without "
        "γ acts like one whose γ changes nothing.",
    ],
)


# Porting from Caffe


def from_caffe(
    blobs: Arrays, scale_blobs: Arrays, fraction: float = 0.999, eps: float = 1e-5
) -> nn.BatchNorm2d:
    """PyTorch's layer for Caffe's BatchNorm layer and the Scale layer after it."""
    mean_sum, var_sum, (total,) = blobs
    factor = 1 / total if total else 0
    gamma, beta = (*scale_blobs, np.zeros_like(mean_sum))[:2]
    return from_keras([gamma, beta, factor * mean_sum, factor * var_sum], fraction, eps)


def caffe_layer(
    answer: Answer, blobs: Arrays, scale_blobs: Arrays, *settings: Any
) -> dict[str, Any]:
    """What the ported layer holds."""
    return _described(answer(blobs, scale_blobs, *settings))


def _blobs(rng: Rng, channels: int, total: float) -> tuple[list[Array], list[Array]]:
    gamma, beta, mean, var = _vectors(rng, channels)
    return [total * mean, total * var, np.array([total], np.float32)], [gamma, beta]


def caffe_defaults(rng: Rng) -> Arguments:
    """a layer with the defaults of Caffe, after 1,000 batches"""
    return _blobs(rng, 5, 632.3)


def caffe_settings(rng: Rng) -> Arguments:
    """three channels, with `fraction=0.7` and `eps=0.2`"""
    return *_blobs(rng, 3, 2.19), 0.7, 0.2


def no_bias_term(rng: Rng) -> Arguments:
    """a Scale layer without a bias"""
    blobs, scale_blobs = _blobs(rng, 4, 999.98)
    return blobs, scale_blobs[:1]


def zero_total(rng: Rng) -> Arguments:
    """a layer whose third blob is zero"""
    blobs, scale_blobs = _blobs(rng, 2, 1)
    return _divided_by(0, blobs), scale_blobs


def _divided_by(divisor: float, blobs: Arrays) -> Arrays:
    return [*blobs[:2], np.array([divisor], np.float32)]


def third_blob_ignored(blobs: Arrays, *rest: Any) -> nn.BatchNorm2d:
    """You take the first two blobs for the mean and the variance. They are weighted sums, up to a
    thousand times too large."""
    return from_caffe(_divided_by(1, blobs), *rest)


def multiplies_by_third_blob(blobs: Arrays, *rest: Any) -> nn.BatchNorm2d:
    """You multiply by the third blob. It is often called a scale factor, but it is the sum of the
    weights in an average."""
    total = blobs[2][0]
    return from_caffe(_divided_by(1 / total if total else 0, blobs), *rest)


def variance_not_divided(blobs: Arrays, *rest: Any) -> nn.BatchNorm2d:
    """You turn the first sum into an average, but not the second."""
    return from_caffe([blobs[0], blobs[1] * blobs[2], blobs[2]], *rest)


def assumes_long_training(
    blobs: Arrays, scale_blobs: Arrays, fraction: float = 0.999, eps: float = 1e-5
) -> nn.BatchNorm2d:
    """You assume that the weights add up to 1/(1 − f). That is only their limit after very many
    batches. The third blob holds their actual sum."""
    return from_caffe(_divided_by(1 / (1 - fraction), blobs), scale_blobs, fraction, eps)


def _with_zero_handled(mistake: Answer) -> Answer:
    """An answer that is right when Caffe's third blob is zero, and otherwise makes `mistake`."""

    @same_as(mistake)
    def unless_zero(blobs: Arrays, *rest: Any) -> Any:
        return (mistake if blobs[2][0] else from_caffe)(blobs, *rest)

    return unless_zero


def divides_by_zero(blobs: Arrays, *rest: Any) -> nn.BatchNorm2d:
    """When the third blob is zero, you divide by it. Caffe uses zero for both statistics then."""
    mean_sum, var_sum, total = blobs
    return from_caffe(_divided_by(1, [mean_sum / total, var_sum / total]), *rest)


def zero_total_as_one(blobs: Arrays, *rest: Any) -> nn.BatchNorm2d:
    """When the third blob is zero, you keep the sums as they are. Caffe uses zero for both
    statistics then, whatever the other blobs hold."""
    return from_caffe(_divided_by(blobs[2][0] or 1, blobs), *rest)


def scale_layer_ignored(blobs: Arrays, scale_blobs: Arrays, *rest: Any) -> nn.BatchNorm2d:
    """Your γ and β are still 1 and 0. Caffe keeps them in the Scale layer."""
    return from_caffe(blobs, [np.ones_like(blobs[0])], *rest)


def bias_term_ignored(blobs: Arrays, scale_blobs: Arrays, *rest: Any) -> nn.BatchNorm2d:
    """Your β is always 0, even when the Scale layer has a second blob."""
    return from_caffe(blobs, scale_blobs[:1], *rest)


@same_as(momentum_copied)
def fraction_copied(
    blobs: Arrays, scale_blobs: Arrays, fraction: float = 0.999, eps: float = 1e-5
) -> nn.BatchNorm2d:
    return from_caffe(blobs, scale_blobs, 1 - fraction, eps)


@same_as(momentum_not_ported)
def fraction_not_ported(*arguments: Any) -> nn.BatchNorm2d:
    return _altered(from_caffe(*arguments), momentum=0.1)


@same_as(eps_not_ported)
def caffe_eps_not_ported(*arguments: Any) -> nn.BatchNorm2d:
    return _altered(from_caffe(*arguments), eps=1e-5)


def eps_of_keras(
    blobs: Arrays, scale_blobs: Arrays, fraction: float = 0.999, eps: float = 1e-5
) -> nn.BatchNorm2d:
    """Your ε is always 1e-3, the default of Keras. Pass `eps` on."""
    return from_caffe(blobs, scale_blobs, fraction, 1e-3)


FROM_CAFFE = Exercise(
    name="from_caffe",
    points=2,
    difficulty="medium",
    minutes=7,
    reference=from_caffe,
    probe=caffe_layer,
    cases=[caffe_defaults, caffe_settings, no_bias_term, zero_total],
    mistakes=[
        third_blob_ignored,
        multiplies_by_third_blob,
        variance_not_divided,
        assumes_long_training,
        divides_by_zero,
        zero_total_as_one,
        scale_layer_ignored,
        bias_term_ignored,
        fraction_copied,
        fraction_not_ported,
        caffe_eps_not_ported,
        eps_of_keras,
        *map(_with_zero_handled, (third_blob_ignored, assumes_long_training)),
    ],
    hints=[
        "Suppose that every batch has mean 5. What do the first and the third blob hold after one "
        "batch, and after two? How do you get the 5 back?",
        "`fraction` weights the old value, just as the momentum of Keras does. Once you have the "
        "four vectors, your `from_keras` can do the rest.",
    ],
)
