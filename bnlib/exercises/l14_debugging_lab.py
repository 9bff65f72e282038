"""Cases and named mistakes for lesson 14, the debugging lab.

A fault has many repairs, so the probes report how a repair behaves and not how it is written. The
learner reads the names of cases and results before finding the cause, so these do not name it.
"""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from bnlib.checker import Exercise, Rng, same_as
from bnlib.checker.exercise import Answer
from bnlib.exercises import suspects
from bnlib.exercises.batches import batch, signed
from bnlib.exercises.suspects import Batch, descend

Arguments = tuple[Any, ...]
Results = dict[str, Any]


def _tensor(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def _norms(model: nn.Module) -> list[nn.BatchNorm1d]:
    return [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm1d)]


def _block(rng: Rng, inputs: int, outputs: int) -> nn.Sequential:
    """Linear, batch norm and ReLU, with none of the values that a new layer has."""
    norm = nn.BatchNorm1d(outputs)
    learned = {
        "weight": _tensor(signed(rng, outputs) / 2),
        "bias": _tensor(rng.uniform(0.3, 0.8, outputs)),
        "running_mean": _tensor(signed(rng, outputs) / 4),
        "running_var": _tensor(rng.uniform(1.5, 3, outputs)),
    }
    norm.load_state_dict(norm.state_dict() | learned)
    return nn.Sequential(nn.Linear(inputs, outputs), norm, nn.ReLU())


def _returned_model(value: Any) -> nn.Module:
    if not isinstance(value, nn.Module):
        raise TypeError(f"Your function returns {type(value).__name__}, and should return a model.")
    return value


def _same_numbers(model: nn.Module, other: nn.Module) -> bool:
    ours, theirs = model.state_dict(), other.state_dict()
    return ours.keys() == theirs.keys() and all(ours[name].equal(theirs[name]) for name in ours)


def _design(model: nn.Module, sizes: list[int]) -> str:
    """Whether a repair kept the architecture: "kept", or else what it changed.

    It must have linear layers of these sizes, and a batch norm and an activation per hidden layer.
    """
    layers = list(model.modules())
    linear = [each for each in layers if isinstance(each, nn.Linear)]
    if [each.in_features for each in linear] + [each.out_features for each in linear[-1:]] != sizes:
        return "other linear layers"
    if len(_norms(model)) != len(sizes) - 2:
        return "not one BatchNorm1d per hidden layer"
    return "kept" if _is_nonlinear(model, sizes[0]) else "no activations"


def _is_nonlinear(model: nn.Module, inputs: int) -> bool:
    # Run the model instead of counting its ReLU modules: one may be shared by all layers, or the
    # model may call a function.
    x = torch.randn(8, inputs)
    twin = copy.deepcopy(model).eval()
    with torch.no_grad():
        ahead, zero, behind = twin(torch.cat([x, 0 * x, -x]) * 10).chunk(3)
    return not torch.allclose(ahead + behind, 2 * zero, atol=1e-4)


def _independence(model: nn.Module, x: Tensor) -> str:
    """Whether an example's scores in evaluation are repeatable, and independent of its batch."""
    model.eval()
    with torch.no_grad():
        scores = model(x)
        if not torch.allclose(model(x), scores, atol=1e-4):
            return "random"
        alone = torch.allclose(model(x[:3]), scores[:3], atol=1e-4)
    return "repeatable" if alone else "dependent on the other examples"


# Case 1: evaluation in training mode


def repair_predict(model: nn.Module, batches: list[Tensor]) -> Tensor:
    """The scores of a copy in evaluation mode."""
    return suspects.predict(copy.deepcopy(model).eval(), batches)


def _scoring(rng: Rng, sizes: list[int], *extra: nn.Module) -> Arguments:
    model = nn.Sequential(_block(rng, 4, 6), _block(rng, 6, 5), *extra, nn.Linear(5, 3))
    return model, list(_tensor(batch(rng, sum(sizes), 4)).split(sizes))


def during_training(rng: Rng) -> Arguments:
    """a model like the one in the lesson"""
    return _scoring(rng, [7, 7, 2])


def with_other_layers(rng: Rng) -> Arguments:
    """a model with further kinds of layer"""
    return _scoring(rng, [6, 2], nn.Dropout(0.5))


def in_service(rng: Rng) -> Arguments:
    """a model that is in service, with examples arriving one by one"""
    model, batches = _scoring(rng, [1, 1, 1])
    return model.eval(), batches


def partly_in_service(rng: Rng) -> Arguments:
    """a model of which only a part is being trained"""
    model, batches = _scoring(rng, [7, 2])
    model[0].eval()
    return model, batches


def _probe_predict(answer: Answer, model: nn.Module, batches: list[Tensor]) -> Results:
    before = copy.deepcopy(model)
    scores = answer(model, batches)

    def settings(of: nn.Module) -> list[Any]:
        flags = [each.training for each in of.modules()]
        return [repr(of), flags, [each.requires_grad for each in of.parameters()]]

    return {
        "scores": scores,
        "the model's numbers": "as found" if _same_numbers(model, before) else "changed",
        "the model's settings": "as found" if settings(model) == settings(before) else "changed",
    }


