"""Cases and named mistakes for lesson 12, small batches."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from bnlib.checker import Exercise, Rng, erratic_on, same_as, tolerance
from bnlib.checker.exercise import Answer
from bnlib.exercises.batches import READY_MADE, batch

Arguments = tuple[Any, ...]
Axes = tuple[int, ...]
Pair = tuple[Tensor, Tensor]
Family = tuple[Tensor, Tensor, Tensor, Tensor]

_READY_MADE = (*READY_MADE, "torch*.*rms_norm*")


def _batch(rng: Rng, *shape: int) -> Tensor:
    return torch.tensor(batch(rng, *shape))


# One function for every norm


def normalize_over(x: Tensor, axes: Axes, eps: float = 1e-5, center: bool = True) -> Tensor:
    """`x`, less its mean if `center`, divided by its root mean square. Both are over `axes`."""
    x = _centered(x, axes) if center else x
    return x / (_mean_square(x, axes) + eps).sqrt()


def _centered(x: Tensor, axes: Axes, center: bool = True) -> Tensor:
    return x - x.mean(axes, keepdim=True) if center else x


def _mean_square(x: Tensor, axes: Axes) -> Tensor:
    return x.square().mean(axes, keepdim=True)


def along_rows(rng: Rng) -> Arguments:
    """the rows of a matrix"""
    return _batch(rng, 5, 3), (1,)


def down_columns(rng: Rng) -> Arguments:
    """the columns of a matrix"""
    return _batch(rng, 5, 3), (0,)


def square_matrix(rng: Rng) -> Arguments:
    """the rows of a square matrix"""
    return _batch(rng, 4, 4), (-1,)


def axes_with_a_gap(rng: Rng) -> Arguments:
    """three axes at once, with a large ε"""
    return _batch(rng, 2, 3, 4, 5), (0, 2, 3), 0.7


def five_axes(rng: Rng) -> Arguments:
    """a tensor with five axes, whose variance is near the default ε"""
    return _batch(rng, 2, 3, 4, 5, 6) / 1000, (2, 4)


def uncentered(rng: Rng) -> Arguments:
    """values that are not to be centered"""
    return _batch(rng, 3, 5, 4), (1, 2), 0.3, False


def all_zero(rng: Rng) -> Arguments:
    """a row of zeros"""
    x = _batch(rng, 3, 6)
    x[1] = 0
    return x, (1,)


def unbiased_variance(x: Tensor, axes: Axes, eps: float = 1e-5, center: bool = True) -> Tensor:
    """You divide the squared deviations by m − 1. Unlike NumPy's, PyTorch's `var` and `std` do
    that unless you tell them otherwise."""
    if not center:
        return normalize_over(x, axes, eps, center)
    return _centered(x, axes) / (x.var(axes, keepdim=True) + eps).sqrt()


def eps_outside_root(x: Tensor, axes: Axes, eps: float = 1e-5, center: bool = True) -> Tensor:
    """You add ε after taking the square root. It belongs under the root, as in lesson 4."""
    x = _centered(x, axes, center)
    return x / (_mean_square(x, axes).sqrt() + eps)


def no_eps(x: Tensor, axes: Axes, eps: float = 1e-5, center: bool = True) -> Tensor:
    """You leave out ε, so a pool of equal values divides zero by zero."""
    return normalize_over(x, axes, 0, center)


def rms_without_eps(x: Tensor, axes: Axes, eps: float = 1e-5, center: bool = True) -> Tensor:
    """Without centering you leave out ε. RMS norm needs it too, for a pool of zeros."""
    return normalize_over(x, axes, eps if center else 0, center)


def no_root(x: Tensor, axes: Axes, eps: float = 1e-5, center: bool = True) -> Tensor:
    """You divide by a mean of squares. The divisor must have the units of x."""
    x = _centered(x, axes, center)
    return x / (_mean_square(x, axes) + eps)


def always_centers(x: Tensor, axes: Axes, eps: float = 1e-5, center: bool = True) -> Tensor:
    """You subtract the mean even when `center` is false."""
    return normalize_over(x, axes, eps)


def rms_is_not_std(x: Tensor, axes: Axes, eps: float = 1e-5, center: bool = True) -> Tensor:
    """Without centering you still divide by the standard deviation, and that subtracts the mean
    on the quiet. The root mean square measures distances from zero."""
    return _centered(x, axes, center) / (_mean_square(_centered(x, axes), axes) + eps).sqrt()


def squares_before_centering(
    x: Tensor, axes: Axes, eps: float = 1e-5, center: bool = True
) -> Tensor:
    """You center x, but take the divisor from the values as they were before centering."""
    return _centered(x, axes, center) / (_mean_square(x, axes) + eps).sqrt()


def sums_the_squares(x: Tensor, axes: Axes, eps: float = 1e-5, center: bool = True) -> Tensor:
    """You add the squares up, so your divisor grows with the size of the pool. Average them."""
    x = _centered(x, axes, center)
    return x / (x.square().sum(axes, keepdim=True) + eps).sqrt()


def ignores_axes(x: Tensor, axes: Axes, eps: float = 1e-5, center: bool = True) -> Tensor:
    """You take one mean and one divisor for the whole tensor. Pass `axes` on."""
    return normalize_over(x, tuple(range(x.ndim)), eps, center)


def axes_not_kept(x: Tensor, axes: Axes, eps: float = 1e-5, center: bool = True) -> Tensor:
    """The averaged axes vanish from your statistics, so broadcasting lines them up with the wrong
    axes of x. Keep those axes, with length 1."""
    x = x - x.mean(axes) if center else x
    return x / (x.square().mean(axes) + eps).sqrt()


@same_as(axes_not_kept)
def axes_not_kept_by_var(x: Tensor, axes: Axes, eps: float = 1e-5, center: bool = True) -> Tensor:
    if not center:
        return axes_not_kept(x, axes, eps, center)
    return (x - x.mean(axes)) / (x.var(axes, correction=0) + eps).sqrt()


def fixed_eps(x: Tensor, axes: Axes, eps: float = 1e-5, center: bool = True) -> Tensor:
    """Your ε is always 1e-5, whatever the caller passes as `eps`."""
    return normalize_over(x, axes, 1e-5, center)


def _only_if(centering: bool, mistake: Answer) -> Answer:
    """An answer that makes `mistake` only when `center == centering`, and is otherwise right."""

    @same_as(mistake)
    def in_one_branch(x: Tensor, axes: Axes, eps: float = 1e-5, center: bool = True) -> Any:
        return (mistake if center == centering else normalize_over)(x, axes, eps, center)

    return in_one_branch


def mean_square_is_at_most_one(given: SimpleNamespace, got: SimpleNamespace) -> bool:
    """over `axes`, the mean of the squares of `y` is 1, or less where ε matters."""
    return bool(((got.y**2).mean(given.axes) <= 1.001).all())


NORMALIZE_OVER = Exercise(
    name="normalize_over",
    points=2,
    difficulty="easy",
    minutes=7,
    reference=normalize_over,
    outputs=("y",),
    cases=[
        along_rows,
        down_columns,
        square_matrix,
        axes_with_a_gap,
        five_axes,
        uncentered,
        all_zero,
    ],
    mistakes=[
        unbiased_variance,
        eps_outside_root,
        no_eps,
        no_root,
        always_centers,
        rms_is_not_std,
        squares_before_centering,
        sums_the_squares,
        ignores_axes,
        axes_not_kept,
        axes_not_kept_by_var,
        fixed_eps,
        *(
            _only_if(centering, mistake)
            for centering in (True, False)
            for mistake in (eps_outside_root, no_root, sums_the_squares)
        ),
        _only_if(True, no_eps),
        rms_without_eps,
    ],
    properties=[mean_square_is_at_most_one],
    off_limits=_READY_MADE,
    hints=[
        "`x.mean(axes, keepdim=True)` takes a tuple of axes, and leaves each of them in place with "
        "length 1. The result then broadcasts against `x`.",
        "Once the values are centered, their variance is simply the mean of their squares. So the "
        "two settings of `center` can share the division.",
    ],
)


# Four norms


def norm_family(x: Tensor, groups: int, eps: float = 1e-5) -> Family:
    """Batch, layer, instance and group norm of `x` `(N, C, H, W)`, without γ and β."""
    return (
        normalize_over(x, (0, 2, 3), eps),
        normalize_over(x, (1, 2, 3), eps),
        normalize_over(x, (2, 3), eps),
        normalize_over(x.reshape(len(x), groups, -1), (2,), eps).reshape(x.shape),
    )


def six_channels(rng: Rng) -> Arguments:
    """six channels in two groups"""
    return _batch(rng, 3, 6, 4, 5), 2


def equal_axes(rng: Rng) -> Arguments:
    """a tensor whose axes are equally long"""
    return _batch(rng, 4, 4, 4, 4), 2


def one_image(rng: Rng) -> Arguments:
    """a single image, with a large ε"""
    return _batch(rng, 1, 12, 2, 5), 4, 0.7


def one_group(rng: Rng) -> Arguments:
    """one group, and a variance near the default ε"""
    return _batch(rng, 2, 3, 5, 4) / 1000, 1


def _except(position: int, y: Tensor, x: Tensor, groups: int, eps: float) -> Family:
    """The four right results of `norm_family`, but with `y` in place of the one at `position`."""
    members = list(norm_family(x, groups, eps))
    members[position] = y.reshape(x.shape)
    return members[0], members[1], members[2], members[3]


def batch_norm_per_pixel(x: Tensor, groups: int, eps: float = 1e-5) -> Family:
    """Your batch norm gives every pixel statistics of its own. They are per channel (lesson 8)."""
    return _except(0, normalize_over(x, (0,), eps), x, groups, eps)


def layer_norm_per_pixel(x: Tensor, groups: int, eps: float = 1e-5) -> Family:
    """Your layer norm pools the channels of one pixel. Some networks do, but here the pool is
    everything that belongs to one example."""
    return _except(1, normalize_over(x, (1,), eps), x, groups, eps)


def layer_and_instance_swapped(x: Tensor, groups: int, eps: float = 1e-5) -> Family:
    """Layer norm and instance norm have changed places. Which of them keeps the channels apart?"""
    over_batch, layer, instance, group = norm_family(x, groups, eps)
    return over_batch, instance, layer, group


def interleaved_groups(x: Tensor, groups: int, eps: float = 1e-5) -> Family:
    """You deal the channels out to the groups like cards: 0, 2, 4 and 1, 3, 5. A group is a run
    of neighbours. Check the order of the two new axes."""
    split = x.unflatten(1, (-1, groups))
    return _except(3, normalize_over(split, (1, 3, 4), eps), x, groups, eps)


def groups_as_size(x: Tensor, groups: int, eps: float = 1e-5) -> Family:
    """You put `groups` channels into each group. It is the number of groups."""
    return norm_family(x, x.shape[1] // groups, eps)


def groups_span_the_batch(x: Tensor, groups: int, eps: float = 1e-5) -> Family:
    """Your groups pool all the examples, which brings back the dependence on the batch."""
    split = x.reshape(len(x), groups, -1)
    return _except(3, normalize_over(split, (0, 2), eps), x, groups, eps)


def groups_per_pixel(x: Tensor, groups: int, eps: float = 1e-5) -> Family:
    """Your groups pool their channels, but at each pixel separately. Pool the pixels too."""
    return _except(3, normalize_over(x.unflatten(1, (groups, -1)), (2,), eps), x, groups, eps)


def groups_not_pooled(x: Tensor, groups: int, eps: float = 1e-5) -> Family:
    """Your group norm is instance norm: the channels of a group do not share their statistics."""
    return norm_family(x, x.shape[1], eps)


def groups_not_rejoined(x: Tensor, groups: int, eps: float = 1e-5) -> Family:
    """Your group norm still has its extra axis. Give it the shape of `x` again."""
    over_batch, layer, instance, group = norm_family(x, groups, eps)
    return over_batch, layer, instance, group.unflatten(1, (groups, -1))


@same_as(fixed_eps)
def eps_not_passed_on(x: Tensor, groups: int, eps: float = 1e-5) -> Family:
    return norm_family(x, groups)


NORM_FAMILY = Exercise(
    name="norm_family",
    points=3,
    difficulty="medium",
    minutes=10,
    reference=norm_family,
    outputs=("batch", "layer", "instance", "group"),
    cases=[six_channels, equal_axes, one_image, one_group],
    mistakes=[
        batch_norm_per_pixel,
        layer_norm_per_pixel,
        layer_and_instance_swapped,
        interleaved_groups,
        groups_as_size,
        groups_span_the_batch,
        groups_per_pixel,
        groups_not_pooled,
        groups_not_rejoined,
        eps_not_passed_on,
    ],
    off_limits=_READY_MADE,
    hints=[
        "In each picture, ask along which of N, C, H and W you can move without leaving the blue. "
        "Those are the axes to average.",
        "A group is only a part of the channel axis. Reshape `x` so that one axis counts the "
        "groups and another the channels within a group, and reshape back afterwards.",
        "In a reshape the later axis runs faster: six channels as `(2, 3)` are "
        "`[[0, 1, 2], [3, 4, 5]]`.",
    ],
)


# Ghost batches


def ghost_norm(x: Tensor, size: int, eps: float = 1e-5) -> Tensor:
    """Batch norm without γ and β, within each run of `size` examples of `x` `(N, C, ...)`."""
    return normalize_over(_ghosts(x, size), (1, 3), eps).reshape(x.shape)


def _ghosts(x: Tensor, size: int) -> Tensor:
    """`x` as (ghost batch, example, channel, pixel)."""
    return x.reshape(len(x) // size, size, x.shape[1], -1)


def with_gradient(answer: Answer, x: Tensor, size: int, eps: float | None = None) -> dict[str, Any]:
    """The output, and the gradient that autograd finds through the answer."""
    settings = (size,) if eps is None else (size, eps)
    leaf = x.clone().requires_grad_()
    y = answer(x, *settings)
    tracked = answer(leaf.clone(), *settings)
    if not isinstance(tracked, Tensor) or not tracked.requires_grad:
        return {"y": y, "gradient": "lost"}
    dy = torch.arange(tracked.numel()).cos().reshape(tracked.shape)
    return {"y": y, "gradient": torch.autograd.grad((tracked * dy).sum(), leaf)[0]}


def three_ghosts(rng: Rng) -> Arguments:
    """twelve rows in ghost batches of four"""
    return _batch(rng, 12, 5), 4


def ghosts_of_images(rng: Rng) -> Arguments:
    """images, with a large ε"""
    return _batch(rng, 6, 4, 5, 7), 2, 0.7


def square_ghosts(rng: Rng) -> Arguments:
    """three ghost batches of three rows and three features"""
    return _batch(rng, 9, 3), 3


def one_ghost(rng: Rng) -> Arguments:
    """a single ghost batch, whose variance is near the default ε"""
    return _batch(rng, 5, 2) / 1000, 5


def whole_batch(x: Tensor, size: int, eps: float = 1e-5) -> Tensor:
    """Your statistics come from the whole batch. Each ghost batch needs its own."""
    return ghost_norm(x, len(x), eps)


def size_as_count(x: Tensor, size: int, eps: float = 1e-5) -> Tensor:
    """You cut the batch into `size` pieces. It is the number of examples in each piece."""
    return ghost_norm(x, len(x) // size, eps)


def interleaved_ghosts(x: Tensor, size: int, eps: float = 1e-5) -> Tensor:
    """Your ghost batches have the right size, but their examples lie far apart. Each is a run of
    neighbours. Check the order of the two new axes."""
    return normalize_over(_ghosts(x, len(x) // size), (0, 3), eps).reshape(x.shape)


def across_ghosts(x: Tensor, size: int, eps: float = 1e-5) -> Tensor:
    """You average across the ghost batches, not within each of them."""
    return normalize_over(_ghosts(x, size), (0, 3), eps).reshape(x.shape)


def ghosts_per_pixel(x: Tensor, size: int, eps: float = 1e-5) -> Tensor:
    """For images, you give every pixel statistics of its own. They are per channel (lesson 8)."""
    return normalize_over(_ghosts(x, size), (1,), eps).reshape(x.shape)


def channels_pooled(x: Tensor, size: int, eps: float = 1e-5) -> Tensor:
    """The channels of a ghost batch share one mean and one variance. Keep them apart."""
    return normalize_over(_ghosts(x, size), (1, 2, 3), eps).reshape(x.shape)


def ghosts_not_rejoined(x: Tensor, size: int, eps: float = 1e-5) -> Tensor:
    """Your result still has an axis that counts the ghost batches. Give it the shape of `x`."""
    return ghost_norm(x, size, eps).unflatten(0, (-1, size))


def constant_statistics(x: Tensor, size: int, eps: float = 1e-5) -> Tensor:
    """The output is right, but autograd treats your mean and variance as constants. The gradient
    must pass through them (lesson 5), so do not detach them."""
    var, mean = torch.var_mean(_ghosts(x, size).detach(), (1, 3), correction=0, keepdim=True)
    return ((_ghosts(x, size) - mean) / (var + eps).sqrt()).reshape(x.shape)


def gradient_lost(x: Tensor, size: int, eps: float = 1e-5) -> Tensor:
    """The output is right, but autograd cannot follow it back to `x`, so the layers below would
    not learn. Stay with tensors, and do not detach them."""
    return ghost_norm(x.detach(), size, eps)


@same_as(unbiased_variance)
def unbiased_ghosts(x: Tensor, size: int, eps: float = 1e-5) -> Tensor:
    return unbiased_variance(_ghosts(x, size), (1, 3), eps).reshape(x.shape)


@same_as(fixed_eps)
def ghosts_with_default_eps(x: Tensor, size: int, eps: float = 1e-5) -> Tensor:
    return ghost_norm(x, size)


GHOST_NORM = Exercise(
    name="ghost_norm",
    points=2,
    difficulty="medium",
    minutes=8,
    reference=ghost_norm,
    probe=with_gradient,
    cases=[three_ghosts, ghosts_of_images, square_ghosts, one_ghost],
    mistakes=[
        whole_batch,
        size_as_count,
        interleaved_ghosts,
        across_ghosts,
        ghosts_per_pixel,
        channels_pooled,
        ghosts_not_rejoined,
        constant_statistics,
        gradient_lost,
        unbiased_ghosts,
        ghosts_with_default_eps,
    ],
    off_limits=_READY_MADE,
    hints=[
        "Group norm split the channel axis in two. Do the same to the axis of the examples.",
        "A `-1` in `reshape` takes whatever is left. As the last axis it holds all the pixels of "
        "an image, and has length 1 for a matrix, so one line serves both.",
    ],
)


# Statistics from several devices


def merge_statistics(counts: Tensor, means: Tensor, variances: Tensor) -> Pair:
    """Mean and biased variance `(C,)` of K shards together, from their own, `(K, C)`."""
    mean = _average(counts, means)
    return mean, _average(counts, variances + (means - mean) ** 2)


def _average(counts: Tensor, values: Tensor) -> Tensor:
    return (counts / counts.sum()) @ values


def _shards(x: Tensor, *sizes: int) -> Arguments:
    shards = x.split(sizes)
    means = torch.stack([shard.mean(0) for shard in shards])
    variances = torch.stack([shard.var(0, correction=0) for shard in shards])
    return torch.tensor(sizes, dtype=x.dtype), means, variances


def unequal_shards(rng: Rng) -> Arguments:
    """shards of unequal size"""
    return _shards(_batch(rng, 16, 5), 2, 11, 3)


def equal_shards(rng: Rng) -> Arguments:
    """two shards of equal size"""
    return _shards(_batch(rng, 8, 3), 4, 4)


def square_shards(rng: Rng) -> Arguments:
    """as many shards as channels, one of them a single value"""
    return _shards(_batch(rng, 17, 4), 5, 1, 8, 3)


def one_shard(rng: Rng) -> Arguments:
    """a single shard that barely varies"""
    return _shards(_batch(rng, 6, 3) / 1000, 6)


@tolerance(2e-2)
def far_from_zero(rng: Rng) -> Arguments:
    """float32 values near 10,000"""
    return _shards(torch.tensor(rng.normal(1e4, 1, (14, 5)), dtype=torch.float32), 3, 9, 2)


def spread_of_means_missing(counts: Tensor, means: Tensor, variances: Tensor) -> Pair:
    """Your result is the average of the variances, but each measures distances from its own
    shard's mean. The squared distances of those means from the merged one count too."""
    return _average(counts, means), _average(counts, variances)


