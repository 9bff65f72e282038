"""The rules that turn measurements into findings. docs/diagnose.md explains the thresholds."""

import math
from collections.abc import Iterator

from bnlib.diagnosis.measure import Examination, Record
from bnlib.diagnosis.moments import Moments
from bnlib.diagnosis.report import Finding, Layer, Report

MISFIT = 0.3
ACCUMULATED_MISFIT = 0.6
GAP = 0.5
FEWEST_VALUES = 8
FEWEST_EXAMPLES = 8
HIGHEST_MOMENTUM = 0.5
UNEVEN_SHARE = 0.1

_EXPLAIN_A_MISFIT = ("not_finite", "never_updated", "stale_statistics", "dropout_before")


def report(examination: Examination, batches: int, ends_on_one: bool) -> Report:
    """The findings, warnings first, and the measurements of every layer."""
    findings: list[Finding] = []
    for record in examination.records:
        if record.fewest_values:
            findings += _statistics(record)
            findings += _batch_size(record, ends_on_one)
            findings += _settings(record, examination)
            findings += _surroundings(record, examination)
    # Unmixed batches are a fault of the data, which every further layer would only repeat.
    findings += [each for record in examination.records for each in _mixing(record, batches)][:1]
    if not any(finding.kind in _EXPLAIN_A_MISFIT for finding in findings):
        findings += [each for record in examination.records for each in _accumulated(record)][:1]
    findings += [each for record in examination.records for each in _sample(record)][:1]
    findings.sort(key=lambda finding: finding.severity != "warning")
    return Report(tuple(findings), tuple(map(_layer, examination.records)), batches)


def _layer(record: Record) -> Layer:
    known = (record.name, record.layer._get_name(), record.calls, record.fewest_values or None)
    if record.stored is None or not record.serving.calls:
        return Layer(*known)
    measured = record.serving.mean_shift(), record.serving.std_ratio(), record.serving.gap()
    # JSON has no NaN, and the finding `not_finite` says what is wrong.
    return Layer(*known, *(value if math.isfinite(value) else None for value in measured))


def _noise(examples: float) -> float:
    """The sampling error of a mean and a standard deviation estimated from this many examples.

    The two errors are combined, and given in standard deviations of the data.
    """
    return math.sqrt(1.5 / examples)


def _misfit_limit(moments: Moments, harmless: float) -> float:
    # At momentum 0.1, a running average is as noisy as a plain average of 19 batches.
    noise = math.hypot(_noise(moments.examples), _noise(19 * moments.examples / moments.calls))
    return math.hypot(harmless, 2 * noise)


def _gap_limit(moments: Moments) -> float:
    return math.hypot(GAP, 2 * _noise(moments.examples / moments.calls))


def _statistics(record: Record) -> Iterator[Finding]:
    name, stored, layer = record.name, record.stored, record.layer
    passes = [moments for moments in (record.serving, record.training) if moments.calls]
    if stored is not None and not (stored.mean + stored.std).isfinite().all():
        yield Finding(
            "not_finite", name, "its statistics hold NaN, infinity or a negative variance"
        )
        return
    if stored is None or not passes:
        return
    if not passes[-1].finite:
        yield Finding("not_finite", name, "its input holds NaN or infinity")
        return
    assert layer.running_var is not None
    if not stored.mean.any() and (layer.running_var == 1).all():
        yield Finding("never_updated", name, "it holds mean 0 and variance 1", severity="note")
        return

    # The stored statistics may have been measured in either mode, and in evaluation mode one
    # layer's fault spreads to all later layers. So report only what shows in both modes.
    passes = [moments for moments in passes if moments.finite]
    if all(moments.misfit() > _misfit_limit(moments, MISFIT) for moments in passes):
        best = min(passes, key=Moments.misfit)
        detail = (
            f"misfit {best.misfit():.2f}, with a mean shift of {best.mean_shift():.2f} and a std "
            f"ratio of {best.std_ratio():.2f} in the median channel"
        )
        yield Finding("stale_statistics", name, detail, best.misfit())
    if record.trains and all(moments.gap() > _gap_limit(moments) for moments in passes):
        gap = min(moments.gap() for moments in passes)
        yield Finding("train_eval_gap", name, f"its two outputs differ by {gap:.2f} |γ|", gap)


