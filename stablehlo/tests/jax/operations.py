"""Small programs that together use every operation that JAX emits, at the edges of each."""

from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from registry import PROGRAMS, Program, integers, normal, program


def floats(dtype: Any) -> tuple[Any, ...]:
    def f(x: Any, y: Any) -> Any:
        unary = (
            lax.abs,
            lax.neg,
            lax.sign,
            lax.ceil,
            lax.floor,
            lax.round,
            jnp.round,
            lax.cbrt,
            lax.cos,
            lax.sin,
            lax.tan,
            lax.tanh,
        )
        more = (
            lax.exp,
            lax.expm1,
            lax.log,
            lax.log1p,
            lax.sqrt,
            lax.rsqrt,
            lax.logistic,
            lax.is_finite,
            partial(lax.reduce_precision, exponent_bits=3, mantissa_bits=2),
        )
        binary = lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.pow, lax.atan2, lax.lt, lax.ne
        return (
            [op(x) for op in unary + more],
            [op(x, y) for op in binary],
            lax.clamp(-abs(y), x, abs(y)),
            (x * 64).astype(jnp.int8),
            x.astype(jnp.uint32),
        )

    edges = np.array([0, -0.0, np.inf, -np.inf, np.nan, 2.5, -0.5], dtype)
    return f, np.concatenate([edges, normal(5, dtype=dtype)]), np.concatenate([normal(5, dtype=dtype), edges])


for dtype, tolerance in [(jnp.float16, 2e-3), (jnp.bfloat16, 1e-2), (jnp.float32, 1e-6), (jnp.float64, 1e-14)]:
    name = f"elementwise_{np.dtype(dtype).name}"
    PROGRAMS.append(
        Program(name, partial(floats, dtype), tolerance, x64=dtype == jnp.float64, is_small=dtype != jnp.float16)
    )


def whole_numbers(dtype: Any) -> tuple[Any, ...]:
    def f(x: Any, y: Any) -> Any:
        binary = (
            lax.add,
            lax.sub,
            lax.mul,
            lax.div,
            lax.rem,
            lax.max,
            lax.min,
            lax.ge,
            lax.bitwise_and,
            lax.bitwise_or,
            lax.bitwise_xor,
        )
        shifts = lax.shift_left, lax.shift_right_arithmetic, lax.shift_right_logical
        unary = (
            lax.neg,
            lax.sign,
            jnp.abs,
            lax.clz,
            lax.population_count,
            lax.bitwise_not,
            jnp.float32,
            jnp.int16,
            jnp.bool,
        )
        return (
            [op(x, y) for op in binary + shifts],
            [op(x) for op in unary],
            lax.bitcast_convert_type(x, jnp.uint8),
            x[y],
            x.dot(y),
        )

    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return (
        f,
        np.array([low, low, high, high, 0, 77, low + 9, 5], dtype),
        np.array([high if low == 0 else -1, 0, 1, high, 3, 7, 64, low], dtype),
    )


for name in ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]:
    PROGRAMS.append(
        Program(
            f"elementwise_{name}", partial(whole_numbers, np.dtype(name)), x64=True, is_small=name in ("int8", "uint64")
        )
    )


@program(target="1.0.0")
def shapes_in_version_1_0() -> tuple[Any, ...]:
    def f(x: Any, at: Any) -> Any:
        moved = x.transpose(2, 0, 1).reshape(10, 6)[::-3, 1::2], lax.pad(x, 1.5, [(1, -1, 1), (-2, 3, 0), (0, 0, 2)])[1]
        joined = (
            jnp.concatenate([x[0], x[1, :0], jnp.arange(5.0)[None]]),
            jnp.zeros((0, 3)).sum(0),
            x[:0],
            x[1] > jnp.array([True, False] * 10).reshape(4, 5),
        )
        indexed = (
            x[at],
            x[0].at[at].add(1),
            lax.dynamic_slice(x, at, (2, 2, 2)),
            lax.dynamic_update_slice(x[0], x[1, :2, :2], at[:2]),
        )
        return (
            moved,
            joined,
            indexed,
            jnp.exp(x[0] @ x[1].T),
            lax.bitcast_convert_type(x[0, :, :4].astype(jnp.int8), jnp.int32),
        )

    return f, normal(3, 4, 5), np.array([2, 9, -7], np.int32)