def symptom_remains(model: nn.Module, batches: list[Tensor]) -> Tensor:
    """The symptom is still there: this behaves like the suspect. Measure before you change more."""
    return suspects.predict(model, batches)


def one_large_batch(model: nn.Module, batches: list[Tensor]) -> Tensor:
    """One large batch hides the symptom, but each score still depends on the other examples."""
    return suspects.predict(model, [torch.cat(batches)])


@same_as(one_large_batch)
def one_large_batch_on_a_copy(model: nn.Module, batches: list[Tensor]) -> Tensor:
    return one_large_batch(copy.deepcopy(model), batches)


def only_protects_model(model: nn.Module, batches: list[Tensor]) -> Tensor:
    """The model is unharmed now, but each score still depends on the rest of its batch."""
    return suspects.predict(copy.deepcopy(model), batches)


def left_in_eval(model: nn.Module, batches: list[Tensor]) -> Tensor:
    """The scores are right, but training would carry on in evaluation mode."""
    return suspects.predict(model.eval(), batches)


def always_back_to_train(model: nn.Module, batches: list[Tensor]) -> Tensor:
    """You switch to training mode afterwards, even for a model that did not arrive in it."""
    scores = suspects.predict(model.eval(), batches)
    model.train()
    return scores


def restores_one_flag(model: nn.Module, batches: list[Tensor]) -> Tensor:
    """You remember the mode of the whole model, but each layer has a `training` flag of its own.
    A part that was kept in evaluation mode on purpose comes back in training mode."""
    was_training = model.training
    scores = suspects.predict(model.eval(), batches)
    model.train(was_training)
    return scores


def only_batch_norm_switched(model: nn.Module, batches: list[Tensor]) -> Tensor:
    """You switch the BN layers alone. Other layers, such as dropout, have two modes too."""
    twin = copy.deepcopy(model)
    for norm in _norms(twin):
        norm.eval()
    return suspects.predict(twin, batches)


PREDICT = Exercise(
    name="repair_predict",
    points=2,
    difficulty="easy",
    minutes=5,
    reference=repair_predict,
    probe=_probe_predict,
    may_change=("model",),
    cases=[during_training, with_other_layers, in_service, partly_in_service],
    mistakes=[
        symptom_remains,
        one_large_batch,
        one_large_batch_on_a_copy,
        only_protects_model,
        left_in_eval,
        always_back_to_train,
        restores_one_flag,
        only_batch_norm_switched,
    ],
    hints=[
        "Score one digit in two different batches. Which layer lets its neighbours have a say, "
        "and when is it supposed to stop doing so?",
        "Print `model.training`. `torch.no_grad()` switches off gradients, and nothing else.",
        "Each of `model.modules()` has its own `training` flag. Put them all back afterwards, or "
        "work on a `copy.deepcopy` of the model.",
    ],
)


# Case 2: a momentum in another framework's convention

SLOWEST = 0.004
"""With a smaller share per batch, over a tenth of the old statistics outlasts 500 steps."""
FASTEST = 0.4
"""A share s leaves √(s / (2 − s)) of one batch's noise in the average, which is half at 0.4."""


def _classifier_with(sizes: tuple[int, int, int], momentum: float | None) -> nn.Sequential:
    model = suspects.classifier(*sizes)
    for norm in _norms(model):
        norm.momentum = momentum
    return model


def repair_classifier(inputs: int, width: int, classes: int) -> nn.Module:
    """The suspect, with Keras's momentum translated."""
    return _classifier_with((inputs, width, classes), 1 - 0.99)


def narrow_classifier(rng: Rng) -> Arguments:
    """a small network"""
    return 5, 12, 3


def other_classifier(rng: Rng) -> Arguments:
    """a network of other sizes"""
    return 14, 9, 4


def _share_of_one_batch(norm: nn.BatchNorm1d) -> float:
    """How far one training batch pulls the layer's mean towards its own, late in a run."""
    if norm.running_mean is None or norm.num_batches_tracked is None:
        return 0.0
    norm.running_mean.zero_()
    norm.num_batches_tracked.fill_(10_000)
    norm(torch.ones(2, norm.num_features))
    return float(norm.running_mean.mean())


def _probe_classifier(answer: Answer, inputs: int, width: int, classes: int) -> Results:
    model = _returned_model(answer(inputs, width, classes))
    design = _design(model, [inputs, width, width, width, classes])
    if design != "kept":
        return {"layers": design}
    predictions = _independence(model, torch.randn(16, inputs))
    shares = [_share_of_one_batch(norm) for norm in _norms(model.train())]
    if max(shares) > FASTEST + 1e-6:
        progress = "jumpy" if min(shares) > FASTEST + 1e-6 else "calmer, but still jumpy"
    elif min(shares) < SLOWEST:
        progress = "far behind the training" if min(shares) else "cut off from the training"
    else:
        progress = "steady"
    return {"layers": design, "predictions": predictions, "validation": progress}


@same_as(symptom_remains)
def same_classifier(inputs: int, width: int, classes: int) -> nn.Module:
    return suspects.classifier(inputs, width, classes)


