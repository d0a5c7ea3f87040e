"""Floats of at most 8 bits, and integers of fewer."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from support import assert_close, compare, normal, on_four_devices

EIGHT_BITS = ["e3m4", "e4m3", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
FLOATS = [ml_dtypes.float4_e2m1fn, *(getattr(ml_dtypes, f"float8_{name}") for name in EIGHT_BITS)]
INTEGERS = [ml_dtypes.int2, ml_dtypes.uint2, ml_dtypes.int4, ml_dtypes.uint4]


def every(dtype):
    limits = ml_dtypes.finfo(dtype) if dtype in FLOATS else ml_dtypes.iinfo(dtype)
    return np.arange(1 << limits.bits, dtype=np.uint8).view(dtype)


def exactly(function, *arguments):
    return compare(lambda: jax.jit(function)(*arguments), 0)


@pytest.mark.parametrize("dtype", FLOATS)
def test_conversions_round_as_on_the_cpu(dtype):
    """Every value, every tie and the neighbours of each. The CPU flushes an f32 that is subnormal."""
    values = every(dtype)[dtype == ml_dtypes.float8_e8m0fnu :]
    steps = np.sort(values.astype(np.float64))
    ties = np.concatenate([steps, (steps[1:] + steps[:-1]) / 2, steps * 1.0625, [np.inf, -np.inf, 1e30, 0, -1]])
    near = np.concatenate([ties * factor for factor in (1, 1 + 1e-7, 1 - 1e-7, 1 + 1e-12, 1 - 1e-12)])
    near = near[(near == 0) | ~(abs(near) < np.finfo(np.float32).tiny)]

    def f(values, near):
        narrowed = [x.astype(dtype) for x in (near, near.astype(np.float32), jnp.arange(-40, 40))]
        return narrowed, values.astype(np.float32), values.astype(bool)

    with jax.enable_x64():
        exactly(f, values, near)
    # The CPU takes the largest value of a type with no infinity for one.
    whole = np.nan_to_num(values.astype(np.float64)).clip(-128, 127).astype(np.int8)
    assert_close(jnp.asarray(values).astype(np.int8), whole)


@pytest.mark.parametrize("dtype", [ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz])
def test_arithmetic_on_floats(dtype):
    def f(a, b):
        binary = lax.add, lax.sub, lax.mul, lax.div, lax.max, lax.lt, lax.eq
        finite = jnp.where(jnp.isfinite(a), a, b[1:2])
        return [op(a, b) for op in binary], -a, abs(a), jnp.sort(a), finite.max(), finite.argmin(), a[::3]

    exactly(f, every(dtype), np.roll(every(dtype), 3))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_every_pair_of_integers(dtype):
    def f(a, b, x):
        arithmetic = lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.lt, lax.bitwise_xor
        shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
        unary = lax.neg, lax.bitwise_not
        converted = a.astype(np.float32), x.astype(dtype), x.astype(np.int32).astype(dtype)
        return [op(a, b) for op in arithmetic + shifts], [op(a) for op in unary], converted

    exactly(f, *np.meshgrid(every(dtype), every(dtype)), 6 * normal(31))
    # The CPU counts the bits of a whole byte.
    width = ml_dtypes.iinfo(dtype).bits
    counts = [[bits.bit_count(), width - bits.bit_length()] for bits in range(1 << width)]
    assert_close([lax.population_count(every(dtype)), lax.clz(every(dtype))], list(np.array(counts).T.astype(dtype)), 0)


@pytest.mark.parametrize("dtype", [ml_dtypes.uint2, ml_dtypes.int4, ml_dtypes.float4_e2m1fn])
def test_packed_arrays_of_odd_sizes_move_and_are_donated(dtype):
    x = np.resize(every(dtype)[1:], (3, 5))

    def f(x, at):
        looped = lax.fori_loop(0, 3, lambda _, y: y[::-1] + x, jnp.full_like(x, x.dtype.type(-1)))
        moved = x.T, x[1, 2], x[:0], x[at], x.at[at].set(x[:2]), jnp.concatenate([x[0], every(dtype)])
        return (
            looped,
            moved,
            lax.bitcast_convert_type(x[:, :4].reshape(3, -1, 8 // jax.dtypes.itemsize_bits(dtype)), np.uint8),
        )

    expected = exactly(f, x, np.array([2, 0]))
    donated = jnp.asarray(x)
    assert_close(jax.jit(f, donate_argnums=0)(donated, np.array([2, 0])), expected, 0)
    assert donated.is_deleted()


@pytest.mark.parametrize(("dtype", "result"), [(ml_dtypes.float8_e4m3fn, np.float32), (ml_dtypes.int4, np.int32)])
def test_quantised_products(dtype, result):
    a, b = ((2 * normal(*shape)).astype(dtype) for shape in [(40, 32), (32, 48)])
    for columns in (b, b[:, 0]):
        assert_close(lax.dot(a, columns, preferred_element_type=result), a.astype(result) @ columns.astype(result))


@on_four_devices
@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e5m2, ml_dtypes.int4])
def test_collectives(dtype):
    x = (np.arange(12).reshape(4, 3) % 3 - 1).astype(dtype)
    mesh, split = Mesh(jax.devices()[:4], "x"), PartitionSpec("x")

    def each(x):
        return lax.psum(x, "x"), lax.pmax(x, "x"), lax.all_gather(x, "x", tiled=True)

    found = jax.jit(jax.shard_map(each, mesh=mesh, in_specs=split, out_specs=split))(x)
    assert_close(found, ((4 * x.astype(int)).astype(dtype), x, np.tile(x, (4, 1))), 0)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.float8_e4m3fnuz])
def test_a_callback_takes_and_gives_them(dtype):
    x = np.resize(every(dtype)[1:4], (3, 5))
    found = jax.jit(lambda x: jax.pure_callback(lambda x: np.asarray(x)[::-1], jax.typeof(x), x + x))(x)
    assert_close(found, (x + x)[::-1], 0)