@program(donated=(0,))
def gathers_and_scatters() -> tuple[Any, ...]:
    def f(x: Any, at: Any, new: Any) -> Any:
        batched = jax.vmap(lambda row, i: row[i])(x, at), jax.vmap(lambda row, i, v: row.at[i].mul(v))(x, at, new)
        sliced = jax.vmap(lambda row, i, v: lax.dynamic_update_slice(row, v, (i,)))(x, at[:, 0], new)
        numbers = lax.ScatterDimensionNumbers((1,), (), (0,))
        overlapping = lax.scatter_add(x[0], at.reshape(-1, 1), jnp.tile(new, (4, 1)), numbers)
        gradient = jax.grad(lambda x: (jnp.take_along_axis(x, at, 1, mode="clip") * new).sum())(x)
        return (
            x.at[at[0], 1].set(x[0, :4] * 2),
            batched,
            sliced,
            overlapping,
            gradient,
            x.at[:, at[1]].apply(jnp.sin),
            x.at[at].get(mode="fill", fill_value=0),
        )

    return f, normal(3, 7), np.array([[2, 0, 8, 1], [5, 5, -2, 3], [6, 1, -9, 1]], np.int32), normal(3, 4)


@program()
def windows() -> tuple[Any, ...]:
    def f(x: Any, line: Any) -> Any:
        pool = partial(
            lax.reduce_window,
            init_value=-jnp.inf,
            computation=lax.max,
            window_dimensions=(3, 2),
            window_strides=(2, 1),
            padding="SAME",
        )
        dilated = lax.reduce_window(x, 0.0, lax.add, (2, 3), (1, 2), [(1, 0), (-1, 2)], (2, 1), (1, 2))
        return (
            jax.grad(lambda x: (pool(x) ** 2).sum())(x.round()),
            jax.jvp(pool, (x,), (x * x,)),
            dilated,
            jnp.cumprod(x, 1),
            lax.cumsum(line, reverse=True),
        )

    return f, normal(6, 7), integers(0, 9, 300)


@program(tolerance=1e-4)
def convolutions() -> tuple[Any, ...]:
    def f(x: Any, w: Any) -> Any:
        def grouped(x: Any, w: Any) -> Any:
            return lax.conv_general_dilated(x, w, (2, 1), [(1, -1), (2, 0)], (1, 2), (2, 1), feature_group_count=2)

        by_batch = lax.conv_general_dilated(x[:, :2], w, (1, 2), "VALID", batch_group_count=2)
        return (
            jax.value_and_grad(lambda *both: jnp.sin(grouped(*both)).sum(), (0, 1))(x, w),
            by_batch,
            jnp.convolve(x[0, 0, 0], w[0, 0, 0]),
        )

    return f, normal(2, 4, 5, 4), normal(4, 2, 2, 3)


@program()
def reductions_and_sorts() -> tuple[Any, ...]:
    def f(x: Any, keys: Any) -> Any:
        odd = jnp.array([jnp.nan, -0.0, 0.0, -jnp.inf, 1.0]) * x[0, 0]
        by_two = lax.sort((keys % 3, -keys, x[:4, :5]), dimension=0, num_keys=2)
        return (
            x.sum(0),
            x.argmax(1),
            x.max(),
            keys.prod(1),
            jax.nn.softmax(x)[0],
            by_two,
            jnp.argsort(odd),
            lax.top_k(x, 3),
        )

    return f, normal(24, 90), integers(-4, 5, 4, 5)


@program(donated=(0, 1))
def control_flow() -> tuple[Any, ...]:
    def f(a: Any, b: Any, n: Any) -> Any:
        swapped = lax.fori_loop(0, n, lambda i, s: (s[1], s[0].T + i), (a, b))
        halved = lax.while_loop(lambda s: abs(s[0]).max() > 0.1, lambda s: (s[0] / 2, s[1] + 1), (a, 0))

        def step(carry: Any, row: Any) -> Any:
            carry = lax.cond(
                row[0] > 0, lambda: carry + row, lambda: lax.fori_loop(2, 5, lambda i, c: c.at[i % 3].mul(-i), carry)
            )
            return carry, carry.sum()

        arms = [lambda x: x, lambda x: x[::-1], jnp.zeros_like]
        counted = lax.fori_loop(0, 5000, lambda i, total: total + i % 7, n), lax.fori_loop(0, 0, lambda i, x: -x, a)
        return (
            b,
            swapped,
            halved,
            lax.scan(step, b[0], a, reverse=True),
            [lax.switch(n - k, arms, b) for k in (0, 2, 3)],
            counted,
            a,
        )

    return f, normal(3, 3), normal(3, 3), jnp.int32(3)