def some_layers_missed(inputs: int, width: int, classes: int) -> nn.Module:
    """You have found the cause, and repaired it in only some of the layers."""
    model = suspects.classifier(inputs, width, classes)
    _norms(model)[0].momentum = 0.1
    return model


def never_updates(inputs: int, width: int, classes: int) -> nn.Module:
    """Nothing jumps, because the running statistics never leave their starting values."""
    return _classifier_with((inputs, width, classes), 0.0)


def remembers_too_long(inputs: int, width: int, classes: int) -> nn.Module:
    """Your running statistics are calm, but they describe weights that the network had thousands
    of steps ago. A tiny momentum does that, and so does `None`, which never forgets."""
    return _classifier_with((inputs, width, classes), None)


def _untracked(model: nn.Module) -> nn.Module:
    for norm in _norms(model):
        norm.track_running_stats = False
        norm.running_mean = norm.running_var = None
    return model


def no_running_statistics(inputs: int, width: int, classes: int) -> nn.Module:
    """Without running statistics, BN uses the batch's own even in evaluation. The symptom goes,
    and the fault of case 1 takes its place."""
    return _untracked(suspects.classifier(inputs, width, classes))


def _without_norms(model: nn.Sequential) -> nn.Module:
    return nn.Sequential(*(each for each in model if not isinstance(each, nn.BatchNorm1d)))


def removes_batch_norm(inputs: int, width: int, classes: int) -> nn.Module:
    """Each hidden layer must keep one `BatchNorm1d`. The layer is not at fault, only its use."""
    return _without_norms(suspects.classifier(inputs, width, classes))


CLASSIFIER = Exercise(
    name="repair_classifier",
    points=2,
    difficulty="medium",
    minutes=5,
    reference=repair_classifier,
    probe=_probe_classifier,
    cases=[narrow_classifier, other_classifier],
    mistakes=[
        same_classifier,
        some_layers_missed,
        never_updates,
        remembers_too_long,
        no_running_statistics,
        removes_batch_norm,
    ],
    hints=[
        "With a learning rate of 0 no parameter moves. Compare `state_dict()` before and after "
        "one such step: what does move, and how far?",
        "Print the model, to see the names of the numbers that the BN layers were given. What "
        "share of the running mean comes from the very last batch?",
        "Those numbers are the defaults of Keras, whose momentum weights the old value. "
        "PyTorch's weights the new one.",
    ],
)


# Case 3: a frozen backbone whose statistics move


def _teach(backbone: nn.Module, head: nn.Module, batches: list[Batch]) -> None:
    """Train only the head, and leave the modes of both parts as they are."""
    model = nn.Sequential(backbone.requires_grad_(False), head)
    for x, y in batches:
        descend(model, x, y)


def repair_add_task(backbone: nn.Module, head: nn.Module, batches: list[Batch]) -> None:
    """Train the head, with the backbone in evaluation mode."""
    _teach(backbone.eval(), head.train(), batches)


def _new_task(rng: Rng, backbone: nn.Module, head: nn.Module) -> Arguments:
    x, y = _tensor(batch(rng, 24, 4)), torch.as_tensor(rng.integers(0, 3, 24))
    return backbone, head, list(zip(x.split(8), y.split(8), strict=True))


def linear_head(rng: Rng) -> Arguments:
    """a backbone and a head like those in the lesson"""
    return _new_task(rng, _block(rng, 4, 6), nn.Linear(6, 3))


def deeper_parts(rng: Rng) -> Arguments:
    """a backbone made of blocks, and a head with a hidden layer"""
    backbone = nn.Sequential(_block(rng, 4, 7), _block(rng, 7, 6))
    return _new_task(rng, backbone, nn.Sequential(*_block(rng, 6, 5), nn.Linear(5, 3)))


def backbone_from_service(rng: Rng) -> Arguments:
    """a backbone that comes straight from service"""
    return _new_task(rng, _block(rng, 4, 6).eval(), nn.Linear(6, 3))


def backbone_with_other_layers(rng: Rng) -> Arguments:
    """a backbone with further kinds of layer"""
    return _new_task(rng, nn.Sequential(*_block(rng, 4, 6), nn.Dropout(0.5)), nn.Linear(6, 3))


def _probe_add_task(
    answer: Answer, backbone: nn.Module, head: nn.Module, batches: list[Batch]
) -> Results:
    answer(backbone, head, batches)
    with torch.no_grad():
        features = backbone.eval()(batches[0][0])
        return {"features for the old heads": features, "new scores": head.eval()(features)}


@same_as(symptom_remains)
def same_add_task(backbone: nn.Module, head: nn.Module, batches: list[Batch]) -> None:
    suspects.add_task(backbone, head, batches)


def head_learns_other_features(backbone: nn.Module, head: nn.Module, batches: list[Batch]) -> None:
    """The old heads are safe, but the new one learns from features that were normalized with each
    batch's statistics. In service it will be given different ones."""
    suspects.add_task(copy.deepcopy(backbone), head, batches)


