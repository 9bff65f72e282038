"""The Triton kernels: first the mathematics on a tile, then the kernels for each size of channel.

A tile is `BLOCK_C` channels by `BLOCK_M` of their m values. Axis 0 of the grid runs over blocks of
channels. Where a whole channel fits in a tile, one kernel reads it once and does everything.
Otherwise axis 1 splits each channel into parts: one kernel sums each part, and a second adds up
the partial sums and writes its own part. There are no atomics, so results are reproducible.

`x` lies in memory as `(rows, channels, pixels)`, where pixels is 1 if channels come last. It is
passed as `runs * ALIGN`, which tells the compiler how many neighbours one instruction may load.
Loads past the edge are masked, and arithmetic is in float32. `contract` describes `table`.
"""

# ruff: noqa: ANN001, ANN201
# mypy: allow-untyped-defs
# Triton reads annotations as instructions to its compiler, so only the constants have them.

import triton
import triton.language as tl

from bnlib.kernels import contract

MEAN, VAR = tl.constexpr(contract.MEAN), tl.constexpr(contract.VAR)
SCALE, SHIFT = tl.constexpr(contract.SCALE), tl.constexpr(contract.SHIFT)

# Triton would compile anew for each kind of value that these take, and gain nothing.
kernel = triton.jit(do_not_specialize=["rows", "tiles"])


# Finding values


@triton.jit
def my_channels(channels, BLOCK_C: tl.constexpr):
    """This program's channels, and which of them exist."""
    c = tl.program_id(0) * BLOCK_C + tl.arange(0, BLOCK_C)
    return c, c < channels


@triton.jit
def in_charge(c, channels):
    """Whether this program stores the per-channel results of channels `c`.

    When a channel is split among programs, only the one with the first part does.
    """
    return c < tl.where(tl.program_id(1) == 0, channels, 0)