@program(x64=True)
def random_bits() -> tuple[Any, ...]:
    def f(seed: Any, state: Any) -> Any:
        key, algorithms = jax.random.fold_in(jax.random.key(seed), 5), lax.RandomAlgorithm
        forms = product(
            [algorithms.RNG_THREE_FRY, algorithms.RNG_DEFAULT],
            [((3, 5), jnp.uint32), ((3, 2), jnp.uint8), ((5,), jnp.uint64)],
        )
        return jax.random.uniform(key, (5,), jnp.float32), [
            lax.rng_bit_generator(state, *form, algorithm=kind) for kind, form in forms
        ]

    return f, jnp.int32(1), np.array([1, 2, 2**32 - 2, 2**32 - 1], np.uint32)


@program(tolerance=1e-4)
def linear_algebra() -> tuple[Any, ...]:
    def f(a: Any, b: Any) -> Any:
        definite, names = a @ a.mT + jnp.eye(3), ("left_side", "lower", "transpose_a")
        solve = partial(lax.linalg.triangular_solve, definite, b)
        solutions = [
            solve(**dict(zip(names, flags)), unit_diagonal=sum(flags) == 1)
            for flags in product([False, True], repeat=3)
        ]
        return solutions, jnp.linalg.cholesky(definite), jnp.linalg.cholesky(-definite[0])

    return f, normal(2, 3, 3), normal(2, 3, 3)


@program()
def sharding_on_one_device() -> tuple[Any, ...]:
    mesh, split = Mesh(jax.devices()[:1], ("x",)), PartitionSpec("x")

    def f(x: Any) -> Any:
        x = lax.optimization_barrier(lax.with_sharding_constraint(x * 2, NamedSharding(mesh, split)))
        return jax.shard_map(
            lambda x: x + lax.psum(x, "x") + lax.axis_index("x"), mesh=mesh, in_specs=split, out_specs=split
        )(x)

    return f, normal(4, 3)


def complex_numbers(dtype: Any) -> tuple[Any, ...]:
    def f(x: Any, at: Any) -> Any:
        a, b = x[0].astype(dtype), x[1].astype(dtype)
        unary = lax.abs, lax.sign, lax.expm1, lax.log1p, lax.rsqrt, lax.tan, lax.tanh, lax.conj
        square = a @ a.conj().T + 4 * jnp.eye(4)
        results = (
            [op(a) for op in unary] + [op(a, b) for op in (lax.div, lax.pow, lax.atan2)],
            (a.sum(1), b.prod(), jnp.sort(a[0]), a[at], a.at[at].add(b[:3])),
            lax.fori_loop(0, 3, lambda _, z: z * z / 4 + (0.5 - 1j), b),
            lax.linalg.triangular_solve(lax.linalg.cholesky(square), b, left_side=True, lower=True),
        )
        # A recording cannot hold a complex128.
        return x * 1j, jax.tree.map(lambda z: z if dtype == jnp.complex64 else jnp.stack([z.real, z.imag]), results)

    return f, normal(2, 4, 5) + 1j * normal(2, 4, 5), np.array([3, 0, 3], np.int32)


PROGRAMS.append(Program("complex64", partial(complex_numbers, jnp.complex64), donated=(0,)))
PROGRAMS.append(Program("complex128", partial(complex_numbers, jnp.complex128), 1e-12, x64=True, is_small=False))


@program()
def fourier_transforms() -> tuple[Any, ...]:
    def f(x: Any, z: Any) -> Any:
        return jnp.fft.rfftn(x), jnp.fft.irfft2(jnp.fft.rfft2(x) * 1j, (3, 9)), jnp.fft.fft(z), jnp.fft.ifft(z[:32])

    return f, normal(2, 3, 10), normal(67) + 1j * normal(67)