def head_in_eval_too(backbone: nn.Module, head: nn.Module, batches: list[Batch]) -> None:
    """You put the head into evaluation mode as well, so a BN layer in the head learns nothing
    about its input."""
    _teach(backbone.eval(), head.eval(), batches)


def backbone_learns(backbone: nn.Module, head: nn.Module, batches: list[Batch]) -> None:
    """Now the backbone's parameters move. Evaluation mode does not stop gradients."""
    for x, y in batches:
        descend(nn.Sequential(backbone.eval(), head), x, y)


def nested_layers_missed(backbone: nn.Module, head: nn.Module, batches: list[Batch]) -> None:
    """You reach only the backbone's direct children. BN layers inside its blocks still move."""
    for layer in backbone.train().children():
        if isinstance(layer, nn.BatchNorm1d):
            layer.eval()
    _teach(backbone, head, batches)


@same_as(only_batch_norm_switched)
def only_backbones_norms_switched(
    backbone: nn.Module, head: nn.Module, batches: list[Batch]
) -> None:
    for norm in _norms(backbone):
        norm.eval()
    _teach(backbone, head, batches)


def mode_left_to_chance(backbone: nn.Module, head: nn.Module, batches: list[Batch]) -> None:
    """You no longer switch the backbone to training mode, but it may well arrive in it."""
    _teach(backbone, head, batches)


ADD_TASK = Exercise(
    name="repair_add_task",
    points=2,
    difficulty="medium",
    minutes=6,
    reference=repair_add_task,
    probe=_probe_add_task,
    may_change=("backbone", "head"),
    cases=[linear_head, deeper_parts, backbone_from_service, backbone_with_other_layers],
    mistakes=[
        same_add_task,
        head_learns_other_features,
        head_in_eval_too,
        backbone_learns,
        nested_layers_missed,
        only_backbones_norms_switched,
        mode_left_to_chance,
    ],
    hints=[
        "`parameters()` is not all that a model remembers. Compare the backbone's whole "
        "`state_dict()` before and after.",
        "Running statistics are not changed by gradients, but by each forward pass in training "
        "mode. And `train()` reaches every layer inside the model that it is called on.",
    ],
)


# Case 4: sorted batches


def _cut(x: Tensor, y: Tensor, order: Any, batch_size: int) -> list[Batch]:
    return [(x[rows], y[rows]) for rows in torch.as_tensor(order).split(batch_size)]


def repair_epoch(x: Tensor, y: Tensor, batch_size: int, rng: Rng) -> list[Batch]:
    """Batches from a shuffle of the examples themselves."""
    return _cut(x, y, rng.permutation(len(y)), batch_size)


def _archive(rng: Rng, labels: list[int], counts: list[int], batch_size: int) -> Arguments:
    y = torch.as_tensor(np.repeat(labels, counts))
    # The first feature numbers the rows, so that the probe can tell which are in a batch.
    x = _tensor(np.column_stack([np.arange(len(y)), rng.normal(size=(len(y), 2))]))
    return x, y, batch_size, rng


def small_archive(rng: Rng) -> Arguments:
    """a small archive"""
    return _archive(rng, [0, 1, 2, 3], [120] * 4, 40)


def other_archive(rng: Rng) -> Arguments:
    """an archive with classes of different sizes"""
    return _archive(rng, [2, 0, 1], [270, 180, 90], 30)


def _probe_epoch(answer: Answer, x: Tensor, y: Tensor, batch_size: int, rng: Rng) -> Results:
    result = answer(x, y, batch_size, rng)
    if result is None:
        raise TypeError("Your function returns None, and should return the batches.")
    batches = [(torch.as_tensor(images), torch.as_tensor(labels)) for images, labels in result]
    rows = torch.cat([images[:, 0] for images, _ in batches]).long()
    labels = torch.cat([labels for _, labels in batches])
    sizes = {len(images) for images, _ in batches}

    # The share of a batch's labels that would have to change for it to look like the whole.
    whole = y.bincount() / len(y)
    shares = [
        y[images[:, 0].long()].bincount(minlength=len(whole)) / len(images) for images, _ in batches
    ]
    bias = float((torch.stack(shares) - whole).abs().sum(1).mean() / 2)
    return {
        "training": "sound" if bias < 0.2 else "better, but harmed" if bias < 0.6 else "harmed",
        "examples": "each once" if sorted(rows.tolist()) == [*range(len(y))] else "not each once",
        "labels": "with their images" if labels.equal(y[rows]) else "with other images",
        "batch size": "as asked" if sizes == {batch_size} else "another",
    }


@same_as(symptom_remains)
def same_epoch(x: Tensor, y: Tensor, batch_size: int, rng: Rng) -> list[Batch]:
    return suspects.epoch(x, y, batch_size, rng)


def mixes_too_little(x: Tensor, y: Tensor, batch_size: int, rng: Rng) -> list[Batch]:
    """Your batches are more varied, but each still draws on a part of the archive only. A small
    shuffle buffer does this. Any example must be able to meet any other."""
    halves = np.split(np.arange(len(y)), 2)
    return _cut(x, y, np.concatenate([rng.permutation(half) for half in halves]), batch_size)


