"""The lab's checks accept repairs that are unlike the reference, and name look-alike mistakes."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from bnlib import exercises
from bnlib.checker.judge import judge
from bnlib.exercises import suspects
from bnlib.exercises.suspects import descend


def norms(model):
    return [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm1d)]


def restores_each_flag(model, batches):
    modes = {layer: layer.training for layer in model.modules()}
    scores = model.eval()(torch.cat(batches))
    for layer, mode in modes.items():
        layer.training = mode
    return scores


def all_at_once_on_a_copy(model, batches):
    return copy.deepcopy(model)(torch.cat(batches))


def classifier(inputs, width, classes, **settings):
    layers, relu = [], nn.ReLU()
    for size in (inputs, width, width):
        layers.append(
            nn.Sequential(nn.Linear(size, width), nn.BatchNorm1d(width, **settings), relu)
        )
    return nn.Sequential(*layers, nn.Linear(width, classes))


def only_norms_in_eval(backbone, head, batches):
    model = nn.Sequential(backbone.requires_grad_(False), head).train()
    for norm in norms(backbone):
        norm.eval()
    for x, y in batches:
        descend(model, x, y)


def features_first(backbone, head, batches):
    with torch.no_grad():
        features = [(copy.deepcopy(backbone).eval()(x), y) for x, y in batches]
    for x, y in features:
        descend(head, x, y)


def momentum_zero(backbone, head, batches):
    for norm in norms(backbone):
        norm.momentum = 0.0
    suspects.add_task(backbone, head, batches)


def loader(x, y, batch_size, rng):
    return DataLoader(TensorDataset(x, y), batch_size, shuffle=True)


def dealt_like_cards(x, y, batch_size, rng):
    count = len(y) // batch_size
    return ((x[first::count], y[first::count]) for first in range(count))


def shuffles_then_suspect(x, y, batch_size, rng):
    rows = torch.randperm(len(y))
    return suspects.epoch(x[rows], y[rows], batch_size, rng)


def shuffles_within_batches(x, y, batch_size, rng):
    rows = torch.randperm(batch_size)
    return [(a[rows], b[rows]) for a, b in suspects.epoch(x, y, batch_size, rng)]


def more_passes(models, batches, passes):
    merged = suspects.merge(models, batches).train()
    for x, _ in batches * passes:
        merged(x)
    return merged


def exact_statistics(models, batches):
    merged = suspects.merge(models, batches).eval()

    def measure(norm, given):
        norm.running_var, norm.running_mean = torch.var_mean(given[0], 0)

    hooks = [norm.register_forward_pre_hook(measure) for norm in norms(merged)]
    with torch.no_grad():
        merged(torch.cat([x for x, _ in batches]))
    for hook in hooks:
        hook.remove()
    return merged


def averages_state_dicts(models, batches):
    states, merged = [model.state_dict() for model in models], copy.deepcopy(models[0])
    merged.load_state_dict({k: sum(s[k] for s in states) / len(states) for k in states[0]})
    return merged


def tower(inputs, width, classes, depth, order, first="", last="", p=0.5):
    def make(letter, size):
        return {
            "L": nn.Linear(size, width),
            "B": nn.BatchNorm1d(width),
            "R": nn.ReLU(inplace=True),
            "D": nn.Dropout(p),
        }[letter]

    blocks = [(first + order, inputs), *[(order, width)] * (depth - 1), (last, width)]
    layers = [make(letter, size) for letters, size in blocks for letter in letters]
    return nn.Sequential(*layers, nn.Linear(width, classes))


def nightly(model, x, y, batch_size, cut):
    model.train()
    for rows in cut(torch.randperm(len(y)), batch_size):
        descend(model, x[rows], y[rows])


def drop_last(rows, size):
    return DataLoader(rows, size, drop_last=True)


def larger_even_batches(rows, size):
    return rows.tensor_split(len(rows) // size)


def smaller_even_batches(rows, size):
    return np.array_split(rows.numpy(), -(-len(rows) // size))


def wrap_around(rows, size):
    return torch.cat([rows, rows[: -len(rows) % size]]).split(size)


def stored_statistics_for_the_last(model, x, y, batch_size):
    for rows in torch.randperm(len(y)).split(batch_size):
        descend(model.train(len(rows) > 1), x[rows], y[rows])


def swallows_errors(model, x, y, batch_size):
    try:
        suspects.nightly(model, x, y, batch_size)
    except ValueError:
        return


ANSWERS = [
    ("repair_predict", restores_each_flag, None),
    ("repair_predict", all_at_once_on_a_copy, "one_large_batch"),
    ("repair_classifier", classifier, None),
    ("repair_classifier", partial(classifier, momentum=0.005, eps=1e-3), None),
    ("repair_classifier", partial(classifier, momentum=0.3), None),
    ("repair_classifier", partial(classifier, momentum=0.9), "symptom_remains"),
    ("repair_classifier", partial(classifier, momentum=0.001), "remembers_too_long"),
    ("repair_classifier", partial(classifier, track_running_stats=False), "no_running_statistics"),
    ("repair_add_task", only_norms_in_eval, "only_batch_norm_switched"),
    ("repair_add_task", features_first, None),
    ("repair_add_task", momentum_zero, "head_learns_other_features"),
    ("repair_epoch", loader, None),
    ("repair_epoch", dealt_like_cards, None),
    ("repair_epoch", shuffles_then_suspect, None),
    ("repair_epoch", shuffles_within_batches, "symptom_remains"),
    ("repair_merge", exact_statistics, None),
    ("repair_merge", partial(more_passes, passes=10), None),
    ("repair_merge", partial(more_passes, passes=1), "old_statistics_linger"),
    ("repair_merge", averages_state_dicts, "averages_statistics"),
    ("repair_tower", partial(tower, order="LBRD"), None),
    ("repair_tower", partial(tower, order="LBDR", first="D"), None),
    ("repair_tower", partial(tower, order="LRB"), None),
    ("repair_tower", partial(tower, order="LRB", last="D"), None),
    ("repair_tower", partial(tower, order="LRDB", p=0.05), None),
    ("repair_tower", partial(tower, order="LRDB", p=0.2), "only_weakens_dropout"),
    ("repair_tower", partial(tower, order="LDBR"), "symptom_remains"),
    ("repair_tower", partial(tower, order="LDRB"), "symptom_remains"),
    ("repair_nightly", partial(nightly, cut=drop_last), None),
    ("repair_nightly", partial(nightly, cut=larger_even_batches), None),
    ("repair_nightly", partial(nightly, cut=smaller_even_batches), None),
    ("repair_nightly", partial(nightly, cut=wrap_around), None),
    ("repair_nightly", stored_statistics_for_the_last, None),
    ("repair_nightly", swallows_errors, "hides_errors"),
]


@pytest.mark.parametrize(("name", "answer", "mistake"), ANSWERS)
def test_the_verdict_goes_by_behaviour(name, answer, mistake):
    for seed in range(3):
        verdict = judge(exercises.find(name), exercises.observe_answer(name, answer, seed), seed)
        assert (verdict.passed, verdict.mistake) == (mistake is None, mistake), verdict.message
