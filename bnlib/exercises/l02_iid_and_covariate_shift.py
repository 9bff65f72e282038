"""Cases and named mistakes for lesson 02, the IID assumption and covariate shift."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from bnlib.checker import Exercise, Rng, erratic_on, same_as
from bnlib.exercises import l01_feature_scaling as l01
from bnlib.exercises.batches import READY_MADE, batch
from bnlib.reference.numpy_bn import Array

Arguments = tuple[Any, ...]


# Undoing a shift


def _standardized(x: Array) -> Array:
    return l01.standardize(x, x)


def match_statistics(new: Array, train: Array) -> Array:
    """`new`, with each column given the mean and the standard deviation that it has in `train`."""
    return _standardized(new) * train.std(0) + train.mean(0)


def shifted_data(rng: Rng) -> Arguments:
    """data with other means and spreads"""
    return batch(rng, 6, 3), batch(rng, 9, 3)


def square_data(rng: Rng) -> Arguments:
    """square data"""
    return batch(rng, 4, 4), batch(rng, 4, 4)


def faint_data(rng: Rng) -> Arguments:
    """very faint data"""
    return batch(rng, 30, 2) / 100, batch(rng, 7, 2)


def constant_in_train(rng: Rng) -> Arguments:
    """a feature that is constant in `train`"""
    new, train = shifted_data(rng)
    train[:, 0] = 3
    return new, train


def constant_in_new(rng: Rng) -> Arguments:
    """a feature that is constant in `new`"""
    new, train = batch(rng, 8, 3), batch(rng, 5, 3)
    new[:, 1] = 2
    return new, train


# As in lesson 01, a mistake keeps its name whether or not the answer guards against σ = 0.


@erratic_on(constant_in_new)
def only_standardized(new: Array, train: Array) -> Array:
    """Your columns have mean 0 and standard deviation 1. That is halfway: the model expects the
    means and spreads of `train`."""
    return _standardized(new)


@erratic_on(constant_in_train)
def as_in_lesson_one(new: Array, train: Array) -> Array:
    """You standardize with the statistics of `train`, as in lesson 1. That keeps the shift. To
    remove it, you need those of `new` as well."""
    return l01.standardize(new, train)


def means_only(new: Array, train: Array) -> Array:
    """You match the means, and leave each column as wide as it was."""
    return new - new.mean(0) + train.mean(0)


@erratic_on(constant_in_new)
def mean_not_restored(new: Array, train: Array) -> Array:
    """Your spreads are right, but every column is left at mean 0."""
    return _standardized(new) * train.std(0)


@erratic_on(constant_in_new)
def spread_not_restored(new: Array, train: Array) -> Array:
    """Your means are right, but every column is left with standard deviation 1."""
    return _standardized(new) + train.mean(0)


@erratic_on(constant_in_new)
def shifts_before_stretching(new: Array, train: Array) -> Array:
    """You add the training mean and then stretch, which stretches that mean too."""
    return (_standardized(new) + train.mean(0)) * train.std(0)


@erratic_on(constant_in_new)
def ratio_of_variances(new: Array, train: Array) -> Array:
    """You stretch by a ratio of variances. Doubling a column makes its variance 4 times larger."""
    return l01.divides_by_variance(new, new) * train.var(0) + train.mean(0)


@erratic_on(constant_in_train)
def wrong_direction(new: Array, train: Array) -> Array:
    """You make `train` look like `new`. The model has learned from `train`, so `new` must move."""
    return match_statistics(train, new)


@erratic_on(constant_in_train)
def statistics_swapped(new: Array, train: Array) -> Array:
    """The two sets of statistics have changed places. Take away those that `new` has, and then
    give it those that it should have."""
    return l01.standardize(new, train) * new.std(0) + new.mean(0)


@erratic_on(constant_in_new)
def stretches_by_variance(new: Array, train: Array) -> Array:
    """You stretch by the variance of `train`, where its standard deviation belongs."""
    return _standardized(new) * train.var(0) + train.mean(0)


def guards_the_factor(new: Array, train: Array) -> Array:
    """A column that is constant in `train` should come out constant. Only a divisor needs
    protecting from 0: multiplying by 0 is fine."""
    return _standardized(new) * np.where(train.std(0) == 0, 1, train.std(0)) + train.mean(0)


def no_axis(new: Array, train: Array) -> Array:
    """You use one mean and one spread for the whole matrix. Each column needs its own."""
    return (new - new.mean()) / new.std() * train.std() + train.mean()


@erratic_on(constant_in_new)
def constant_feature(new: Array, train: Array) -> Array:
    """Nearly there: you go wrong only when a column is constant in `new`. It has no spread to
    divide by. It should come out as the training mean, and the other columns as usual."""
    return (new - new.mean(0)) / new.std(0) * train.std(0) + train.mean(0)


def has_training_means(given: SimpleNamespace, got: SimpleNamespace) -> bool:
    """each column of the result has the mean that it has in `train`."""
    return np.allclose(got.matched.mean(0), given.train.mean(0))


def has_training_spreads(given: SimpleNamespace, got: SimpleNamespace) -> bool:
    """each column that varies in `new` gets the standard deviation that it has in `train`."""
    return np.allclose(got.matched.std(0), given.train.std(0) * (given.new.std(0) > 0))


MATCH = Exercise(
    name="match_statistics",
    points=2,
    difficulty="medium",
    minutes=8,
    reference=match_statistics,
    outputs=("matched",),
    cases=[shifted_data, square_data, faint_data, constant_in_train, constant_in_new],
    mistakes=[
        only_standardized,
        as_in_lesson_one,
        means_only,
        mean_not_restored,
        spread_not_restored,
        shifts_before_stretching,
        ratio_of_variances,
        wrong_direction,
        statistics_swapped,
        stretches_by_variance,
        guards_the_factor,
        no_axis,
        constant_feature,
    ],
    properties=[has_training_means, has_training_spreads],
    off_limits=READY_MADE,
    hints=[
        "Go by way of mean 0 and standard deviation 1. Whose statistics take `new` there?",
        "From there, run standardization backwards with the statistics of `train`: undo its last "
        "step first.",
        "A constant column is all zeros once it is centered, so any divisor but 0 will do for it.",
    ],
)


# Cutting the data into batches


def make_batches(images: Array, order: Array, m: int) -> Array:
    """The full batches `(B, m, H·W)` of the images, taken in this order."""
    starts = range(0, len(order) - m + 1, m)
    return np.array([images[order[start : start + m]].reshape(m, -1) for start in starts])


def even_split(rng: Rng) -> Arguments:
    """images that fill their batches exactly"""
    return rng.random((12, 2, 5)), rng.permutation(12), 4


def some_left_over(rng: Rng) -> Arguments:
    """images of which some are left over"""
    return rng.random((14, 3, 3)), rng.permutation(14), 5


def batches_of_one(rng: Rng) -> Arguments:
    """batches of one"""
    return rng.random((5, 3, 2)), rng.permutation(5), 1


def one_batch(rng: Rng) -> Arguments:
    """a single batch"""
    return rng.random((7, 2, 3)), rng.permutation(7), 7


def repeats(rng: Rng) -> Arguments:
    """an order that repeats images"""
    return rng.random((4, 2, 3)), rng.integers(4, size=11), 2


def ignores_order(images: Array, order: Array, m: int) -> Array:
    """You take the images as they are stored, and never use `order`."""
    return make_batches(images, np.arange(len(images)), m)


@same_as(ignores_order)
def only_counts_order(images: Array, order: Array, m: int) -> Array:
    count = len(order) // m
    return images[: count * m].reshape(count, m, -1)


def counts_images(images: Array, order: Array, m: int) -> Array:
    """You count the batches from the number of images. But `order` may be longer or shorter."""
    return make_batches(images, order[: len(images)], m)


def deals_like_cards(images: Array, order: Array, m: int) -> Array:
    """You deal the images out like cards, one to each batch in turn. A batch should take m
    neighbours in `order`."""
    return make_batches(images, order[: len(order) // m * m].reshape(m, -1).T.ravel(), m)


def drops_the_first(images: Array, order: Array, m: int) -> Array:
    """You drop the leftover images from the start of `order`. Drop them from the end."""
    return make_batches(images, order[len(order) % m :], m)


def loses_a_full_batch(images: Array, order: Array, m: int) -> Array:
    """You drop the last batch even when it is full. Check where your loop or slice ends."""
    return make_batches(images, order[:-1], m)


def slices_to_minus_zero(images: Array, order: Array, m: int) -> Array:
    """When nothing is left over, you drop everything: `[:-0]` is the same as `[:0]`. Count the
    entries to keep instead."""
    return images[order[: -(len(order) % m)]].reshape(-1, m, images[0].size)


def keeps_the_leftover(images: Array, order: Array, m: int) -> list[Array]:
    """Your last batch is shorter than the others, so they do not fit into one array. Drop it."""
    rows = images[order].reshape(len(order), -1)
    return [rows[start : start + m] for start in range(0, len(order), m)]


def not_flattened(images: Array, order: Array, m: int) -> Array:
    """Your images are still two-dimensional. In a batch, each one is a single row."""
    return make_batches(images, order, m).reshape(-1, m, *images.shape[1:])


def flattened_by_columns(images: Array, order: Array, m: int) -> Array:
    """You read each image column by column. Read it row by row."""
    return make_batches(images.swapaxes(1, 2), order, m)


def examples_in_columns(images: Array, order: Array, m: int) -> Array:
    """Your batches have an example in each column. In this course, examples are rows."""
    return make_batches(images, order, m).swapaxes(1, 2)


def size_and_count_swapped(images: Array, order: Array, m: int) -> Array:
    """You make m batches. m is the number of examples in each batch."""
    return make_batches(images, order, m).reshape(m, -1, images[0].size)


BATCHES = Exercise(
    name="make_batches",
    points=2,
    difficulty="easy",
    minutes=7,
    reference=make_batches,
    outputs=("batches",),
    cases=[even_split, some_left_over, batches_of_one, one_batch, repeats],
    mistakes=[
        ignores_order,
        only_counts_order,
        counts_images,
        deals_like_cards,
        drops_the_first,
        loses_a_full_batch,
        slices_to_minus_zero,
        keeps_the_leftover,
        not_flattened,
        flattened_by_columns,
        examples_in_columns,
        size_and_count_swapped,
    ],
    hints=[
        "Indexing with an array picks rows: `images[[2, 0]]` is image 2 followed by image 0.",
        "How many full batches does `order` hold? Cut it down to that many times m entries first.",
        "`reshape` keeps the numbers in sequence and fills the last axis first, so one call can "
        "both flatten the images and group them.",
    ],
)


# The batch size that an accuracy takes


def batch_size_for(std: Array, error: float) -> int:
    """The smallest batch whose mean has a standard error of at most `error` in every feature."""
    return math.ceil((std.max() / error) ** 2)


def _needing(rng: Rng, size: float, features: int) -> Arguments:
    """Arguments for which the feature with the largest spread needs a batch of `size`.

    That feature is neither the first nor the last, so an answer cannot find it by position.
    """
    error = rng.uniform(0.05, 0.3)
    shares = np.insert(rng.uniform(0.2, 0.7, features - 1), 1, 1)
    return shares * error * size**0.5, error


def several_features(rng: Rng) -> Arguments:
    """features with different spreads"""
    return _needing(rng, rng.integers(50, 90) + 0.2, 4)


def small_error(rng: Rng) -> Arguments:
    """a small error"""
    return _needing(rng, rng.integers(2000, 4000) + 0.8, 3)


def exactly_enough(rng: Rng) -> Arguments:
    """an error that one batch size meets exactly"""
    return np.array([1.0, rng.integers(3, 9)]), 0.5


def generous_error(rng: Rng) -> Arguments:
    """an error larger than every spread"""
    return _needing(rng, 0.3, 3)


def no_square(std: Array, error: float) -> int:
    """You assume that the noise falls as 1/m. That is true of its variance, but the standard error
    falls more slowly."""
    return math.ceil(std.max() / error)


def root_for_square(std: Array, error: float) -> int:
    """You take a square root. To free m from under its root, do the opposite."""
    return math.ceil((std.max() / error) ** 0.5)


def squares_only_one(std: Array, error: float) -> int:
    """You square only one of `std` and `error`. Both are in the units of the feature, and a batch
    size has none."""
    return math.ceil(std.max() / error**2)


@same_as(squares_only_one)
def squares_only_std(std: Array, error: float) -> int:
    return math.ceil(std.max() ** 2 / error)


def rounds_down(std: Array, error: float) -> int:
    """You sometimes round down, and then the batch is just too small."""
    return math.floor((std.max() / error) ** 2)


@same_as(rounds_down)
def rounds_to_nearest(std: Array, error: float) -> int:
    return round((std.max() / error) ** 2)


def one_too_many(std: Array, error: float) -> int:
    """You add 1 even when the error is met exactly. "At most" allows equality."""
    return rounds_down(std, error) + 1


def rounds_too_early(std: Array, error: float) -> int:
    """You round up before you square, so the batch is larger than it need be. Round last."""
    return no_square(std, error) ** 2


def not_rounded(std: Array, error: float) -> float:
    """A batch holds a whole number of examples."""
    return (std.max() / error) ** 2


def not_the_widest(std: Array, error: float) -> int:
    """Your batch is too small for some of the features. Which one is the hardest to satisfy?"""
    return math.ceil((std.mean() / error) ** 2)


@same_as(not_the_widest)
def the_narrowest(std: Array, error: float) -> int:
    return math.ceil((std.min() / error) ** 2)


def one_per_feature(std: Array, error: float) -> Array:
    """You return a size for each feature. They all share one batch, so return one number."""
    return np.ceil((std / error) ** 2)


BATCH_SIZE = Exercise(
    name="batch_size_for",
    points=1,
    difficulty="easy",
    minutes=5,
    reference=batch_size_for,
    outputs=("m",),
    cases=[several_features, small_error, exactly_enough, generous_error],
    mistakes=[
        no_square,
        root_for_square,
        squares_only_one,
        squares_only_std,
        rounds_down,
        rounds_to_nearest,
        one_too_many,
        rounds_too_early,
        not_rounded,
        not_the_widest,
        the_narrowest,
        one_per_feature,
    ],
    hints=[
        "Write σ/√m ≤ error for one feature, and solve it for m.",
        "The feature with the largest σ decides. If it needs 70.2 examples, are 70 enough?",
    ],
)


# What a batch is worth


def effective_batch_size(batches: Array) -> Array:
    """For each feature, the size of an IID batch whose mean would be as noisy as these are."""
    return batches.var((0, 1)) / batches.mean(1).var(0)


def _batches(rng: Rng, count: int, m: int, features: int) -> Array:
    return batch(rng, count * m, features).reshape(count, m, features)


def shuffled_batches(rng: Rng) -> Arguments:
    """shuffled batches"""
    return (_batches(rng, 8, 5, 3),)


def sorted_batches(rng: Rng) -> Arguments:
    """batches of sorted values"""
    return (np.sort(batch(rng, 24, 2), axis=0).reshape(4, 6, 2),)


def cube_of_batches(rng: Rng) -> Arguments:
    """three axes of the same length"""
    return (_batches(rng, 4, 4, 4),)


def faint_batches(rng: Rng) -> Arguments:
    """features with small values"""
    return (_batches(rng, 7, 3, 2) / 100,)


def ratio_of_spreads(batches: Array) -> Array:
    """You compare standard deviations, which gives √m."""
    return np.sqrt(effective_batch_size(batches))


def ratio_inverted(batches: Array) -> Array:
    """Your ratio is upside down: noisier means should make a batch worth less."""
    return 1 / effective_batch_size(batches)


def variance_within_batches(batches: Array) -> Array:
    """You measure σ² inside each batch. A batch of look-alikes hides how much the data varies:
    measure it over all the examples."""
    return batches.var(1).mean(0) / batches.mean(1).var(0)


def averages_across_batches(batches: Array) -> Array:
    """You average one example from each batch. A batch's mean is taken over its own m rows."""
    return effective_batch_size(batches.swapaxes(0, 1))


