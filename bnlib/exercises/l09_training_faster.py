"""Cases and named mistakes for lesson 09, training faster."""

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from bnlib.checker import Exercise, Rng, same_as
from bnlib.reference.numpy_bn import Array

Arguments = tuple[Any, ...]
Pair = tuple[Any, Any]


# The paper's percentile plot


def _travel(z: Array) -> Array:
    return np.ptp(np.median(z, axis=1), axis=0)


def _middle(travel: Array) -> int:
    return int(np.argsort(travel)[len(travel) // 2])


def _with_bands(z: Array, unit: Any, percentiles: Sequence[float] = (15, 50, 85)) -> Pair:
    return unit, np.percentile(z[:, :, unit], percentiles, axis=1).T


def typical_unit(z: Array) -> Pair:
    """The unit of `z` `(T, N, D)` whose median travels a middling way, and its bands `(T, 3)`."""
    return _with_bands(z, _middle(_travel(z)))


def _recording(rng: Rng, times: int, examples: int, units: int) -> Arguments:
    drift = rng.normal(size=(times, 1, units)) + rng.normal(0, 3, units)
    return (drift + rng.exponential(size=(times, examples, units)) ** 2,)


def many_units(rng: Rng) -> Arguments:
    """a recording of 25 units"""
    return _recording(rng, 6, 9, 25)


def even_units(rng: Rng) -> Arguments:
    """an even number of units"""
    return _recording(rng, 7, 12, 30)


def three_times(rng: Rng) -> Arguments:
    """three moments in time"""
    return _recording(rng, 3, 8, 41)


def cube(rng: Rng) -> Arguments:
    """as many moments as examples and units"""
    return _recording(rng, 11, 11, 11)


def wildest_unit(z: Array) -> Pair:
    """You pick the unit that travels farthest. That is the cherry that we wanted to leave."""
    return _with_bands(z, _travel(z).argmax())


def middle_column(z: Array) -> Pair:
    """You return unit number D // 2. That is a place in the sorted order: which unit is there?"""
    return _with_bands(z, z.shape[2] // 2)


def sorted_downwards(z: Array) -> Pair:
    """For an even number of units you take the lower of the two middle ones. Count D // 2 places
    from the shortest travel, starting at 0."""
    return _with_bands(z, _middle(-_travel(z)))


def follows_the_mean(z: Array) -> Pair:
    """You follow each unit's mean over the examples. Its travel is that of its median."""
    return _with_bands(z, _middle(np.ptp(z.mean(1), axis=0)))


def first_to_last(z: Array) -> Pair:
    """You compare only the first and the last moment, and miss a unit that leaves and returns."""
    return _with_bands(z, _middle(np.abs(np.median(z[-1], axis=0) - np.median(z[0], axis=0))))


def median_over_time(z: Array) -> Pair:
    """Your median runs over time and your range over the examples. Those axes are swapped."""
    return _with_bands(z, _middle(_travel(z.swapaxes(0, 1))))


def fractions_as_percent(z: Array) -> Pair:
    """Your three bands all hug the minimum. `np.percentile` counts from 0 to 100, not to 1."""
    return _with_bands(z, typical_unit(z)[0], (0.15, 0.5, 0.85))


def bands_transposed(z: Array) -> Pair:
    """You have a row for each percentile, as NumPy returns them. A row per moment is asked for."""
    unit, bands = typical_unit(z)
    return unit, bands.T


def bands_of_all_units(z: Array) -> Pair:
    """Your percentiles pool all the units. Take those of the chosen unit alone."""
    return typical_unit(z)[0], np.percentile(z, (15, 50, 85), axis=(1, 2)).T


def bands_are_ordered(given: SimpleNamespace, got: SimpleNamespace) -> bool:
    """in each row, the 15th percentile is below the 50th, and that is below the 85th."""
    return bool((np.diff(got.bands) >= 0).all())


TYPICAL_UNIT = Exercise(
    name="typical_unit",
    points=2,
    difficulty="medium",
    minutes=8,
    reference=typical_unit,
    outputs=("unit", "bands"),
    cases=[many_units, even_units, three_times, cube],
    mistakes=[
        wildest_unit,
        middle_column,
        sorted_downwards,
        follows_the_mean,
        first_to_last,
        median_over_time,
        fractions_as_percent,
        bands_transposed,
        bands_of_all_units,
    ],
    properties=[bands_are_ordered],
    hints=[
        "Remove one axis at a time: the median takes `(T, N, D)` to `(T, D)`, and highest minus "
        "lowest takes that to `(D,)`.",
        "`np.argsort(travel)` lists the units from the shortest travel to the longest.",
        "`np.percentile` takes a list of percentiles and an `axis`, and puts the percentiles on "
        "the first axis of its result.",
    ],
)


# A fair race


def _first(reached: Array, steps: Array) -> Array:
    return np.where(reached, steps, np.inf).min(axis=-1)


def _winner(needed: Array, rates: Array, summary: Callable[..., Array] = np.median) -> Pair:
    per_rate = summary(needed, axis=1)
    return rates[per_rate.argmin()], per_rate.min()


def fastest_rate(accuracy: Array, rates: Array, steps: Array, target: float) -> Pair:
    """The rate whose median run first reaches `target` soonest, and that median step."""
    return _winner(_first(accuracy >= target, steps), rates)


def rate_and_score(
    answer: Callable[..., Pair], accuracy: Array, rates: Array, steps: Array, target: float
) -> dict[str, Any]:
    """Infinity is a right score here. As a word, it is not mistaken for a numerical accident."""
    result = answer(accuracy, rates, steps, target)
    if not np.iterable(result) or len(result) != 2:
        raise TypeError("two values should be returned: the rate and its score")
    rate, needed = result
    return {"rate": rate, "needed": "infinity" if np.array_equal(needed, np.inf) else needed}


def _sweep(rng: Rng, arrivals: list[list[int]], count: int, exact: bool = False) -> Arguments:
    """Accuracy curves that first reach the target at the indices in `arrivals`, and then dip.

    Each has `count` measurements, so an arrival of `count` means that it never reaches the target.
    """
    target, first = rng.integers(70, 90) / 100, rng.permutation(arrivals)[..., None]
    time = np.arange(count)
    above = (time >= first) & (time != first + 1)
    gap = rng.uniform(0.01, 0.09, above.shape)
    accuracy = target + np.where(above, gap * (not exact or time != first), -gap)
    rates = rng.uniform(0.01, 0.03) * 3.0 ** np.arange(len(arrivals))
    return accuracy, rates, np.cumsum(rng.integers(10, 40, count)), target


def some_rates_fail(rng: Rng) -> Arguments:
    """a sweep in which some runs never reach the target"""
    return _sweep(rng, [[9, 9, 9], [4, 5, 4], [2, 9, 3], [1, 9, 9], [6, 5, 7]], 9)


def all_runs_arrive(rng: Rng) -> Arguments:
    """a sweep with four seeds, in which every run reaches the target"""
    return _sweep(rng, [[0, 7, 6, 8], [4, 1, 8, 2], [5, 4, 5, 6]], 11)


def exactly_on_target(rng: Rng) -> Arguments:
    """accuracies that equal the target exactly"""
    return _sweep(rng, [[3, 2, 4], [0, 1, 0], [5, 5, 2]], 8, exact=True)


def a_tie(rng: Rng) -> Arguments:
    """two rates that tie"""
    return _sweep(rng, [[2, 3, 1], [4, 6, 5], [3, 2, 2], [7, 7, 7]], 7)


def a_tie_among_falling_rates(rng: Rng) -> Arguments:
    """a tie, with the highest rate listed first"""
    accuracy, rates, steps, target = a_tie(rng)
    return accuracy, rates[::-1].copy(), steps, target


def no_rate_arrives(rng: Rng) -> Arguments:
    """a sweep in which most runs of every rate miss the target"""
    return _sweep(rng, [[6, 6, 6], [6, 2, 6]], 6)


def never_counts_as_first(accuracy: Array, rates: Array, steps: Array, target: float) -> Pair:
    """A run that never arrives wins your race. `argmax` of a row that is all False gives 0."""
    return _winner(steps[(accuracy >= target).argmax(-1)], rates)


def drops_failed_runs(accuracy: Array, rates: Array, steps: Array, target: float) -> Pair:
    """You leave out the runs that never arrive, so a rate that works once in three times wins.
    They belong in the median, as infinitely slow."""
    needed = _first(accuracy >= target, steps)
    medians = [np.median(row[row < np.inf]) if row.min() < np.inf else np.inf for row in needed]
    return rates[np.argmin(medians)], min(medians)


def never_counts_as_last(accuracy: Array, rates: Array, steps: Array, target: float) -> Pair:
    """A run that never arrives gets the last step from you, as if it had just made it. It needs
    infinitely many."""
    return _winner(np.minimum(_first(accuracy >= target, steps), steps[-1]), rates)


def never_is_nan(accuracy: Array, rates: Array, steps: Array, target: float) -> Pair:
    """A rate whose runs fail wins your race. Its score is NaN, and `argmin` stops at the first NaN.
    Mark a run that never arrives with `np.inf`, and use `np.median`: `np.percentile` turns
    infinities into NaN."""
    needed = _first(accuracy >= target, steps)
    return _winner(np.where(needed < np.inf, needed, np.nan), rates)


@same_as(never_is_nan)
def interpolates_infinities(accuracy: Array, rates: Array, steps: Array, target: float) -> Pair:
    with np.errstate(invalid="ignore"):
        return _winner(_first(accuracy >= target, steps), rates, partial(np.percentile, q=50))


@same_as(never_is_nan)
def nan_left_out(accuracy: Array, rates: Array, steps: Array, target: float) -> Pair:
    needed = _first(accuracy >= target, steps)
    medians = [np.median(row[row < np.inf]) if row.min() < np.inf else np.nan for row in needed]
    return rates[np.argmin(medians)], np.min(medians)


def tie_to_smallest_rate(accuracy: Array, rates: Array, steps: Array, target: float) -> Pair:
    """Of rates that tie, you take the smallest. Take the one that comes first in `rates`."""
    order = np.argsort(rates)
    return fastest_rate(accuracy[order], rates[order], steps, target)


def strictly_above(accuracy: Array, rates: Array, steps: Array, target: float) -> Pair:
    """An accuracy that equals the target has reached it. You wait for a higher one."""
    return _winner(_first(accuracy > target, steps), rates)


def luckiest_seed(accuracy: Array, rates: Array, steps: Array, target: float) -> Pair:
    """You score each rate by its fastest seed, which rewards luck. Take the median."""
    return _winner(_first(accuracy >= target, steps), rates, np.min)


def mean_over_seeds(accuracy: Array, rates: Array, steps: Array, target: float) -> Pair:
    """You take the mean over the seeds, so a single failed run rules a rate out. Take the
    median."""
    return _winner(_first(accuracy >= target, steps), rates, np.mean)


def median_curve(accuracy: Array, rates: Array, steps: Array, target: float) -> Pair:
    """You merge the seeds into one curve first. Find the arrival of each run, and then merge."""
    return fastest_rate(np.median(accuracy, axis=1, keepdims=True), rates, steps, target)


@same_as(median_curve)
def mean_curve(accuracy: Array, rates: Array, steps: Array, target: float) -> Pair:
    return fastest_rate(accuracy.mean(1, keepdims=True), rates, steps, target)


def counts_measurements(accuracy: Array, rates: Array, steps: Array, target: float) -> Pair:
    """You return a position along the last axis. `steps` says at which step it was measured."""
    return fastest_rate(accuracy, rates, np.arange(len(steps)), target)


def position_of_rate(accuracy: Array, rates: Array, steps: Array, target: float) -> Pair:
    """You return the position of the best rate. Look the rate itself up in `rates`."""
    return fastest_rate(accuracy, np.arange(len(rates)), steps, target)


FASTEST_RATE = Exercise(
    name="fastest_rate",
    points=3,
    difficulty="medium",
    minutes=10,
    reference=fastest_rate,
    probe=rate_and_score,
    cases=[
        some_rates_fail,
        all_runs_arrive,
        exactly_on_target,
        a_tie,
        a_tie_among_falling_rates,
        no_rate_arrives,
    ],
    mistakes=[
        never_counts_as_first,
        drops_failed_runs,
        never_counts_as_last,
        never_is_nan,
        interpolates_infinities,
        nan_left_out,
        tie_to_smallest_rate,
        strictly_above,
        luckiest_seed,
        mean_over_seeds,
        median_curve,
        mean_curve,
        counts_measurements,
        position_of_rate,
    ],
    hints=[
        "First fill an `(R, S)` array with the step at which each run arrives. Two loops will do. "
        "Start it at `np.inf`, which `np.median` and `np.argmin` handle well.",
        "Without loops: put the step wherever the target is reached and infinity elsewhere. "
        "Which entry of each run do you want then?",
    ],
)


# The scale of the weights


def compensate_scale(gradient: Array, lr: float, a: Array) -> Pair:
    """The gradient `(K, D)` once column j is scaled by `a[j]`, and rates `(D,)` that undo it."""
    return gradient / a, lr * a**2


def _scaled(rng: Rng, inputs: int, a: Array) -> Arguments:
    return rng.normal(size=(inputs, len(a))), rng.uniform(0.05, 0.5), rng.permutation(a)


def grown_weights(rng: Rng) -> Arguments:
    """weights that were made larger"""
    return _scaled(rng, 5, rng.uniform(3, 9, 3))


def shrunk_weights(rng: Rng) -> Arguments:
    """weights that were made smaller"""
    return _scaled(rng, 2, rng.uniform(0.1, 0.6, 6))


def square_weights(rng: Rng) -> Arguments:
    """a square weight matrix"""
    return _scaled(rng, 4, np.geomspace(0.3, 7, 4))


def only_restores_the_step(gradient: Array, lr: float, a: Array) -> Pair:
    """Your rate makes the step as long as it was before. But the weights are a times as long now,
    so that step turns them less."""
    return gradient / a, lr * a


def rate_unchanged(gradient: Array, lr: float, a: Array) -> Pair:
    """You keep the learning rate. The output does not depend on the scale, but the step does."""
    return gradient / a, np.full_like(a, lr)


@same_as(rate_unchanged)
def rate_as_it_came(gradient: Array, lr: float, a: Array) -> Pair:
    return gradient / a, lr


def rate_inverted(gradient: Array, lr: float, a: Array) -> Pair:
    """You slow the larger weights down. Their gradient is smaller: they are slow already."""
    return gradient / a, lr / a**2


@same_as(rate_inverted)
def rate_over_a(gradient: Array, lr: float, a: Array) -> Pair:
    return gradient / a, lr / a


def gradient_grows(gradient: Array, lr: float, a: Array) -> Pair:
    """Your gradient grows with the weights. The same nudge matters less to a longer vector."""
    return gradient * a, lr * a**2


def gradient_unchanged(gradient: Array, lr: float, a: Array) -> Pair:
    """You keep the gradient. The one for the layer's input stays; the one for its weights does
    not."""
    return gradient, lr * a**2


def scales_rows(gradient: Array, lr: float, a: Array) -> Pair:
    """You apply the factors to the rows. A unit's weights are a column."""
    return gradient / a[:, None], lr * a**2


COMPENSATE_SCALE = Exercise(
    name="compensate_scale",
    points=2,
    difficulty="medium",
    minutes=6,
    reference=compensate_scale,
    outputs=("new_gradient", "rates"),
    cases=[grown_weights, shrunk_weights, square_weights],
    mistakes=[
        only_restores_the_step,
        rate_unchanged,
        rate_as_it_came,
        rate_inverted,
        rate_over_a,
        gradient_grows,
        gradient_unchanged,
        scales_rows,
    ],
    hints=[
        "Take one unit. The original steps from w to w − η·g. Where must the copy, which starts "
        "at a·w, arrive in order to compute the same thing?",
        "Write the copy's own step, with its gradient from equation (2) and an unknown rate. Set "
        "it equal to a·(w − η·g), and solve for the rate.",
    ],
)


# How the weights grow


def _lengths(start: Array, pulls: Array, step: Callable[[Array, Array], Array]) -> Array:
    lengths = [start]
    for pull in pulls:
        lengths.append(step(lengths[-1], pull))
    return np.array(lengths[1:])


def weight_lengths(start: Array, pulls: Array, lr: float, l2: float) -> Array:
    """The length `(T, D)` of each unit's weights after each step."""
    return _lengths(start, pulls, lambda w, c: np.hypot((1 - lr * l2) * w, lr * c / w))


def _descent(rng: Rng, steps: int, units: int, lr: float, l2: float) -> Arguments:
    return rng.uniform(0.4, 2.5, units), rng.uniform(0.3, 2, (steps, units)), lr, l2


def without_l2(rng: Rng) -> Arguments:
    """steps without an L2 penalty"""
    return _descent(rng, 5, 3, 0.6, 0.0)


def with_l2(rng: Rng) -> Arguments:
    """steps with an L2 penalty"""
    return _descent(rng, 6, 2, 0.4, 0.3)


def as_many_steps_as_units(rng: Rng) -> Arguments:
    """as many steps as units, at a high rate"""
    return _descent(rng, 4, 4, 3.0, 0.05)


def lengths_add(start: Array, pulls: Array, lr: float, l2: float) -> Array:
    """You add the step's length to that of the weights, as if both pointed the same way. They are
    at right angles."""
    return _lengths(start, pulls, lambda w, c: (1 - lr * l2) * w + lr * c / w)


def pull_as_gradient(start: Array, pulls: Array, lr: float, l2: float) -> Array:
    """You take the pull for the gradient's length. That also depends on how long the weights
    are."""
    return _lengths(start, pulls, lambda w, c: np.hypot((1 - lr * l2) * w, lr * c))


def gradient_at_the_start(start: Array, pulls: Array, lr: float, l2: float) -> Array:
    """You get each gradient from the starting length. Use the length that the last step left."""
    return _lengths(start, pulls, lambda w, c: np.hypot((1 - lr * l2) * w, lr * c / start))


def no_l2(start: Array, pulls: Array, lr: float, l2: float) -> Array:
    """You never use `l2`, so your weights cannot shrink."""
    return weight_lengths(start, pulls, lr, 0)


def l2_without_rate(start: Array, pulls: Array, lr: float, l2: float) -> Array:
    """Your shrinking ignores the learning rate, which multiplies the penalty's gradient too."""
    return weight_lengths(start, pulls, lr, l2 / lr)


def shrinking_not_squared(start: Array, pulls: Array, lr: float, l2: float) -> Array:
    """You apply the shrinking factor to the squared length. It shrinks the length itself."""
    return _lengths(start, pulls, lambda w, c: np.hypot(np.sqrt(1 - lr * l2) * w, lr * c / w))


def shrinking_to_first_order(start: Array, pulls: Array, lr: float, l2: float) -> Array:
    """You drop the term in (ηλ)² when you square the shrinking factor. It is small only if ηλ
    is, so keep the exact square."""
    return _lengths(start, pulls, lambda w, c: np.hypot(np.sqrt(1 - 2 * lr * l2) * w, lr * c / w))


def rate_not_squared(start: Array, pulls: Array, lr: float, l2: float) -> Array:
    """You square the gradient's length but not the rate. The side of the triangle is the step."""
    return weight_lengths(start, pulls / np.sqrt(lr), lr, l2)


def shrinks_first(start: Array, pulls: Array, lr: float, l2: float) -> Array:
    """You get the gradient from the shrunken length. It is taken before anything moves."""
    return weight_lengths(start, pulls / (1 - lr * l2), lr, l2)


def squared_lengths(start: Array, pulls: Array, lr: float, l2: float) -> Array:
    """You return the squares of the lengths."""
    return weight_lengths(start, pulls, lr, l2) ** 2


def includes_start(start: Array, pulls: Array, lr: float, l2: float) -> Array:
    """Your first row is the starting length. It should be the length after the first step."""
    return np.vstack([start, weight_lengths(start, pulls, lr, l2)])


@same_as(includes_start)
def one_step_behind(start: Array, pulls: Array, lr: float, l2: float) -> Array:
    return includes_start(start, pulls, lr, l2)[:-1]


def only_l2_shrinks(given: SimpleNamespace, got: SimpleNamespace) -> bool:
    """without an L2 penalty, every step makes the weights longer."""
    return given.l2 > 0 or bool((np.diff([given.start, *got.lengths], axis=0) > 0).all())


WEIGHT_LENGTHS = Exercise(
    name="weight_lengths",
    points=3,
    difficulty="hard",
    minutes=10,
    reference=weight_lengths,
    outputs=("lengths",),
    cases=[without_l2, with_l2, as_many_steps_as_units],
    mistakes=[
        lengths_add,
        pull_as_gradient,
        gradient_at_the_start,
        no_l2,
        l2_without_rate,
        shrinking_not_squared,
        shrinking_to_first_order,
        rate_not_squared,
        shrinks_first,
        squared_lengths,
        includes_start,
        one_step_behind,
    ],
    properties=[only_l2_shrinks],
    hints=[
        "Draw the step. The new vector is the sum of a multiple of w and a multiple of g, and "
        "these two are at right angles. How long is each?",
        "Loop over the rows of `pulls`. From the current length and the pull, get ‖g‖. Pythagoras "
        "then gives the new length, which the next row needs.",
        "Try it by hand: length 2, pull 6, `lr` = 0.5 and `l2` = 0 must give 2.5.",
    ],
)