def labels_come_apart(x: Tensor, y: Tensor, batch_size: int, rng: Rng) -> list[Batch]:
    """The images are shuffled, but their labels do not follow them. Use one order for both."""
    return _cut(x[rng.permutation(len(y))], y, np.arange(len(y)), batch_size)


def examples_lost_or_repeated(x: Tensor, y: Tensor, batch_size: int, rng: Rng) -> list[Batch]:
    """The batches are well mixed, but not every example comes exactly once. Drawing with
    replacement does that, and so does a new draw for each batch."""
    return _cut(x, y, rng.integers(0, len(y), len(y)), batch_size)


def other_batch_size(x: Tensor, y: Tensor, batch_size: int, rng: Rng) -> list[Batch]:
    """Your batches do not have `batch_size` examples. Their size is not the fault."""
    return [(x, y)]


@same_as(other_batch_size)
def larger_slices(x: Tensor, y: Tensor, batch_size: int, rng: Rng) -> list[Batch]:
    return suspects.epoch(x, y, 2 * batch_size, rng)


EPOCH = Exercise(
    name="repair_epoch",
    points=2,
    difficulty="easy",
    minutes=5,
    reference=repair_epoch,
    probe=_probe_epoch,
    cases=[small_archive, other_archive],
    mistakes=[
        same_epoch,
        mixes_too_little,
        labels_come_apart,
        examples_lost_or_repeated,
        other_batch_size,
        larger_slices,
    ],
    hints=[
        "The model is the same in both runs, so look at what it is fed. Print the labels of a "
        "few batches.",
        "`epoch` does shuffle something. Do two examples that share a batch ever part?",
    ],
)


# Case 5: statistics that belong to other weights

CLOSE_ENOUGH = 0.1


def repair_merge(models: list[nn.Module], batches: list[Batch]) -> nn.Module:
    """The average of the parameters, with statistics that were measured for it."""
    merged = suspects.merge(models, batches)
    update_bn(batches, merged)
    return merged


def _snapshots(rng: Rng, count: int) -> Arguments:
    x = _tensor(rng.normal(1, 3, (8, 128, 4)))
    x[0] -= 1.5  # so that neither the first batch nor the last can pass for all of them
    x[-1] += 1.5
    models = []
    for _ in range(count):
        model = nn.Sequential(_block(rng, 4, 6), _block(rng, 6, 5), nn.Linear(5, 3))
        for norm in _norms(model):
            norm.weight.data.abs_()  # signs that cancel would leave the average no signal
        update_bn([x.flatten(0, 1)], model)
        for norm in _norms(model):
            assert norm.num_batches_tracked is not None
            norm.num_batches_tracked.fill_(500)
        models.append(model)
    return models, [(each, torch.as_tensor(rng.integers(0, 3, len(each)))) for each in x]


def three_models(rng: Rng) -> Arguments:
    """three models that lie far apart"""
    return _snapshots(rng, 3)


def two_saved_models(rng: Rng) -> Arguments:
    """two models that were saved for service"""
    models, batches = _snapshots(rng, 2)
    return [model.eval() for model in models], batches


def _probe_merge(answer: Answer, models: list[nn.Module], batches: list[Batch]) -> Results:
    ideal = suspects.merge(models, batches).train()
    merged = _returned_model(answer(models, batches))
    pairs = zip(merged.parameters(), ideal.parameters(), strict=False)
    averaged = all(torch.allclose(ours, theirs, atol=1e-5) for ours, theirs in pairs)

    x = torch.cat([images for images, _ in batches])
    rows = x[:, 0] > 1  # a lopsided sample, whose own statistics would not do
    with torch.no_grad():
        want, got = ideal(x), merged.eval()(x[rows])
    error = float((got - want[rows]).square().mean().sqrt() / want.var(0).mean().sqrt())
    settings = [[repr(norm) for norm in _norms(model)] for model in (merged, ideal)]
    return {
        "scores": "sound" if error <= CLOSE_ENOUGH else f"off by {error:.1%}",
        "parameters": "the average" if averaged else "not the average",
        "settings": "kept" if settings[0] == settings[1] else "changed",
    }


@same_as(symptom_remains)
def same_merge(models: list[nn.Module], batches: list[Batch]) -> nn.Module:
    return suspects.merge(models, batches)


def averages_statistics(models: list[nn.Module], batches: list[Batch]) -> nn.Module:
    """You average the running statistics too. That is close for models that are close, but the
    variance under the average weights is not the average of the variances."""
    merged = suspects.merge(models, batches)
    for name, buffer in merged.named_buffers():
        buffer.copy_(torch.stack([model.get_buffer(name) for model in models]).float().mean(0))
    return merged


def _passed_through(
    models: list[nn.Module], batches: list[Batch], reset: bool, **settings: Any
) -> nn.Module:
    """The suspect's model, after a pass over the batches with other settings in its BN layers."""
    merged = suspects.merge(models, batches).train()
    for norm in _norms(merged):
        vars(norm).update(settings)
        if reset:
            norm.reset_running_stats()
    with torch.no_grad():
        for x, _ in batches:
            merged(x)
    return merged