def features_pooled(batches: Array) -> Array:
    """One of your variances is taken over all the features together. Each needs its own."""
    return batches.var() / batches.mean(1).var(0)


@same_as(features_pooled)
def means_pooled(batches: Array) -> Array:
    return batches.var((0, 1)) / batches.mean(1).var()


@same_as(features_pooled)
def both_pooled(batches: Array) -> Array:
    return batches.var() / batches.mean(1).var()


def divides_by_one_less(batches: Array) -> Array:
    """You divide a sum of squares by one less than the count. Use the plain average."""
    return batches.var((0, 1), ddof=1) / batches.mean(1).var(0, ddof=1)


@same_as(divides_by_one_less)
def means_by_one_less(batches: Array) -> Array:
    return batches.var((0, 1)) / batches.mean(1).var(0, ddof=1)


def is_at_least_one(given: SimpleNamespace, got: SimpleNamespace) -> bool:
    """means never vary more than single examples do, so a batch is worth at least 1."""
    return bool((got.size >= 1).all())


EFFECTIVE_SIZE = Exercise(
    name="effective_batch_size",
    points=3,
    difficulty="medium",
    minutes=10,
    reference=effective_batch_size,
    outputs=("size",),
    cases=[shuffled_batches, sorted_batches, cube_of_batches, faint_batches],
    mistakes=[
        ratio_of_spreads,
        ratio_inverted,
        variance_within_batches,
        averages_across_batches,
        features_pooled,
        means_pooled,
        both_pooled,
        divides_by_one_less,
        means_by_one_less,
    ],
    properties=[is_at_least_one],
    hints=[
        "Solve Var(μ) = σ²/m for m. You can measure both of the other quantities on `batches`.",
        "The batch means have shape `(B, D)`. Which axis did you average to get them, and along "
        "which do they vary?",
        "For σ², forget the batches: all B·m examples count. NumPy's `axis` may be a tuple.",
    ],
)