def only_spread_of_means(counts: Tensor, means: Tensor, variances: Tensor) -> Pair:
    """You measure how far the shards lie apart, and leave out the spread within each."""
    return merge_statistics(counts, means, torch.zeros_like(variances))


def counts_ignored(counts: Tensor, means: Tensor, variances: Tensor) -> Pair:
    """Every shard has the same say in your result. A shard with more values must have more."""
    return merge_statistics(torch.ones_like(counts), means, variances)


def mean_unweighted(counts: Tensor, means: Tensor, variances: Tensor) -> Pair:
    """Your mean gives every shard the same say. The counts matter there too."""
    mean = means.mean(0)
    return mean, _average(counts, variances + (means - mean) ** 2)


def plain_averages(counts: Tensor, means: Tensor, variances: Tensor) -> Pair:
    """You take plain averages. That misses two things: the shards differ in size, and their
    means lie apart."""
    return means.mean(0), variances.mean(0)


def spread_of_means_unweighted(counts: Tensor, means: Tensor, variances: Tensor) -> Pair:
    """The distances between the means are not weighted by the sizes of their shards."""
    mean = _average(counts, means)
    return mean, _average(counts, variances) + ((means - mean) ** 2).mean(0)


@same_as(spread_of_means_unweighted)
def plain_variance_of_means(counts: Tensor, means: Tensor, variances: Tensor) -> Pair:
    return _average(counts, means), _average(counts, variances) + means.var(0, correction=0)


