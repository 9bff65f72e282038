"""Cases and named mistakes for lesson 05, the backward pass."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from bnlib.checker import Exercise, Rng, erratic_on, same_as, tolerance
from bnlib.exercises.batches import AUTOGRAD, READY_MADE, batch, near_10000, signed
from bnlib.reference import numpy_bn
from bnlib.reference.numpy_bn import Array

Arguments = tuple[Any, ...]
Pair = tuple[Array, Array]
Triple = tuple[Array, Array, Array]
Loss = Callable[[Array], float]

BACKWARD_PASSES = (*READY_MADE, *AUTOGRAD, "bnlib.reference.numpy_bn.*_backward")


# Finite differences


def numerical_gradient(f: Loss, x: Array, h: float = 1e-5) -> Array:
    """The central difference of `f` for each entry of `x`."""
    return _each_entry(x, lambda nudge: (f(x + h * nudge) - f(x - h * nudge)) / (2 * h))


def _each_entry(x: Array, slope: Callable[[Array], float]) -> Array:
    return np.array([slope(nudge.reshape(x.shape)) for nudge in np.eye(x.size)]).reshape(x.shape)


def _tangled(rng: Rng, *shape: int) -> Arguments:
    """A function in which every entry's slope depends on all the others, and a point."""
    a, b = rng.normal(size=(2, *shape))
    return lambda x: float((a * x**3).sum() + np.sin((b * x).sum())), rng.normal(size=shape)


def matrix(rng: Rng) -> Arguments:
    """a function of a matrix"""
    return _tangled(rng, 3, 2)


def vector(rng: Rng) -> Arguments:
    """a function of a vector"""
    return _tangled(rng, 4)


def three_axes(rng: Rng) -> Arguments:
    """a function of an array with three axes"""
    return _tangled(rng, 2, 3, 2)


def large_step(rng: Rng) -> Arguments:
    """a large step"""
    return (*_tangled(rng, 2, 3), 0.3)


def one_sided(f: Loss, x: Array, h: float = 1e-5) -> Array:
    """You compare with f at x itself. A central difference steps to both sides."""
    return _each_entry(x, lambda nudge: (f(x + h * nudge) - f(x)) / h)


def divides_by_one_step(f: Loss, x: Array, h: float = 1e-5) -> Array:
    """Your slopes are twice too steep. How far apart are the two points that you compare?"""
    return 2 * numerical_gradient(f, x, h)


def ignores_step(f: Loss, x: Array, h: float = 1e-5) -> Array:
    """You use a tiny step of your own, whatever the caller passes as `h`."""
    return numerical_gradient(f, x)


def nudges_everything(f: Loss, x: Array, h: float = 1e-5) -> Array:
    """You move all the entries at once. A partial derivative moves one and holds the rest."""
    return np.array((f(x + h) - f(x - h)) / (2 * h))


@same_as(nudges_everything)
def nudges_everything_each_time(f: Loss, x: Array, h: float = 1e-5) -> Array:
    return np.full_like(x, nudges_everything(f, x, h))


def nudge_not_undone(f: Loss, x: Array, h: float = 1e-5) -> Array:
    """Each entry stays nudged while you measure the next. Put it back first."""
    x, grad = x.copy(), np.zeros_like(x)
    for index in np.ndindex(x.shape):
        x[index] += h
        above = f(x)
        x[index] -= 2 * h
        grad[index] = (above - f(x)) / (2 * h)
    return grad


def multiplies_by_step(f: Loss, x: Array, h: float = 1e-5) -> Array:
    """You multiply by h where you should divide. Python reads `a / 2 * h` as `(a / 2) * h`."""
    return numerical_gradient(f, x, h) * h**2


def nudges_whole_rows(f: Loss, x: Array, h: float = 1e-5) -> Array:
    """You move a whole row at once. With more than one axis, `x[i]` is more than one entry."""
    rows = numerical_gradient(lambda shift: f((x.T + shift).T), np.zeros(len(x)), h)
    return (np.zeros_like(x).T + rows).T