def _with_default_momentum(model: nn.Module) -> nn.Module:
    for norm in _norms(model):
        norm.momentum = 0.1
    return model


def only_resets(models: list[nn.Module], batches: list[Batch]) -> nn.Module:
    """Mean 0 and variance 1 fit the new weights no better than the old statistics did."""
    return _passed_through(models, [], reset=True)


def old_statistics_linger(models: list[nn.Module], batches: list[Batch]) -> nn.Module:
    """The right idea, but your running averages still hold much of what they started from. At
    momentum 0.1, eight batches leave 43% of it."""
    return _passed_through(models, batches, reset=False)


@same_as(old_statistics_linger)
def reset_values_linger(models: list[nn.Module], batches: list[Batch]) -> nn.Module:
    return _passed_through(models, batches, reset=True)


def count_not_reset(models: list[nn.Module], batches: list[Batch]) -> nn.Module:
    """With `momentum=None` a batch counts for 1 / `num_batches_tracked`, and that counter still
    includes the whole of training."""
    return _with_default_momentum(_passed_through(models, batches, reset=False, momentum=None))


def one_batch_only(models: list[nn.Module], batches: list[Batch]) -> nn.Module:
    """Your statistics are those of one batch alone. All the batches should count."""
    return repair_merge(models, batches[-1:])


@same_as(one_batch_only)
def first_batch_only(models: list[nn.Module], batches: list[Batch]) -> nn.Module:
    return repair_merge(models, batches[:1])


def momentum_not_restored(models: list[nn.Module], batches: list[Batch]) -> nn.Module:
    """The scores are right, but a setting of the BN layers, such as the momentum, is left changed.
    Further training would suffer from it."""
    return _passed_through(models, batches, reset=True, momentum=None)


def mode_not_set(models: list[nn.Module], batches: list[Batch]) -> nn.Module:
    """It works only for models that arrive in training mode. In evaluation mode, a forward pass
    leaves the statistics alone."""
    return (repair_merge if models[-1].training else suspects.merge)(models, batches)


@same_as(mode_not_set)
def mode_not_set_after_reset(models: list[nn.Module], batches: list[Batch]) -> nn.Module:
    return (repair_merge if models[-1].training else only_resets)(models, batches)


def no_average(models: list[nn.Module], batches: list[Batch]) -> nn.Module:
    """You return one of the models. It works, but the gain of averaging is gone."""
    return copy.deepcopy(models[-1])


MERGE = Exercise(
    name="repair_merge",
    points=3,
    difficulty="hard",
    minutes=7,
    reference=repair_merge,
    probe=_probe_merge,
    cases=[three_models, two_saved_models],
    mistakes=[
        same_merge,
        averages_statistics,
        only_resets,
        old_statistics_linger,
        reset_values_linger,
        count_not_reset,
        one_batch_only,
        first_batch_only,
        momentum_not_restored,
        mode_not_set,
        mode_not_set_after_reset,
        no_average,
    ],
    hints=[
        "Are the averaged weights really bad? Score a copy of the merged model in training mode, "
        "on one large batch.",
        "Compare a BN layer's `running_var` with the variance of what it receives. For which "
        "weights was it measured?",
        "No data has ever passed through these weights, so send some through. Lesson 13 names "
        "PyTorch's tool for that, and you may use it.",
    ],
)


# Case 6: dropout before batch norm

SMALLEST_VARIANCE_RATIO = 0.8


def _tower_of(
    sizes: tuple[int, int, int, int], rearrange: Callable[..., Iterable[nn.Module]]
) -> nn.Sequential:
    """The suspect, with `rearrange(linear, relu, dropout, norm)` in the place of each block."""
    *hidden, last = suspects.tower(*sizes)
    blocks = (rearrange(*hidden[start : start + 4]) for start in range(0, len(hidden), 4))
    return nn.Sequential(*(layer for block in blocks for layer in block), last)


def repair_tower(inputs: int, width: int, classes: int, depth: int) -> nn.Module:
    """The suspect, with each dropout after its batch norm."""
    sizes = (inputs, width, classes, depth)
    return _tower_of(sizes, lambda linear, relu, dropout, norm: (linear, relu, norm, dropout))


def tower_of_three(rng: Rng) -> Arguments:
    """a tower of three hidden layers"""
    return 20, 64, 4, 3


def tower_of_two(rng: Rng) -> Arguments:
    """a tower of other sizes"""
    return 30, 48, 3, 2


def _variance_ratios(model: nn.Module, inputs: int) -> list[float]:
    """For each batch norm, the variance of its input in service over that in training."""
    variances: list[float] = []
    outputs: dict[nn.Module, Tensor] = {}

    def measure(norm: nn.Module, given: tuple[Tensor], _: Tensor) -> Tensor:
        variances.append(float(given[0].var(0).mean()))
        # Both passes carry on from the first one's output, so that no layer inherits a shift.
        standard = nn.functional.batch_norm(given[0], None, None, training=True)
        return outputs.setdefault(norm, standard).clone()

    for norm in _norms(model):
        norm.register_forward_hook(measure)
    with torch.no_grad():
        # The units of a trained layer agree with each other, so that the next layer averages their
        # noise away. Those of a new layer do not, and only the last could be followed by dropout.
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                layer.weight.fill_(layer.in_features**-0.5)
        x = torch.linspace(-2, 2, 256).outer(torch.ones(inputs))
        model.eval()(x)
        model.train()(x)
    served, trained = np.split(np.array(variances), 2)
    return list(served / trained)


