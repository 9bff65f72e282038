"""Cases and named mistakes for lesson 11, what the layer costs."""

import math
import statistics
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bnlib.checker import Exercise, Rng, erratic_on, same_as, tolerance
from bnlib.exercises.batches import READY_MADE, batch, signed
from bnlib.exercises.l04_forward_pass import variance_is_not_negative
from bnlib.exercises.simulated_gpu import SimulatedGPU
from bnlib.reference.torch_bn import batchnorm2d_backward, batchnorm2d_forward

Arguments = tuple[Any, ...]
Pair = tuple[Tensor, Tensor]
Gradients = tuple[Tensor | None, ...]
Action = Callable[[], object]
Clock = Callable[[], float]


# BN and ReLU as one step of autograd


def _output(x: Tensor, gamma: Tensor, beta: Tensor, eps: float) -> Tensor:
    return batchnorm2d_forward(x, gamma, beta, eps).relu()


def _gradients(dy: Tensor, x: Tensor, gamma: Tensor, beta: Tensor, eps: float) -> Gradients:
    return _through(_output(x, gamma, beta, eps) > 0, dy, x, gamma, eps)


def _through(is_open: Tensor | bool, dy: Tensor, x: Tensor, gamma: Tensor, eps: float) -> Gradients:
    return *batchnorm2d_backward(dy * is_open, x, gamma, eps), None


def _as_function(
    *inputs: Any,
    output: Callable[..., Tensor] = _output,
    gradients: Callable[..., Gradients] = _gradients,
    saved: Sequence[Tensor] = (),
    attached: Sequence[Tensor] = (),
) -> Tensor:
    """Apply an autograd Function made of `output` and `gradients`.

    To imitate an answer that wastes memory, it can keep more than its inputs: `saved` through
    `save_for_backward`, and `attached` as an attribute of `ctx`.
    """

    class Tied(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, gamma: Tensor, beta: Tensor, eps: float) -> Tensor:
            ctx.save_for_backward(x, gamma, beta, *saved)
            ctx.eps, ctx.attached = eps, attached
            return output(x, gamma, beta, eps)

        @staticmethod
        def backward(ctx: Any, dy: Tensor) -> Gradients:
            return gradients(dy, *ctx.saved_tensors[:3], ctx.eps)

    return Tied.apply(*inputs)