@same_as(nudge_not_undone)
def nudges_pile_up(f: Loss, x: Array, h: float = 1e-5) -> Array:
    nudges = h * np.tri(x.size).reshape(-1, *x.shape)
    return np.reshape([(f(x + each) - f(x - each)) / (2 * h) for each in nudges], x.shape)


def same_point_twice(f: Loss, x: Array, h: float = 1e-5) -> Array:
    """All your slopes are zero. Do you compare a point with itself? `a = x` makes no copy: it
    gives the same array a second name."""
    return np.zeros_like(x)


NUMERICAL_GRADIENT = Exercise(
    name="numerical_gradient",
    points=2,
    difficulty="easy",
    minutes=8,
    reference=numerical_gradient,
    outputs=("grad",),
    cases=[large_step, matrix, vector, three_axes],
    mistakes=[
        one_sided,
        divides_by_one_step,
        ignores_step,
        nudges_everything,
        nudges_everything_each_time,
        nudge_not_undone,
        nudges_pile_up,
        nudges_whole_rows,
        multiplies_by_step,
        same_point_twice,
    ],
    hints=[
        "`for index in np.ndindex(x.shape)` visits every entry, whatever the number of axes.",
        "Inside the loop, make an array of zeros like `x` with `h` at that one index. Adding it "
        "to `x`, or subtracting it, gives a new array and leaves `x` alone.",
    ],
)


# The last step: y = γ x̂ + β


def _upstream(rng: Rng, x: Array) -> Array:
    """A gradient whose column sums are far from zero, so that the path through μ matters."""
    return (rng.normal(size=x.shape) + signed(rng, x.shape[1]) / 2).astype(x.dtype)


def scale_shift_backward(dy: Array, x_hat: Array, gamma: Array) -> Triple:
    """The gradients of y = γ x̂ + β with respect to x̂, γ and β."""
    return dy * gamma, (dy * x_hat).sum(0), dy.sum(0)


def _inputs(rng: Rng, x: Array, *eps: float) -> Arguments:
    return (_upstream(rng, x), x, signed(rng, x.shape[1]).astype(x.dtype), *eps)


def ordinary_batch(rng: Rng) -> Arguments:
    """an ordinary batch"""
    return _inputs(rng, batch(rng, 7, 3))


def square_batch(rng: Rng) -> Arguments:
    """a square batch"""
    return _inputs(rng, batch(rng, 4, 4))


def wide_batch(rng: Rng) -> Arguments:
    """a batch with more features than examples"""
    return _inputs(rng, batch(rng, 3, 5))


def single_feature(rng: Rng) -> Arguments:
    """a large batch with a single feature"""
    return _inputs(rng, batch(rng, 150, 1))


def dgamma_dbeta_swapped(dy: Array, x_hat: Array, gamma: Array) -> Triple:
    """`dgamma` and `dbeta` have changed places. Which parameter is multiplied by x̂?"""
    return dy * gamma, dy.sum(0), (dy * x_hat).sum(0)


def averages_parameter_gradients(dy: Array, x_hat: Array, gamma: Array) -> Triple:
    """You average `dgamma` and `dbeta` over the batch. The chain rule adds up the paths; any 1/m
    of the loss is already inside `dy`."""
    return dy * gamma, (dy * x_hat).mean(0), dy.mean(0)


def not_summed(dy: Array, x_hat: Array, gamma: Array) -> Triple:
    """You return one `dgamma` and `dbeta` per example, but all examples share one γ and β."""
    return dy * gamma, dy * x_hat, dy


def wrong_axis(dy: Array, x_hat: Array, gamma: Array) -> Triple:
    """You sum across the features. What a feature's values share lies along the batch axis."""
    return dy * gamma, (dy * x_hat).sum(1), dy.sum(1)


def gamma_missing(dy: Array, x_hat: Array, gamma: Array) -> Triple:
    """γ is missing from the gradient that you pass back. It scales x̂, so it scales that too."""
    return dy, (dy * x_hat).sum(0), dy.sum(0)