def _probe_tower(answer: Answer, inputs: int, width: int, classes: int, depth: int) -> Results:
    model = _returned_model(answer(inputs, width, classes, depth))
    design = _design(model, [inputs, *[width] * depth, classes])
    if design != "kept":
        return {"layers": design}
    predictions = _independence(model, torch.randn(16, inputs))
    ratios = _variance_ratios(model, inputs)
    faded = [ratio for ratio in ratios if ratio < SMALLEST_VARIANCE_RATIO]
    if not faded:
        confidence = "sound"
    elif len(faded) < depth:
        confidence = "better, but timid"
    else:
        confidence = "timid" if min(faded) < 0.53 else "less timid"
    return {"layers": design, "predictions": predictions, "in service": confidence}


@same_as(symptom_remains)
def same_tower(inputs: int, width: int, classes: int, depth: int) -> nn.Module:
    return suspects.tower(inputs, width, classes, depth)


@same_as(some_layers_missed)
def first_block_only(inputs: int, width: int, classes: int, depth: int) -> nn.Module:
    model = suspects.tower(inputs, width, classes, depth)
    model[2], model[3] = model[3], model[2]
    return model


def only_weakens_dropout(inputs: int, width: int, classes: int, depth: int) -> nn.Module:
    """Less dropout makes the fault smaller, but every BN layer still measures noise in training
    that is gone in service."""
    sizes = (inputs, width, classes, depth)
    return _tower_of(sizes, lambda linear, relu, _, norm: (linear, relu, nn.Dropout(0.25), norm))