@program()
def narrow_types() -> tuple[Any, ...]:
    def f(x: Any, weights: Any) -> Any:
        nibbles = (4 * x).astype(jnp.int4)
        products = jnp.dot(x.astype(weights.dtype), weights, preferred_element_type=jnp.float32)
        names = "e3m4", "e4m3", "e4m3fnuz", "e4m3b11fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"
        tables = [jnp.asarray(np.array([0.5, 1.75, 6], f"float8_{name}")) for name in names]
        looked_up = [table[jnp.argmax(x[:, 0])].astype(jnp.float32) for table in tables]
        mixed = (nibbles ^ nibbles[::-1]).astype(jnp.int8)
        return mixed, weights + weights[::-1], products, looked_up, lax.approx_max_k(x, 2)

    return f, normal(3, 5), normal(5, 4, dtype=jnp.float8_e4m3fn)


@program()
def loops_in_regions() -> tuple[Any, ...]:
    def gcd(a: Any, b: Any) -> Any:
        return lax.while_loop(lambda pair: pair[1] != 0, lambda pair: (pair[1], lax.rem(*pair)), (a, b))[0]

    def change(x: Any) -> Any:
        _, powers = lax.scan(lambda power, _: (power * x, power), jnp.ones_like(x), length=3)
        return lax.cond(x > 20, jnp.sum, jnp.max, powers)

    def in_regions(x: Any, at: Any) -> Any:
        return lax.reduce(x, 0, gcd, [1]), x[0].at[at].apply(change)

    def plainly(x: Any, at: Any) -> Any:
        return lax.associative_scan(jnp.gcd, x, axis=1)[:, -1], x[0].at[at].set(jax.vmap(change)(x[0, at]))

    # The CPU backend aborts on such regions.
    f = partial(lax.platform_dependent, cpu=plainly, default=in_regions)
    return f, 6 * integers(1, 9, 2, 70), np.array([3, 0, 9, 4], np.int32)


def collectives() -> tuple[Any, ...]:
    mesh, both = Mesh(np.reshape(jax.devices(), (2, 2)), ("x", "y")), PartitionSpec("x", "y")

    def each(a: Any, b: Any) -> Any:
        sums = (
            lax.psum(a, "x"),
            lax.pmax(a.astype(jnp.int16), ("x", "y")),
            lax.psum_scatter(a, "y", scatter_dimension=1, tiled=True),
        )
        moved = (
            lax.all_gather(a, ("y", "x"), axis=1, tiled=True),
            lax.all_to_all(a, "x", 1, 0, tiled=True),
            lax.ppermute(a, "y", [(0, 1)]),
        )
        return sums, moved, lax.fori_loop(0, 3, lambda _, b: lax.pmean(b * b, "y") + lax.axis_index("x"), b)

    def f(a: Any, b: Any) -> Any:
        return jax.shard_map(
            each, mesh=mesh, in_specs=(both, PartitionSpec(("y", "x"))), out_specs=both, check_vma=False
        )(a, b / 2)

    return (
        f,
        jax.device_put(9 * normal(4, 8), NamedSharding(mesh, both)),
        jax.device_put(normal(8, 3), NamedSharding(mesh, PartitionSpec())),
    )


def partitioned() -> tuple[Any, ...]:
    mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ("x", "y"))

    def on(*axes: Any) -> NamedSharding:
        return NamedSharding(mesh, PartitionSpec(*axes))

    def f(table: Any, at: Any, w: Any) -> Any:
        rows = lax.fori_loop(0, 2, lambda _, rows: jnp.tanh(rows @ w), table[at])
        uneven = lax.with_sharding_constraint(rows[1:], on(("y", "x")))
        results = table.at[at].add(rows), uneven.argmax(0), rows.reshape(2, 8)
        return lax.with_sharding_constraint(results, (on("y"), on(), on(None, ("x", "y"))))

    return f, *jax.device_put((normal(64, 4), integers(0, 64, 4), normal(4, 4)), (on("y"), on("x"), on("x", "y")))


PROGRAMS.append(Program("partitioned", partitioned))
PROGRAMS.append(Program("collectives", collectives))
PROGRAMS.append(Program("collectives_in_version_1_14", collectives, is_small=False, target="1.14.0"))