def gamma_in_parameter_gradients(dy: Array, x_hat: Array, gamma: Array) -> Triple:
    """Your gradient for γ, or those for both γ and β, carry an extra factor γ. They start from
    `dy`, not `dx_hat`."""
    return dy * gamma, gamma * (dy * x_hat).sum(0), gamma * dy.sum(0)


@same_as(gamma_in_parameter_gradients)
def gamma_in_dgamma(dy: Array, x_hat: Array, gamma: Array) -> Triple:
    return dy * gamma, gamma * (dy * x_hat).sum(0), dy.sum(0)


def summed_over_everything(dy: Array, x_hat: Array, gamma: Array) -> Triple:
    """You add up the whole matrix. Each feature has a γ and a β of its own, so name an axis."""
    return dy * gamma, (dy * x_hat).sum(), dy.sum()


SCALE_SHIFT = Exercise(
    name="scale_shift_backward",
    points=2,
    difficulty="easy",
    minutes=6,
    reference=scale_shift_backward,
    outputs=("dx_hat", "dgamma", "dbeta"),
    cases=[ordinary_batch, square_batch, wide_batch, single_feature],
    mistakes=[
        dgamma_dbeta_swapped,
        averages_parameter_gradients,
        not_summed,
        wrong_axis,
        gamma_missing,
        gamma_in_parameter_gradients,
        gamma_in_dgamma,
        summed_over_everything,
    ],
    off_limits=BACKWARD_PASSES,
    hints=[
        "A gradient has the shape of the thing that it belongs to. Which of the three must lose "
        "the batch axis?",
        "A value that is used m times gets m contributions, and they add. Broadcasting in the "
        "forward pass becomes a sum in the backward pass.",
    ],
)


# The three paths from x to x̂


def _standardized(x: Array, eps: float) -> Pair:
    """x̂ and √(σ² + ε)."""
    std = np.sqrt(x.var(0) + eps)
    return (x - x.mean(0)) / std, std