@same_as(spread_of_means_unweighted)
def distances_counted_once(counts: Tensor, means: Tensor, variances: Tensor) -> Pair:
    mean = _average(counts, means)
    return mean, _average(counts, variances) + ((means - mean) ** 2).sum(0) / counts.sum()


def distance_not_squared(counts: Tensor, means: Tensor, variances: Tensor) -> Pair:
    """You add the distances between the means to a variance, which is in squared units."""
    mean = _average(counts, means)
    return mean, _average(counts, variances + (means - mean).abs())


def merged_unbiased(counts: Tensor, means: Tensor, variances: Tensor) -> Pair:
    """You divide by the total count less one. The batch is normalized with the biased variance."""
    mean, var = merge_statistics(counts, means, variances)
    return mean, var * counts.sum() / (counts.sum() - 1)


@erratic_on(far_from_zero)
def cancellation(counts: Tensor, means: Tensor, variances: Tensor) -> Pair:
    """Right in exact arithmetic, but E[x²] − E[x]² loses the variance in float32 when the mean is
    large. Subtract the means from each other before you square."""
    mean = _average(counts, means)
    return mean, _average(counts, variances + means**2) - mean**2


def no_less_than_the_smallest(given: SimpleNamespace, got: SimpleNamespace) -> bool:
    """the variance of the whole is never below that of its tightest shard."""
    return bool((got.var >= 0.999 * given.variances.amin(0).numpy()).all())


MERGE_STATISTICS = Exercise(
    name="merge_statistics",
    points=3,
    difficulty="medium",
    minutes=10,
    reference=merge_statistics,
    outputs=("mean", "var"),
    cases=[unequal_shards, equal_shards, square_shards, one_shard, far_from_zero],
    mistakes=[
        spread_of_means_missing,
        only_spread_of_means,
        counts_ignored,
        mean_unweighted,
        plain_averages,
        spread_of_means_unweighted,
        plain_variance_of_means,
        distances_counted_once,
        distance_not_squared,
        merged_unbiased,
        cancellation,
    ],
    properties=[no_less_than_the_smallest],
    off_limits=READY_MADE,
    hints=[
        "Find the mean first. A shard's count times its mean is the sum of its values.",
        "The identity gives each shard's sum of squared distances from any point c. Choose the "
        "merged mean for c, add the shards up, and divide by the number of values.",
        "Try it by hand: the shards `[0, 0, 0]` and `[4]` both have variance 0, yet together "
        "they have mean 1 and variance 3.",
    ],
)