@triton.jit
def locate(c, tile, m, channels, pixels, BLOCK_M: tl.constexpr):
    """Offsets and mask of tile number `tile` of channels `c`. Offsets may pass 2³¹."""
    i = tile * BLOCK_M + tl.arange(0, BLOCK_M)
    row, pixel = (i // pixels).to(tl.int64), i % pixels
    offsets = (row[None, :] * channels + c[:, None]) * pixels + pixel[None, :]
    return offsets, (c < channels)[:, None] & (i < m)[None, :]


@triton.jit
def read(pointer, offsets, mask):
    return tl.load(pointer + offsets, mask, other=0.0).to(tl.float32)


@triton.jit
def read_constants(table, c, channels):
    exists = c < channels
    mean = read(table, MEAN * channels + c, exists)
    scale = read(table, SCALE * channels + c, exists)
    return mean, scale, read(table, SHIFT * channels + c, exists)


@triton.jit
def partial_offsets(which, part, c, channels):
    """Partial sums are `(which, parts, channels)`."""
    return (which * tl.num_programs(1) + part) * channels + c


@triton.jit
def read_partials(partials, which, c, channels, PARTS: tl.constexpr):
    """Sum number `which` of every part, `(BLOCK_C, PARTS)`."""
    part = tl.arange(0, PARTS)[None, :]
    mask = (c < channels)[:, None] & (part < tl.num_programs(1))
    return read(partials, partial_offsets(which, part, c[:, None], channels), mask)


# The mathematics


@triton.jit
def deviations(x, pivot, mask):
    """d = x − pivot. With a pivot near the mean, Σd² − (Σd)² / m loses no accuracy."""
    return tl.where(mask, x - pivot[:, None], 0.0)


@triton.jit
def statistics(pivot, total, squares, m):
    """Mean and variance from Σd and Σd²."""
    offset = total / m
    var = squares / m - offset * offset
    return pivot + offset, tl.where(var < 0, 0.0, var)


@triton.jit
def finish_forward(
    mean, var, gamma, beta, table, running_mean, running_var, c, channels, m, eps, momentum,
    TRACK: tl.constexpr,
):  # fmt: skip
    """Record the statistics, and return the scale and the shift."""
    exists = c < channels
    scale, shift = read(gamma, c, exists) / tl.sqrt_rn(var + eps), read(beta, c, exists)
    mine = in_charge(c, channels)
    tl.store(table + MEAN * channels + c, mean, mine)
    tl.store(table + VAR * channels + c, var, mine)
    tl.store(table + SCALE * channels + c, scale, mine)
    tl.store(table + SHIFT * channels + c, shift, mine)
    if TRACK:  # here, because the same in tensor operations would take eight launches
        unbiased = var * (m / (m - 1))
        new_mean = (1 - momentum) * read(running_mean, c, mine) + momentum * mean
        new_var = (1 - momentum) * read(running_var, c, mine) + momentum * unbiased
        tl.debug_barrier()  # many threads read each old value, and one of them overwrites it
        tl.store(running_mean + c, new_mean, mine)
        tl.store(running_var + c, new_var, mine)
    return scale, shift


@triton.jit
def output(x, mean, scale, shift, RELU: tl.constexpr):
    """Compute y. The explicit `fma` makes both passes round alike, so they agree on the ReLU."""
    y = tl.fma(x - mean[:, None], scale[:, None], shift[:, None])
    if RELU:
        y = tl.where(y <= 0, 0.0, y)  # unlike a maximum, this keeps NaN
    return y


@triton.jit
def read_gradient(dy, x, offsets, mask, mean, scale, shift, RELU: tl.constexpr):
    """The gradient at the ReLU's input, and x − μ. Recomputing y is cheaper than reading it."""
    g, values = read(dy, offsets, mask), read(x, offsets, mask)
    if RELU:
        g = tl.where(output(values, mean, scale, shift, False) <= 0, 0.0, g)
    return g, deviations(values, mean, mask)


@triton.jit
def finish_backward(total, products, table, dgamma, dbeta, c, channels, m, eps):
    """From Σdy and Σdy·(x − μ): store dγ and dβ, and return the constants of `input_gradient`."""
    var = read(table, VAR * channels + c, c < channels) + eps
    mine = in_charge(c, channels)
    tl.store(dgamma + c, products / tl.sqrt_rn(var), mine)
    tl.store(dbeta + c, total, mine)
    return total / m, products / m / var


@triton.jit
def input_gradient(g, centered, scale, offset, slope, FROM_BATCH: tl.constexpr):
    """Compute dx. `offset` is the gradient's path through μ, and `slope` its path through σ²."""
    if FROM_BATCH:
        g = g - offset[:, None] - centered * slope[:, None]
    return g * scale[:, None]


# fmt: off

# A channel that fits on the chip: five passes over the tensor, in two launches


@kernel
def forward_on_chip(
    x, y, gamma, beta, running_mean, running_var, table, eps, momentum, rows, channels, runs,
    ALIGN: tl.constexpr, BLOCK_C: tl.constexpr, BLOCK_M: tl.constexpr,
    RELU: tl.constexpr, TRACK: tl.constexpr,
):
    pixels = runs * ALIGN
    m = rows * pixels
    c, _ = my_channels(channels, BLOCK_C)
    offsets, mask = locate(c, 0, m, channels, pixels, BLOCK_M)
    values = read(x, offsets, mask)
    pivot = tl.sum(values, 1) / m
    d = deviations(values, pivot, mask)
    mean, var = statistics(pivot, tl.sum(d, 1), tl.sum(d * d, 1), m)
    scale, shift = finish_forward(
        mean, var, gamma, beta, table, running_mean, running_var, c, channels, m, eps, momentum,
        TRACK,
    )
    tl.store(y + offsets, output(values, mean, scale, shift, RELU), mask)


@kernel
def backward_on_chip(
    dy, x, dx, table, dgamma, dbeta, eps, rows, channels, runs,
    ALIGN: tl.constexpr, BLOCK_C: tl.constexpr, BLOCK_M: tl.constexpr,
    RELU: tl.constexpr, FROM_BATCH: tl.constexpr,
):
    pixels = runs * ALIGN
    m = rows * pixels
    c, _ = my_channels(channels, BLOCK_C)
    mean, scale, shift = read_constants(table, c, channels)
    offsets, mask = locate(c, 0, m, channels, pixels, BLOCK_M)
    g, centered = read_gradient(dy, x, offsets, mask, mean, scale, shift, RELU)
    total, products = tl.sum(g, 1), tl.sum(g * centered, 1)
    offset, slope = finish_backward(total, products, table, dgamma, dbeta, c, channels, m, eps)
    tl.store(dx + offsets, input_gradient(g, centered, scale, offset, slope, FROM_BATCH), mask)


# A larger channel, in parts of `tiles` tiles: eight passes, in four launches


@kernel
def forward_sums(
    x, partials, tiles, rows, channels, runs,
    ALIGN: tl.constexpr, BLOCK_C: tl.constexpr, BLOCK_M: tl.constexpr,
):
    """The pivot, Σd and Σd² of one part. Its pivot is the mean of its first tile."""
    pixels = runs * ALIGN
    m = rows * pixels
    c, exists = my_channels(channels, BLOCK_C)
    part = tl.program_id(1)
    first = part * tiles
    offsets, mask = locate(c, first, m, channels, pixels, BLOCK_M)
    values = read(x, offsets, mask)
    pivot = tl.sum(values, 1) / tl.minimum(m - first * BLOCK_M, BLOCK_M)
    total = deviations(values, pivot, mask)
    squares = total * total
    for tile in range(first + 1, first + tiles):
        offsets, mask = locate(c, tile, m, channels, pixels, BLOCK_M)
        d = deviations(read(x, offsets, mask), pivot, mask)
        total += d
        squares += d * d
    tl.store(partials + partial_offsets(0, part, c, channels), pivot, exists)
    tl.store(partials + partial_offsets(1, part, c, channels), tl.sum(total, 1), exists)
    tl.store(partials + partial_offsets(2, part, c, channels), tl.sum(squares, 1), exists)


@triton.jit
def merge_parts(partials, c, channels, m, per_part, PARTS: tl.constexpr):
    """Move every part's sums to one pivot, by Σ(d + s)² = Σd² + 2sΣd + ns², and add them up."""
    n = tl.minimum(tl.maximum(m - tl.arange(0, PARTS) * per_part, 0), per_part)[None, :]
    pivots = read_partials(partials, 0, c, channels, PARTS)
    pivot = tl.sum(pivots * n, 1) / m
    s = deviations(pivots, pivot, n > 0)
    total = read_partials(partials, 1, c, channels, PARTS)
    squares = read_partials(partials, 2, c, channels, PARTS) + s * (2 * total + n * s)
    return statistics(pivot, tl.sum(total + n * s, 1), tl.sum(squares, 1), m)


@kernel
def forward_write(
    x, y, gamma, beta, running_mean, running_var, table, partials, eps, momentum,
    tiles, rows, channels, runs,
    ALIGN: tl.constexpr, BLOCK_C: tl.constexpr, BLOCK_M: tl.constexpr, PARTS: tl.constexpr,
    RELU: tl.constexpr, TRACK: tl.constexpr, FROM_BATCH: tl.constexpr,
):
    """Write one part of y. In evaluation mode, this is the whole forward pass."""
    pixels = runs * ALIGN
    m = rows * pixels
    c, exists = my_channels(channels, BLOCK_C)
    if FROM_BATCH:
        mean, var = merge_parts(partials, c, channels, m, tiles * BLOCK_M, PARTS)
    else:
        mean, var = read(running_mean, c, exists), read(running_var, c, exists)
    scale, shift = finish_forward(
        mean, var, gamma, beta, table, running_mean, running_var, c, channels, m, eps, momentum,
        TRACK,
    )
    first = tl.program_id(1) * tiles
    for tile in range(first, first + tiles):
        offsets, mask = locate(c, tile, m, channels, pixels, BLOCK_M)
        tl.store(y + offsets, output(read(x, offsets, mask), mean, scale, shift, RELU), mask)


@kernel
def backward_sums(
    dy, x, table, partials, tiles, rows, channels, runs,
    ALIGN: tl.constexpr, BLOCK_C: tl.constexpr, BLOCK_M: tl.constexpr, RELU: tl.constexpr,
):
    """Σdy and Σdy·(x − μ) of one part."""
    pixels = runs * ALIGN
    m = rows * pixels
    c, exists = my_channels(channels, BLOCK_C)
    mean, scale, shift = read_constants(table, c, channels)
    total = tl.zeros((BLOCK_C, BLOCK_M), tl.float32)
    products = tl.zeros((BLOCK_C, BLOCK_M), tl.float32)
    part = tl.program_id(1)
    for tile in range(part * tiles, (part + 1) * tiles):
        offsets, mask = locate(c, tile, m, channels, pixels, BLOCK_M)
        g, centered = read_gradient(dy, x, offsets, mask, mean, scale, shift, RELU)
        total += g
        products += g * centered
    tl.store(partials + partial_offsets(0, part, c, channels), tl.sum(total, 1), exists)
    tl.store(partials + partial_offsets(1, part, c, channels), tl.sum(products, 1), exists)


@kernel
def backward_write(
    dy, x, dx, table, dgamma, dbeta, partials, eps, tiles, rows, channels, runs,
    ALIGN: tl.constexpr, BLOCK_C: tl.constexpr, BLOCK_M: tl.constexpr, PARTS: tl.constexpr,
    RELU: tl.constexpr, FROM_BATCH: tl.constexpr,
):
    """One part of dx."""
    pixels = runs * ALIGN
    m = rows * pixels
    c, _ = my_channels(channels, BLOCK_C)
    mean, scale, shift = read_constants(table, c, channels)
    total = tl.sum(read_partials(partials, 0, c, channels, PARTS), 1)
    products = tl.sum(read_partials(partials, 1, c, channels, PARTS), 1)
    offset, slope = finish_backward(total, products, table, dgamma, dbeta, c, channels, m, eps)
    first = tl.program_id(1) * tiles
    for tile in range(first, first + tiles):
        offsets, mask = locate(c, tile, m, channels, pixels, BLOCK_M)
        g, centered = read_gradient(dy, x, offsets, mask, mean, scale, shift, RELU)
        tl.store(dx + offsets, input_gradient(g, centered, scale, offset, slope, FROM_BATCH), mask)