def gradient_paths(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    """The parts of dx that arrive directly, through the mean, and through the variance."""
    x_hat, std = _standardized(x, eps)
    via_mean = np.broadcast_to(-dx_hat.mean(0) / std, x.shape).copy()
    return dx_hat / std, via_mean, -x_hat * (dx_hat * x_hat).mean(0) / std


def large_eps(rng: Rng) -> Arguments:
    """a batch with a large ε"""
    return _inputs(rng, batch(rng, 6, 4), 0.7)


def tiny_variance(rng: Rng) -> Arguments:
    """features whose variance is near the default ε"""
    return _inputs(rng, batch(rng, 6, 3) / 1000)


def constant_feature(rng: Rng) -> Arguments:
    """a batch with a constant feature"""
    x = batch(rng, 8, 3)
    x[:, 1] = 2
    return _inputs(rng, x)


def _without_gamma(case: Callable[[Rng], Arguments]) -> Callable[[Rng], Arguments]:
    def reduced(rng: Rng) -> Arguments:
        dy, x, _, *eps = case(rng)
        return (dy, x, *eps)

    reduced.__doc__ = case.__doc__
    return reduced


def _rescaled_paths(dx_hat: Array, x: Array, eps: float, mean: Any = 1, var: Any = 1) -> Triple:
    direct, via_mean, via_var = gradient_paths(dx_hat, x, eps)
    return direct, mean * via_mean, var * via_var


def mean_path_sign(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    """The path through the mean has the wrong sign. When μ rises, which way does x̂ go?"""
    return _rescaled_paths(dx_hat, x, eps, mean=-1)


def variance_path_sign(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    """The path through the variance has the wrong sign. σ² stands in a denominator."""
    return _rescaled_paths(dx_hat, x, eps, var=-1)


def factor_two(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    """The path through the variance is off by a factor of 2. Differentiating the root gives a ½
    and differentiating the square gives a 2: you have only one of them."""
    return _rescaled_paths(dx_hat, x, eps, var=2)


@same_as(factor_two)
def factor_half(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    return _rescaled_paths(dx_hat, x, eps, var=0.5)


def not_divided_by_m(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    """A 1/m is missing. μ and σ² are averages, so one example moves them only a little."""
    return _rescaled_paths(dx_hat, x, eps, mean=len(x), var=len(x))


@same_as(not_divided_by_m)
def mean_not_divided(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    return _rescaled_paths(dx_hat, x, eps, mean=len(x))


@same_as(not_divided_by_m)
def variance_not_divided(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    return _rescaled_paths(dx_hat, x, eps, var=len(x))


def divides_by_features(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    """Your m is the number of features. It should count the examples."""
    ratio = x.shape[0] / x.shape[1]
    return _rescaled_paths(dx_hat, x, eps, mean=ratio, var=ratio)


def wrong_power(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    """The path through the variance has the wrong power of s = √(σ² + ε). Compare the exponent
    with equation (1) of lesson 5, and mind which of s and σ² + ε you raise to it."""
    return _rescaled_paths(dx_hat, x, eps, var=x.var(0) + eps)


def _with_power(power: float) -> Callable[..., Triple]:
    """The paths when ∂L/∂σ² divides by s to this power, and not by s³."""

    @same_as(wrong_power)
    def paths(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
        return _rescaled_paths(dx_hat, x, eps, var=_standardized(x, eps)[1] ** (3 - power))

    return paths


def divisor_not_bracketed(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    """You multiply by s³ where you should divide. Python reads `a / 2 * b` as `(a / 2) * b`."""
    return _rescaled_paths(dx_hat, x, eps, var=(x.var(0) + eps) ** 3)


def divided_by_m_twice(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    """You divide by m twice. A `mean` has the 1/m in it already, and a Σ is a `sum`."""
    return _rescaled_paths(dx_hat, x, eps, mean=1 / len(x), var=1 / len(x))


def mean_path_not_spread(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    """Your `via_mean` has the right values, but only one row. Every example receives it."""
    direct, via_mean, via_var = gradient_paths(dx_hat, x, eps)
    return direct, via_mean[0], via_var


def no_eps(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    """You leave out ε. The backward pass must differentiate exactly what the forward pass did."""
    return gradient_paths(dx_hat, x, 0)


def ignores_eps_argument(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    """Your ε is always 1e-5, whatever the caller passes as `eps`."""
    return gradient_paths(dx_hat, x)


_MISTAKES_IN_PATHS: list[Callable[..., Triple]] = [
    mean_path_sign,
    variance_path_sign,
    factor_two,
    factor_half,
    not_divided_by_m,
    mean_not_divided,
    variance_not_divided,
    divides_by_features,
    wrong_power,
    *map(_with_power, (1.5, 2, 6)),
    divisor_not_bracketed,
    divided_by_m_twice,
]
"""Those that show in the whole backward pass as well."""


def mean_path_is_level(given: SimpleNamespace, got: SimpleNamespace) -> bool:
    """all rows of `via_mean` are equal, since each example moves μ equally."""
    return np.allclose(got.via_mean, got.via_mean[0])


def variance_path_sums_to_zero(given: SimpleNamespace, got: SimpleNamespace) -> bool:
    """each column of `via_var` sums to zero, since it is a multiple of x − μ."""
    return _sums_to_zero(got.via_var)


def _sums_to_zero(columns: Array) -> bool:
    return bool((np.abs(columns.sum(0)) <= 0.01 * np.abs(columns).sum(0) + 1e-9).all())


BATCHES = [ordinary_batch, square_batch, wide_batch, large_eps, constant_feature, tiny_variance]

PATHS = Exercise(
    name="gradient_paths",
    points=4,
    difficulty="hard",
    minutes=15,
    reference=gradient_paths,
    outputs=("direct", "via_mean", "via_var"),
    cases=[_without_gamma(case) for case in BATCHES],
    mistakes=[
        *_MISTAKES_IN_PATHS,
        mean_path_not_spread,
        no_eps,
        ignores_eps_argument,
    ],
    properties=[mean_path_is_level, variance_path_sums_to_zero],
    off_limits=BACKWARD_PASSES,
    hints=[
        "Recompute `mean` and `var` from `x`. Then find `dvar` and `dmean`, each of shape `(D,)`, "
        "before you touch the three results.",
        "Each Σ over the examples is `.sum(axis=0)`, and m is `len(x)`.",
        "`via_mean` is the same in every row. Multiplying by `np.ones_like(x)` repeats a row.",
    ],
)


# The whole backward pass


@tolerance(2e-2)
def large_mean(rng: Rng) -> Arguments:
    """float32 values near 10,000"""
    dy, x, gamma = _inputs(rng, near_10000(rng, 7, 3))
    return dy + 3 * (x - 10_000), x, gamma  # so that dgamma is far larger than its rounding


def _backward(
    dy: Array,
    x: Array,
    gamma: Array,
    eps: float,
    last_step: Callable[..., Triple] = scale_shift_backward,
    paths: Callable[..., Triple] = gradient_paths,
) -> Triple:
    dx_hat, dgamma, dbeta = last_step(dy, _standardized(x, eps)[0], gamma)
    direct, via_mean, via_var = paths(dx_hat, x, eps)
    return direct + via_mean + via_var, dgamma, dbeta


def _carried_into_backward(**stage: Callable[..., Triple]) -> Callable[..., Triple]:
    """The whole backward pass, with one of its stages replaced by a mistaken one."""

    @same_as(*stage.values())
    def backward(dy: Array, x: Array, gamma: Array, eps: float = 1e-5) -> Triple:
        return _backward(dy, x, gamma, eps, **stage)

    return backward


def statistics_as_constants(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    """You treat μ and σ² as constants. They are computed from x, so the gradient flows through
    them too: without that, `dx` does not sum to zero over the batch."""
    return _rescaled_paths(dx_hat, x, eps, mean=0, var=0)


def mean_path_missing(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    """The path through the mean is missing. Moving one example moves μ, and so every x̂."""
    return _rescaled_paths(dx_hat, x, eps, mean=0)


def variance_path_missing(dx_hat: Array, x: Array, eps: float = 1e-5) -> Triple:
    """The path through the variance is missing. Moving one example changes σ², and so every x̂."""
    return _rescaled_paths(dx_hat, x, eps, var=0)


def _with_divisor(dy: Array, x: Array, gamma: Array, std: Array) -> Triple:
    x_hat = (x - x.mean(0)) / std
    dx = gamma / std * (dy - dy.mean(0) - x_hat * (dy * x_hat).mean(0))
    return dx, (dy * x_hat).sum(0), dy.sum(0)


@same_as(no_eps)
def backward_without_eps(dy: Array, x: Array, gamma: Array, eps: float = 1e-5) -> Triple:
    return _with_divisor(dy, x, gamma, x.std(0))


@same_as(ignores_eps_argument)
def backward_with_fixed_eps(dy: Array, x: Array, gamma: Array, eps: float = 1e-5) -> Triple:
    return numpy_bn.batchnorm_backward(dy, x, gamma)


def eps_not_passed_on(dy: Array, x: Array, gamma: Array, eps: float = 1e-5) -> Triple:
    """Your `dgamma` uses the caller's `eps`, but your `dx` uses 1e-5. Pass it on in every call."""
    return _backward(dy, x, gamma, eps, paths=ignores_eps_argument)


@same_as(averages_parameter_gradients)
def averages_throughout(dy: Array, x: Array, gamma: Array, eps: float = 1e-5) -> Triple:
    return _backward(dy, x, gamma, eps, averages_parameter_gradients, divided_by_m_twice)


def eps_outside_root(dy: Array, x: Array, gamma: Array, eps: float = 1e-5) -> Triple:
    """You add ε to the standard deviation. The forward pass has it under the square root."""
    return _with_divisor(dy, x, gamma, x.std(0) + eps)


def divides_by_variance(dy: Array, x: Array, gamma: Array, eps: float = 1e-5) -> Triple:
    """You divide by the variance where the forward pass divides by its square root."""
    return _with_divisor(dy, x, gamma, x.var(0) + eps)


def unbiased_variance(dy: Array, x: Array, gamma: Array, eps: float = 1e-5) -> Triple:
    """Your variance divides by m − 1, but that of the forward pass divides by m."""
    return _with_divisor(dy, x, gamma, np.sqrt(x.var(0, ddof=1) + eps))


@erratic_on(large_mean)
def cancellation(dy: Array, x: Array, gamma: Array, eps: float = 1e-5) -> Triple:
    """Right in exact arithmetic, but float32 fails when the mean is large, as happens when
    E[x²] − E[x]² cancels. Subtract the mean from x before you multiply anything."""
    return _with_divisor(dy, x, gamma, np.sqrt((x**2).mean(0) - x.mean(0) ** 2 + eps))


def dgamma_from_raw_input(dy: Array, x: Array, gamma: Array, eps: float = 1e-5) -> Triple:
    """Your `dgamma` uses x. What does γ multiply in the forward pass?"""
    dx, _, dbeta = numpy_bn.batchnorm_backward(dy, x, gamma, eps)
    return dx, (dy * x).sum(0), dbeta


def dx_not_divided_by_std(dy: Array, x: Array, gamma: Array, eps: float = 1e-5) -> Triple:
    """The bracket is right, but the factor before it is not: the division by √(σ² + ε) is lost."""
    dx, dgamma, dbeta = numpy_bn.batchnorm_backward(dy, x, gamma, eps)
    return dx * np.sqrt(x.var(0) + eps), dgamma, dbeta


def dx_sums_to_zero(given: SimpleNamespace, got: SimpleNamespace) -> bool:
    """each column of `dx` sums to zero, since shifting a whole column changes no output."""
    return _sums_to_zero(got.dx)


def dx_ignores_scale(given: SimpleNamespace, got: SimpleNamespace) -> bool:
    """each column of `dx * (x - mean)` sums to about zero, since stretching a column changes
    no output either."""
    x = given.x.astype(float)
    stretch = got.dx * (x - x.mean(0))
    return bool(x.var(0).min() < 1e5 * given.eps) or _sums_to_zero(stretch)


BACKWARD = Exercise(
    name="batchnorm_backward",
    points=4,
    difficulty="medium",
    minutes=10,
    reference=numpy_bn.batchnorm_backward,
    outputs=("dx", "dgamma", "dbeta"),
    cases=[*BATCHES, single_feature, large_mean],
    mistakes=[
        *(
            _carried_into_backward(paths=mistake)
            for mistake in (
                statistics_as_constants,
                mean_path_missing,
                variance_path_missing,
                *_MISTAKES_IN_PATHS,
            )
        ),
        *(
            _carried_into_backward(last_step=mistake)
            for mistake in (
                dgamma_dbeta_swapped,
                averages_parameter_gradients,
                not_summed,
                gamma_missing,
                gamma_in_parameter_gradients,
                gamma_in_dgamma,
            )
        ),
        backward_without_eps,
        backward_with_fixed_eps,
        eps_not_passed_on,
        averages_throughout,
        eps_outside_root,
        divides_by_variance,
        unbiased_variance,
        cancellation,
        dgamma_from_raw_input,
        dx_not_divided_by_std,
    ],
    properties=[dx_sums_to_zero, dx_ignores_scale],
    off_limits=BACKWARD_PASSES,
    hints=[
        "There is no cache: begin by recomputing `std`, which is √(σ² + ε), and `x_hat` from `x`.",
        "Compute `dgamma` and `dbeta` first. They are the very sums that `dx` needs.",
        "Test yourself: `dx.sum(axis=0)` must be zero up to rounding.",
    ],
)