class _EndlessDropout(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.dropout(x, 0.5, training=True)


def dropout_in_service(inputs: int, width: int, classes: int, depth: int) -> nn.Module:
    """With dropout on in service the statistics fit, but every prediction is random."""
    sizes = (inputs, width, classes, depth)
    return _tower_of(sizes, lambda linear, relu, _, norm: (linear, relu, _EndlessDropout(), norm))


@same_as(no_running_statistics)
def untracked_tower(inputs: int, width: int, classes: int, depth: int) -> nn.Module:
    return _untracked(suspects.tower(inputs, width, classes, depth))


@same_as(removes_batch_norm)
def tower_without_norms(inputs: int, width: int, classes: int, depth: int) -> nn.Module:
    return _without_norms(suspects.tower(inputs, width, classes, depth))


TOWER = Exercise(
    name="repair_tower",
    points=3,
    difficulty="hard",
    minutes=7,
    reference=repair_tower,
    probe=_probe_tower,
    cases=[tower_of_three, tower_of_two],
    mistakes=[
        same_tower,
        first_block_only,
        only_weakens_dropout,
        dropout_in_service,
        untracked_tower,
        tower_without_norms,
    ],
    hints=[
        "Follow a batch through the layers, once in each mode, and print the standard deviation "
        "after each. At which layer do the two first part?",
        "Dropout keeps the mean of its input, but not the variance. Which variance did the BN "
        "layer store, and which does it meet in service?",
        "The order of the layers is yours to change.",
    ],
)


# Case 7: a last batch of one


def _train_on(model: nn.Module, x: Tensor, y: Tensor, batches: Iterable[Tensor]) -> None:
    model.train()
    for rows in batches:
        descend(model, x[rows], y[rows])


def _shuffled(y: Tensor, batch_size: int) -> list[Tensor]:
    return list(torch.randperm(len(y)).split(batch_size))


def repair_nightly(model: nn.Module, x: Tensor, y: Tensor, batch_size: int) -> None:
    """One pass that leaves out an example which would be alone in its batch."""
    _train_on(model, x, y, [rows for rows in _shuffled(y, batch_size) if len(rows) > 1])


def _day(rng: Rng, examples: int, batch_size: int) -> Arguments:
    # The first feature numbers the rows, so that the probe can tell which are in a batch.
    x = _tensor(np.column_stack([np.arange(examples), rng.normal(size=(examples, 3))]))
    model = nn.Sequential(_block(rng, 4, 5), nn.Linear(5, 3)).eval()
    return model, x, torch.as_tensor(rng.integers(0, 3, examples)), batch_size


def bad_night(rng: Rng) -> Arguments:
    """a night on which the suspect fails"""
    return _day(rng, 25, 8)


def good_night(rng: Rng) -> Arguments:
    """a night on which the suspect works"""
    return _day(rng, 24, 6)


def another_good_night(rng: Rng) -> Arguments:
    """another night on which the suspect works"""
    return _day(rng, 22, 5)


def another_bad_night(rng: Rng) -> Arguments:
    """another night on which the suspect fails"""
    return _day(rng, 61, 5)  # also leaves one over in batches of 4 and of 6


def corrupt_night(rng: Rng) -> Arguments:
    """a night with corrupt data, on which the model raises a ValueError of its own"""
    model, x, y, batch_size = _day(rng, 12, 4)
    x[:, 1] = torch.inf
    return model, x, y, batch_size


def _probe_nightly(
    answer: Answer, model: nn.Module, x: Tensor, y: Tensor, batch_size: int
) -> Results:
    (norm,) = _norms(model)
    steps: list[tuple[list[int], bool]] = []
    before = copy.deepcopy(model)

    def refuse_corrupt(_: nn.Module, given: tuple[Tensor]) -> None:
        if given[0].isinf().any():
            raise ValueError("corrupt data")

    def note_step(_: nn.Module, given: tuple[Tensor], scores: Tensor) -> None:
        step = (given[0][:, 0].long().tolist(), norm.training)
        if scores.requires_grad:
            scores.register_hook(lambda _: steps.append(step))

    model.register_forward_pre_hook(refuse_corrupt)
    model.register_forward_hook(note_step)
    try:
        answer(model, x, y, batch_size)
    except ValueError as error:
        if "more than 1 value" in str(error):
            return {"the job": "fails"}
        if str(error) != "corrupt data":
            raise
        return {"the job": "reports the corrupt data"}

    unused = len(y) - len({row for rows, _ in steps for row in rows})
    full = [training for rows, training in steps if len(rows) > 1]
    moved = not all(map(torch.equal, model.parameters(), before.parameters()))
    if any(training and len(set(rows)) == 1 for rows, training in steps):
        learning = "spoiled by one step"
    else:
        learning = "as usual" if moved and all(full) else "not as usual"
    sizes = [len(rows) for rows, _ in steps]
    one_pass = sum(sizes) < len(y) + batch_size and len(steps) <= len(y) // batch_size + 2
    return {
        "the job": "finishes",
        "learning": learning,
        "examples": "used" if unused < batch_size else "wasted",
        "batches": "as asked" if one_pass and max(sizes, default=0) < 2 * batch_size else "others",
    }


@same_as(symptom_remains)
def same_nightly(model: nn.Module, x: Tensor, y: Tensor, batch_size: int) -> None:
    suspects.nightly(model, x, y, batch_size)


def moves_the_failure(model: nn.Module, x: Tensor, y: Tensor, batch_size: int) -> None:
    """Another batch size, or one example fewer, only moves the failure to other nights."""
    suspects.nightly(model, x, y, batch_size + 1)


@same_as(moves_the_failure)
def smaller_batches(model: nn.Module, x: Tensor, y: Tensor, batch_size: int) -> None:
    suspects.nightly(model, x, y, batch_size - 1)


@same_as(moves_the_failure)
def one_example_fewer(model: nn.Module, x: Tensor, y: Tensor, batch_size: int) -> None:
    suspects.nightly(model, x[:-1], y[:-1], batch_size)


def trains_in_eval(model: nn.Module, x: Tensor, y: Tensor, batch_size: int) -> None:
    """Nothing fails, because you train in evaluation mode. BN then neither normalizes the batch
    nor updates its statistics."""
    for rows in _shuffled(y, batch_size):
        descend(model.eval(), x[rows], y[rows])


def repeats_the_example(model: nn.Module, x: Tensor, y: Tensor, batch_size: int) -> None:
    """Copies of one example silence the error, but their variance is still 0. BN puts out β for
    them, and the zero enters the running variance."""
    batches = _shuffled(y, batch_size)
    _train_on(model, x, y, [rows.repeat(2) if len(rows) == 1 else rows for rows in batches])


def drops_a_full_batch(model: nn.Module, x: Tensor, y: Tensor, batch_size: int) -> None:
    """You always leave out the last batch, even when it is a full one."""
    _train_on(model, x, y, _shuffled(y, batch_size)[:-1])


def hides_errors(model: nn.Module, x: Tensor, y: Tensor, batch_size: int) -> None:
    """You catch the error, and with it every other. On corrupt data the job now reports success."""
    if x.isfinite().all():
        repair_nightly(model, x, y, batch_size)


def everything_at_once(model: nn.Module, x: Tensor, y: Tensor, batch_size: int) -> None:
    """Your batches are far from `batch_size`, so the pass has another number of steps."""
    suspects.nightly(model, x, y, len(y))


NIGHTLY = Exercise(
    name="repair_nightly",
    points=2,
    difficulty="easy",
    minutes=5,
    reference=repair_nightly,
    probe=_probe_nightly,
    may_change=("model",),
    cases=[bad_night, good_night, another_good_night, another_bad_night, corrupt_night],
    mistakes=[
        same_nightly,
        moves_the_failure,
        smaller_batches,
        one_example_fewer,
        trains_in_eval,
        repeats_the_example,
        drops_a_full_batch,
        hides_errors,
        everything_at_once,
    ],
    hints=[
        "Run a bad night yourself, outside `try`, and read the error. What do the numbers of "
        "examples on the bad nights have in common?",
        "Print the size of each batch. What is the variance of the last one?",
    ],
)