def batchnorm_relu(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """ReLU(BN(x)) as one step of autograd, which keeps only its inputs."""
    return _as_function(x, gamma, beta, eps)


def both_passes(
    answer: Callable[..., Tensor],
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    dy: Tensor,
    eps: float | None = None,
) -> dict[str, Any]:
    """Run the layer through autograd, and see what it keeps between the passes."""
    inputs = [each.detach().requires_grad_() for each in (x, gamma, beta)]
    settings = () if eps is None else (eps,)
    y = answer(*inputs, *settings)
    ctx = getattr(y, "grad_fn", None)
    is_function = isinstance(ctx, torch.autograd.function.BackwardCFunction)
    results = {"y": y, "y comes straight from your Function": is_function}
    if ctx is None:
        return results
    if is_function:
        saved, attached = _large(ctx.saved_tensors, x), _large(vars(ctx), x)
        results["at most one large tensor is kept"] = len(saved | attached) <= 1
        results["it is kept with save_for_backward"] = not attached

    answer(inputs[0].flip(0) * 2, *inputs[1:], *settings)  # must not disturb the first call
    y.register_hook(lambda _: dy)  # handing `dy` to `grad` instead would import SymPy
    complete = "backward returns one value per argument"
    try:
        dx, dgamma, dbeta = torch.autograd.grad(y.sum(), inputs, allow_unused=True)
    except RuntimeError as error:
        if "incorrect number of gradients" not in str(error):
            raise
        return results | {complete: False}
    return results | {complete: True, "dx": dx, "dgamma": dgamma, "dbeta": dbeta}


def _large(kept: Any, x: Tensor) -> set[int]:
    """The addresses of the tensors in `kept` that have as many values as `x`."""
    if isinstance(kept, dict):
        kept = list(kept.values())
    if isinstance(kept, tuple | list):
        return {address for part in kept for address in _large(part, x)}
    return {kept.data_ptr()} if isinstance(kept, Tensor) and kept.numel() >= x.numel() else set()


def _images(rng: Rng, *shape: int, scale: float = 1) -> Arguments:
    # β is small beside γ, so that the ReLU is both open and shut in every channel.
    gamma, beta = signed(rng, shape[1]), signed(rng, shape[1]) / 3
    arrays = scale * batch(rng, *shape), gamma, beta, rng.normal(0.5, 1, shape)
    return tuple(map(torch.from_numpy, arrays))


def ordinary_images(rng: Rng) -> Arguments:
    """an ordinary batch of images"""
    return _images(rng, 4, 3, 2, 5)


def large_eps(rng: Rng) -> Arguments:
    """a batch with a large ε"""
    return (*_images(rng, 3, 2, 5, 4, scale=0.2), 0.7)


def equal_axes(rng: Rng) -> Arguments:
    """a batch whose axes have equal sizes, and whose variance is near the default ε"""
    return _images(rng, 3, 3, 3, 3, scale=1e-3)


def no_relu(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """Your `forward` stops after BN. The ReLU belongs inside the same Function."""
    return _as_function(x, gamma, beta, eps, output=batchnorm2d_forward)


@same_as(no_relu)
def no_relu_in_either_pass(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    def gradients(dy: Tensor, *_: Any) -> Gradients:
        return _through(True, dy, x, gamma, eps)

    return _as_function(x, gamma, beta, eps, output=batchnorm2d_forward, gradients=gradients)


def _gated(gate: Callable[[Tensor], Any], x: Tensor, gamma: Tensor, *rest: Any) -> Tensor:
    """The layer, if the gradient passes the ReLU wherever `gate(dy)` is true."""
    return _as_function(
        x, gamma, *rest, gradients=lambda dy, *_: _through(gate(dy), dy, x, gamma, rest[1])
    )


def relu_always_open(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """All of `dy` gets through your ReLU. Where the ReLU put out 0, its slope is 0. (Testing its
    output with `>= 0` has the same effect, since that is true everywhere.)"""
    return _gated(lambda dy: True, x, gamma, beta, eps)


def gate_from_input(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """You open the ReLU where x is positive. But the ReLU never sees x: what does it receive?"""
    return _gated(lambda dy: x > 0, x, gamma, beta, eps)


def gate_from_x_hat(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """You open the ReLU where x̂ is positive. γ and β come before the ReLU, and change signs."""
    return _gated(lambda dy: x > x.mean((0, 2, 3), keepdim=True), x, gamma, beta, eps)


def gate_from_gradient(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """You apply the ReLU to `dy`. Whether it is open was settled in the forward pass, and where
    it is, a negative gradient passes too."""
    return _gated(lambda dy: dy > 0, x, gamma, beta, eps)


def gate_after_batchnorm(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """You go back through BN first, and through the ReLU second. The backward pass meets the
    layers in the reverse order."""

    def gradients(dy: Tensor, *inputs: Any) -> Gradients:
        dx, dgamma, dbeta = batchnorm2d_backward(dy, x, gamma, eps)
        return dx * (_output(*inputs) > 0), dgamma, dbeta, None

    return _as_function(x, gamma, beta, eps, gradients=gradients)


def output_in_place_of_input(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """You keep the output, and hand it to BN's backward pass as if it were x. The ReLU has erased
    part of what BN needs. Which tensor lets you work out both?"""
    y = _output(x, gamma, beta, eps).detach()
    return _as_function(
        x, gamma, beta, eps, gradients=lambda dy, *_: _through(y > 0, dy, y, gamma, eps)
    )


def dgamma_dbeta_swapped(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """`dgamma` and `dbeta` have changed places. Keep the order of the arguments of `forward`."""

    def gradients(*given: Any) -> Gradients:
        dx, dgamma, dbeta, nothing = _gradients(*given)
        return dx, dbeta, dgamma, nothing

    return _as_function(x, gamma, beta, eps, gradients=gradients)


def wrong_number_of_gradients(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """`backward` owes one value for each argument of `forward` after `ctx`, and `eps` is an
    argument too, although it has no gradient."""
    return _as_function(x, gamma, beta, eps, gradients=lambda *given: _gradients(*given)[:3])


def eps_not_passed_on(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """Somewhere you use the default ε in place of the caller's. Both passes need the same `eps`,
    at every call that they make."""
    return _as_function(x, gamma, beta, 1e-5)


@same_as(eps_not_passed_on)
def eps_lost_in_backward(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    return _as_function(
        x, gamma, beta, eps, gradients=lambda dy, *_: _gradients(dy, x, gamma, beta, 1e-5)
    )


@same_as(eps_not_passed_on)
def eps_lost_in_gate(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    return _gated(lambda dy: _output(x, gamma, beta, 1e-5) > 0, x, gamma, beta, eps)


@same_as(eps_not_passed_on)
def eps_lost_after_gate(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    def gradients(dy: Tensor, *inputs: Any) -> Gradients:
        return _through(_output(*inputs) > 0, dy, x, gamma, 1e-5)

    return _as_function(x, gamma, beta, eps, gradients=gradients)


def keeps_too_much(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """The numbers are right, but you keep a second tensor as large as x, such as the output or a
    mask. `backward` can work that out again from the inputs."""
    return _as_function(x, gamma, beta, eps, saved=[x > 0])


@same_as(keeps_too_much)
def attaches_too_much(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    return _as_function(x, gamma, beta, eps, attached=[x > 0])


def tensor_as_attribute(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """You keep a tensor as an attribute of `ctx`. Autograd does not look after those: it neither
    frees them after the backward pass nor notices if somebody changes them before it."""
    return _as_function(x, gamma, beta, eps, attached=[x])


def left_to_autograd(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """Autograd records some of your operations one by one. All of them, the ReLU too, belong
    inside the Function, and it must be called through `apply`."""
    return _output(x, gamma, beta, eps)


BATCHNORM_RELU = Exercise(
    name="batchnorm_relu",
    points=4,
    difficulty="hard",
    minutes=12,
    reference=batchnorm_relu,
    probe=both_passes,
    cases=[ordinary_images, large_eps, equal_axes],
    mistakes=[
        no_relu,
        no_relu_in_either_pass,
        relu_always_open,
        gate_from_input,
        gate_from_x_hat,
        gate_from_gradient,
        gate_after_batchnorm,
        output_in_place_of_input,
        dgamma_dbeta_swapped,
        wrong_number_of_gradients,
        eps_not_passed_on,
        eps_lost_in_backward,
        eps_lost_in_gate,
        eps_lost_after_gate,
        keeps_too_much,
        attaches_too_much,
        tensor_as_attribute,
        left_to_autograd,
    ],
    off_limits=[name for name in READY_MADE if not name.startswith("bnlib.reference")],
    hints=[
        "`gamma` and `beta` are tiny, so save them along with `x`. `eps` is no tensor, and can be "
        "an attribute of `ctx`.",
        "The ReLU came last, so `backward` deals with it first: `dy` passes where the ReLU's input "
        "was positive, and is 0 elsewhere.",
        "You did not keep the ReLU's input, but `backward` has all it takes to call "
        "`batchnorm2d_forward` again.",
    ],
)


# A timer


def time_call(work: Action, synchronize: Action, clock: Clock, repeats: int, warm_up: int) -> float:
    """The median time of `repeats` calls, each timed from an empty queue to an empty queue."""
    return statistics.median(_times(work, synchronize, clock, repeats, warm_up))


def _times(*given: Any, waits: Sequence[str] = ("before", "after")) -> list[float]:
    work, synchronize, clock, repeats, warm_up = given
    for _ in range(warm_up):
        work()
    times = []
    for _ in range(repeats):
        if "before" in waits:
            synchronize()
        start = clock()
        work()
        if "after" in waits:
            synchronize()
        times.append(clock() - start)
    return times


def on_simulated_gpu(
    answer: Callable[..., float], durations: list[float], backlog: float, repeats: int, warm_up: int
) -> dict[str, Any]:
    """Let the timer measure jobs of known length."""
    gpu = SimulatedGPU(durations, launch=0.01, backlog=backlog)
    # Like a real clock, this one did not start with the measurement.
    seconds = answer(gpu.work, gpu.synchronize, lambda: 1000 + gpu.clock(), repeats, warm_up)
    return {"seconds": seconds, "calls of work": len(gpu.jobs)}


def _jobs(rng: Rng, timed: list[float], warm_up: int, backlog: float = 0.0) -> Arguments:
    durations = np.array([9.0] * warm_up + timed) * rng.uniform(0.5, 2)
    return durations.tolist(), backlog, len(timed), warm_up


def one_hiccup(rng: Rng) -> Arguments:
    """a device with two slow first calls and one hiccup later"""
    return _jobs(rng, [0.22, 0.21, 3.0, 0.23, 0.2], warm_up=2)


def long_warm_up(rng: Rng) -> Arguments:
    """a device that takes four calls to warm up"""
    return _jobs(rng, [0.3, 0.5, 0.33], warm_up=4)


def busy_device(rng: Rng) -> Arguments:
    """a device that is still busy with earlier work"""
    return _jobs(rng, [0.4], warm_up=0, backlog=5.0)


def many_repeats(rng: Rng) -> Arguments:
    """a device whose calls all differ a little"""
    return _jobs(rng, [0.15, 0.19, 0.12, 0.11, 0.17, 0.13, 0.14], warm_up=1)


def times_the_launch(*given: Any) -> float:
    """You stop the clock when `work` returns. By then the job has only been queued."""
    return statistics.median(_times(*given, waits=["before"]))


def starts_on_busy_device(*given: Any) -> float:
    """You start the clock while earlier jobs are still in the queue, and so time those too."""
    return statistics.median(_times(*given, waits=["after"]))


@same_as(starts_on_busy_device)
def waits_only_after_calls(
    work: Action, synchronize: Action, clock: Clock, repeats: int, warm_up: int
) -> float:
    times = _times(work, synchronize, clock, warm_up + repeats, 0, waits=["after"])
    return statistics.median(times[warm_up:])


def no_warm_up(work: Action, synchronize: Action, clock: Clock, repeats: int, _: int) -> float:
    """You start timing with the very first call, which is the one that pays for all the set-up."""
    return time_call(work, synchronize, clock, repeats, 0)


def warms_up_once(work: Action, synchronize: Action, clock: Clock, repeats: int, _: int) -> float:
    """You warm up with one call, whatever the caller passes as `warm_up`."""
    return time_call(work, synchronize, clock, repeats, 1)


def counts_the_warm_up(
    work: Action, synchronize: Action, clock: Clock, repeats: int, warm_up: int
) -> float:
    """The warm-up calls are among the times of which you take the median. Leave them out."""
    return time_call(work, synchronize, clock, warm_up + repeats, 0)


def mean_time(*given: Any) -> float:
    """You report the mean, which a single hiccup drags far from the typical time."""
    return statistics.mean(_times(*given))


@same_as(mean_time)
def one_measurement_for_all(
    work: Action, synchronize: Action, clock: Clock, repeats: int, warm_up: int
) -> float:
    for _ in range(warm_up):
        work()
    return time_call(lambda: [work() for _ in range(repeats)], synchronize, clock, 1, 0) / repeats


def best_time(*given: Any) -> float:
    """You report the fastest call. That is a fair statistic too, but we want the typical one."""
    return min(_times(*given))


def total_time(*given: Any) -> float:
    """You report the time of all the calls together, and not that of one."""
    return sum(_times(*given))


def middle_without_sorting(*given: Any) -> float:
    """You take the call in the middle of the run. The median is the middle of the sorted times."""
    times = _times(*given)
    return times[len(times) // 2]


def milliseconds(*given: Any) -> float:
    """You convert to milliseconds. The clock counts seconds, and so should the result."""
    return 1000 * time_call(*given)


TIME_CALL = Exercise(
    name="time_call",
    points=3,
    difficulty="medium",
    minutes=8,
    reference=time_call,
    probe=on_simulated_gpu,
    cases=[one_hiccup, long_warm_up, busy_device, many_repeats],
    mistakes=[
        times_the_launch,
        starts_on_busy_device,
        waits_only_after_calls,
        no_warm_up,
        warms_up_once,
        counts_the_warm_up,
        mean_time,
        one_measurement_for_all,
        best_time,
        total_time,
        middle_without_sorting,
        milliseconds,
    ],
    instead="Use the clock that is passed in: the simulated card runs on no other.",
    off_limits=["bnlib.lab.timing.*", "time.perf_counter*", "time.time*", "time.monotonic*"],
    hints=[
        "A reading of the clock means something only when the queue is empty. You take two "
        "readings for each call.",
        "Use two loops: one that only calls `work`, and one that collects a list of times for "
        "`np.median`.",
    ],
)


# Bytes and bandwidth

_FORWARD = {"separate": 5, "fused": 3, "on chip": 2}
_BACKWARD = {"separate": 8, "fused": 5, "on chip": 3}
Traffic = tuple[float, float]


def memory_traffic(x: Tensor, design: str, seconds: float) -> Traffic:
    """The bytes that both passes of BN and ReLU move, and the bandwidth in GB/s."""
    return _traffic(_passes(design) * x.nbytes, seconds)


def _passes(design: str) -> int:
    return _FORWARD[design] + _BACKWARD[design]


def _traffic(moved: float, seconds: float) -> Traffic:
    return moved, moved / seconds / 1e9


def _timed(rng: Rng, design: str, dtype: torch.dtype) -> Arguments:
    # With an axis of 5, a miscount such as 10 for 8 would look like a factor of n/(n − 1).
    shape = rng.permutation([1, 11, 17, 19]).tolist()
    return torch.zeros(shape, dtype=dtype), design, float(rng.uniform(1e-6, 5e-6))


def separate_float32(rng: Rng) -> Arguments:
    """separate kernels in float32"""
    return _timed(rng, "separate", torch.float32)


def fused_float32(rng: Rng) -> Arguments:
    """fused kernels in float32"""
    return _timed(rng, "fused", torch.float32)


def on_chip_float16(rng: Rng) -> Arguments:
    """on-chip kernels in float16"""
    return _timed(rng, "on chip", torch.float16)


def fused_float64(rng: Rng) -> Arguments:
    """fused kernels in float64"""
    return _timed(rng, "fused", torch.float64)


def counts_values(x: Tensor, design: str, seconds: float) -> Traffic:
    """You count values, and each of them is several bytes."""
    return _traffic(_passes(design) * x.numel(), seconds)


def always_four_bytes(x: Tensor, design: str, seconds: float) -> Traffic:
    """You take every value to be four bytes. That holds for float32 only: ask the tensor."""
    return _traffic(_passes(design) * x.numel() * 4, seconds)


def counts_bits(x: Tensor, design: str, seconds: float) -> Traffic:
    """You count bits. The 32 of float32 are four bytes."""
    return _traffic(8 * _passes(design) * x.nbytes, seconds)


def one_pass(x: Tensor, design: str, seconds: float) -> Traffic:
    """That is the size of x. The kernels move tensors of that size many times."""
    return _traffic(x.nbytes, seconds)


def forward_only(x: Tensor, design: str, seconds: float) -> Traffic:
    """You count the forward kernels only. The backward ones move more than those do."""
    return _traffic(_FORWARD[design] * x.nbytes, seconds)


def writes_are_free(x: Tensor, design: str, seconds: float) -> Traffic:
    """You count what the kernels read. A result has to travel too, back to the memory."""
    writes = 4 if design == "separate" else 2
    return _traffic((_passes(design) - writes) * x.nbytes, seconds)


def one_pass_per_kernel(x: Tensor, design: str, seconds: float) -> Traffic:
    """You count kernels. Each makes one pass for every large tensor that it reads or writes."""
    return _traffic({"separate": 6, "fused": 4, "on chip": 2}[design] * x.nbytes, seconds)


def backward_reads_only_dy(x: Tensor, design: str, seconds: float) -> Traffic:
    """Your backward kernels read only the incoming gradient. Look at their formulas: each also
    needs a large tensor from the forward pass."""
    kernels = {"separate": 3, "fused": 2, "on chip": 1}[design]
    return _traffic((_passes(design) - kernels) * x.nbytes, seconds)


def relu_backward_needs_nothing(x: Tensor, design: str, seconds: float) -> Traffic:
    """One pass of the separate kernels is missing. Go through them again. How, for instance, does
    the ReLU's backward kernel know where the ReLU was open?"""
    return _traffic((_passes(design) - (design == "separate")) * x.nbytes, seconds)


def statistics_read_twice(x: Tensor, design: str, seconds: float) -> Traffic:
    """You count one pass too many. Do you read x once for μ and again for σ²? One kernel gets both
    from a single reading, and the end of the lesson shows how."""
    return _traffic((_passes(design) + (design != "on chip")) * x.nbytes, seconds)


def fused_kernels_read_the_output(x: Tensor, design: str, seconds: float) -> Traffic:
    """Your fused backward kernels each read one tensor too many. They need neither y nor g: the
    one reading of x also tells them where the ReLU was open."""
    extra = {"separate": 0, "fused": 2, "on chip": 1}[design]
    return _traffic((_passes(design) + extra) * x.nbytes, seconds)


def binary_gigabytes(x: Tensor, design: str, seconds: float) -> Traffic:
    """Your gigabyte has 2³⁰ bytes. Bandwidth is quoted in powers of ten."""
    moved = _passes(design) * x.nbytes
    return moved, moved / seconds / math.pow(2, 30)


def bytes_per_second(x: Tensor, design: str, seconds: float) -> Traffic:
    """Your bandwidth is in bytes per second. It should be in gigabytes per second."""
    moved = _passes(design) * x.nbytes
    return moved, moved / seconds


def moved_in_gigabytes(x: Tensor, design: str, seconds: float) -> Traffic:
    """Your `moved` is in gigabytes. Only the bandwidth is: return `moved` in bytes."""
    moved, bandwidth = memory_traffic(x, design, seconds)
    return moved / 1e9, bandwidth


def bandwidth_follows_from_bytes(given: SimpleNamespace, got: SimpleNamespace) -> bool:
    """in `seconds`, at `bandwidth` GB/s, exactly `moved` bytes get through."""
    return bool(np.isclose(got.bandwidth * 1e9 * given.seconds, got.moved))


def whole_passes(given: SimpleNamespace, got: SimpleNamespace) -> bool:
    """`moved` is a whole number of times the size of `x` in bytes."""
    return bool(got.moved % given.x.nbytes == 0)


MEMORY_TRAFFIC = Exercise(
    name="memory_traffic",
    points=2,
    difficulty="medium",
    minutes=8,
    reference=memory_traffic,
    outputs=("moved", "bandwidth"),
    cases=[separate_float32, fused_float32, on_chip_float16, fused_float64],
    mistakes=[
        counts_values,
        always_four_bytes,
        counts_bits,
        one_pass,
        forward_only,
        writes_are_free,
        one_pass_per_kernel,
        backward_reads_only_dy,
        relu_backward_needs_nothing,
        statistics_read_twice,
        fused_kernels_read_the_output,
        binary_gigabytes,
        bytes_per_second,
        moved_in_gigabytes,
    ],
    properties=[bandwidth_follows_from_bytes, whole_passes],
    hints=[
        "For each kernel, write down the large tensors that it reads and those that it writes. "
        "The statistics kernel, for instance, reads x and writes nothing large: one pass.",
        "x̂ is never stored, so a kernel that needs it reads x. A fused kernel finds out where the "
        "ReLU was open from that same reading.",
        "One pass moves `x.numel() * x.element_size()` bytes.",
    ],
)


# Mean and variance, one value at a time


def welford_update(mean: Tensor, var: Tensor, count: int, x: Tensor) -> Pair:
    """The mean and biased variance of `count` values and `x`, from those of the `count` values."""
    new_mean = mean + (x - mean) / (count + 1)
    return new_mean, (count * var + (x - mean) * (x - new_mean)) / (count + 1)


def _stream(values: Any, dtype: torch.dtype = torch.float64) -> Arguments:
    """Arguments for one update: the statistics of all rows but the last, and that last row."""
    seen = values[:-1]
    mean, var, x = (torch.tensor(v, dtype=dtype) for v in (seen.mean(0), seen.var(0), values[-1]))
    return mean, var, len(seen), x


def fifth_value(rng: Rng) -> Arguments:
    """the fifth value of three channels"""
    return _stream(batch(rng, 5, 3))


def second_value(rng: Rng) -> Arguments:
    """the second value"""
    return _stream(batch(rng, 2, 4))


def first_value(rng: Rng) -> Arguments:
    """the first value"""
    zeros = torch.zeros(3, dtype=torch.float64)
    return zeros, zeros.clone(), 0, torch.from_numpy(signed(rng, 3))


def late_outlier(rng: Rng) -> Arguments:
    """an outlier after many values"""
    values = batch(rng, 60, 2)
    values[-1] += 50
    return _stream(values)


@tolerance(1e-2)
def large_mean(rng: Rng) -> Arguments:
    """float32 values near 10,000"""
    return _stream(rng.normal(1e4, 1, (7, 5)), torch.float32)


def huge_mean(rng: Rng) -> Arguments:
    """float64 values near a billion"""
    return _stream(rng.normal(1e9, 1, (6, 4)))


def _with_product(mean: Tensor, var: Tensor, count: int, x: Tensor, share: float) -> Pair:
    """The update, if it adds `share` of δ² to the sum of squares."""
    delta = x - mean
    return mean + delta / (count + 1), (count * var + share * delta**2) / (count + 1)


@erratic_on(large_mean, huge_mean)
def cancellation(mean: Tensor, var: Tensor, count: int, x: Tensor) -> Pair:
    """Right in exact arithmetic, but you square values that still contain the mean, and then
    subtract two huge numbers. Only deviations may be multiplied."""
    new_mean = (count * mean + x) / (count + 1)
    return new_mean, (count * (var + mean**2) + x**2) / (count + 1) - new_mean**2


def old_mean_twice(mean: Tensor, var: Tensor, count: int, x: Tensor) -> Pair:
    """Both of your deviations are from the old mean, so the variance comes out too large."""
    return _with_product(mean, var, count, x, 1)


def new_mean_twice(mean: Tensor, var: Tensor, count: int, x: Tensor) -> Pair:
    """Both of your deviations are from the new mean, so the variance comes out too small. Did you
    overwrite `mean` while you still needed the old one?"""
    return _with_product(mean, var, count, x, (count / (count + 1)) ** 2)


def count_includes_x(mean: Tensor, var: Tensor, count: int, x: Tensor) -> Pair:
    """You take `count` for k. It is the number of values before `x` arrives."""
    new_mean = mean + (x - mean) / count
    return new_mean, ((count - 1) * var + (x - mean) * (x - new_mean)) / count


@same_as(count_includes_x)
def divides_by_count(mean: Tensor, var: Tensor, count: int, x: Tensor) -> Pair:
    new_mean = mean + (x - mean) / count
    return new_mean, (count * var + (x - mean) * (x - new_mean)) / count


def var_taken_for_sum(mean: Tensor, var: Tensor, count: int, x: Tensor) -> Pair:
    """You treat `var` as the sum of squares S. It is a variance, and so is what you return."""
    new_mean = mean + (x - mean) / (count + 1)
    return new_mean, var + (x - mean) * (x - new_mean)


def sum_not_recovered(mean: Tensor, var: Tensor, count: int, x: Tensor) -> Pair:
    """You add the new term to `var` itself. It has to be added to S, of which `var` is a share."""
    new_mean, total = var_taken_for_sum(mean, var, count, x)
    return new_mean, total / (count + 1)


def returns_sum(mean: Tensor, var: Tensor, count: int, x: Tensor) -> Pair:
    """You return the new sum of squares S. One step is left to make it a variance."""
    new_mean, new_var = welford_update(mean, var, count, x)
    return new_mean, new_var * (count + 1)


def old_variance_not_shrunk(mean: Tensor, var: Tensor, count: int, x: Tensor) -> Pair:
    """Your variance can only grow. The old S belongs to `count` values, but the new variance
    shares it among one more."""
    new_mean, new_var = welford_update(mean, var, count, x)
    return new_mean, new_var + var / (count + 1)


def unbiased_variance(mean: Tensor, var: Tensor, count: int, x: Tensor) -> Pair:
    """You divide S by one less than the number of values. BN's variance divides by all of them,
    and `x` is now one of them."""
    new_mean, total = returns_sum(mean, var, count, x)
    return new_mean, total / count


@same_as(unbiased_variance)
def unbiased_throughout(mean: Tensor, var: Tensor, count: int, x: Tensor) -> Pair:
    new_mean, total = returns_sum(mean, var, count, x)
    return new_mean, (total - var) / count


WELFORD_UPDATE = Exercise(
    name="welford_update",
    points=3,
    difficulty="medium",
    minutes=7,
    reference=welford_update,
    outputs=("mean", "var"),
    cases=[fifth_value, second_value, first_value, late_outlier, large_mean, huge_mean],
    mistakes=[
        cancellation,
        old_mean_twice,
        new_mean_twice,
        count_includes_x,
        divides_by_count,
        var_taken_for_sum,
        sum_not_recovered,
        returns_sum,
        old_variance_not_shrunk,
        unbiased_variance,
        unbiased_throughout,
    ],
    properties=[variance_is_not_negative],
    hints=[
        "In the formulas, k counts the new value too. So which of k and k − 1 is `count`?",
        "Turn the variance into S, update S, and turn it back. You need the old mean and the new "
        "one at the same time, so give them different names.",
    ],
)