def _accumulated(record: Record) -> Iterator[Finding]:
    """Find a large misfit in evaluation mode, built up from small errors in earlier layers."""
    moments = record.serving
    if record.stored is None or not moments.calls:
        return
    if (misfit := moments.misfit()) > _misfit_limit(moments, ACCUMULATED_MISFIT):
        detail = f"by here, the misfit has grown to {misfit:.2f}"
        yield Finding("accumulated_misfit", record.name, detail, misfit)


def _sample(record: Record) -> Iterator[Finding]:
    """Note when there were so few examples that the thresholds are too wide to find much."""
    if record.stored and 0 < (examples := record.serving.examples) < FEWEST_EXAMPLES:
        detail = f"it received only {examples} in all"
        yield Finding("few_examples", record.name, detail, examples, "note")


def _batch_size(record: Record, ends_on_one: bool) -> Iterator[Finding]:
    if not record.uses_batch:
        return
    if record.fewest_values == 1:
        yield Finding("single_value", record.name, "a batch gives it one value per channel", 1)
    elif ends_on_one and record.one_value_per_example:
        yield Finding("single_value", record.name, "the loader's last batch has one example", 1)
    # The largest batch decides, since one short batch at the end of an epoch does no harm.
    if 1 < record.most_values < FEWEST_VALUES:
        detail = f"a batch gives it at most {record.most_values} values per channel"
        yield Finding("few_values", record.name, detail, record.most_values)


def _settings(record: Record, examination: Examination) -> Iterator[Finding]:
    layer = record.layer
    if record.stored is None:
        detail = "it uses the batch's statistics in evaluation too"
        yield Finding("no_running_statistics", record.name, detail, severity="note")
    if not (record.trains and record.stored and layer.track_running_stats) or layer.momentum == 0:
        return
    if layer.momentum is not None and layer.momentum > HIGHEST_MOMENTUM:
        detail = f"the last batch makes up {layer.momentum:.0%} of its statistics"
        yield Finding("high_momentum", record.name, detail, float(layer.momentum))
    if record.frozen and examination.arrived_training:
        yield Finding("frozen_but_moving", record.name, "it is frozen, and in training mode")
    elif record.frozen and any(each.requires_grad for each in examination.model.parameters()):
        detail = "it is frozen, and model.train() would put it in training mode"
        yield Finding("frozen_but_moving", record.name, detail, severity="note")


def _surroundings(record: Record, examination: Examination) -> Iterator[Finding]:
    if record.stored and (rate := examination.flow.dropouts.get(record.name)):
        yield Finding("dropout_before", record.name, f"dropout with p = {rate:g} feeds it", rate)
    # A pass that ended early may not have reached another use of the bias.
    if examination.complete:
        for bias in examination.flow.redundant_biases(record.name):
            yield Finding("redundant_bias", record.name, f"it cancels {bias}", severity="note")


def _mixing(record: Record, batches: int) -> Iterator[Finding]:
    # Use the evaluation pass. In training mode, the first batch norm layer removes the differences
    # between batches before later layers see them.
    moments = record.serving
    # The calls of a shared layer differ from each other for reasons other than the data's order.
    comparable = record.uses_batch and moments.calls == batches
    if comparable and batches >= 4 and moments.examples - batches >= 16:
        ratio, share = moments.unevenness()
        if ratio > max(3, 1 + 6 * math.sqrt(2 / (batches - 1))) and share > UNEVEN_SHARE:
            detail = f"the batches' means vary {ratio:.0f} times as much as shuffling would leave"
            yield Finding("unmixed_batches", record.name, detail, ratio)
