"""Operations that are rewritten before they are compiled, and regions that are more than arithmetic."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.errors import JaxRuntimeError
from support import compare, normal


def test_approximate_top_k_is_exact():
    x = normal(3, 300)
    compare(lambda: (lax.approx_max_k(x, 5), lax.approx_min_k(x, 2, reduction_dimension=0)), 0)
    values, places = map(np.asarray, lax.approx_max_k(x, 5, aggregate_to_topk=False))
    np.testing.assert_array_equal(values[:, :5], -np.sort(-x)[:, :5])
    np.testing.assert_array_equal(values, np.take_along_axis(x, places, 1))


def test_ragged_products_and_their_gradients():
    def loss(a, b):
        return jnp.sum(lax.ragged_dot(a, b, np.array([4, 0, 5], np.int32)) ** 2)

    compare(lambda: jax.jit(jax.value_and_grad(loss, (0, 1)))(normal(11, 6), normal(3, 6, 5)))


def gcd(a, b):
    return lax.while_loop(lambda pair: pair[1] != 0, lambda pair: (pair[1], lax.rem(*pair)), (a, b))[0]


def test_a_loop_inside_a_reduction():
    x = np.random.default_rng(0).integers(1, 50, (3, 100), np.int32) * np.array([[6], [35], [1]], np.int32)
    np.testing.assert_array_equal(lax.reduce(x, 0, gcd, [1]), [6, 35, 1])
    running = lax.reduce_window(x, 0, gcd, (1, 100), (1, 1), [(0, 0), (99, 0)])
    np.testing.assert_array_equal(running, np.gcd.accumulate(x, 1))


def test_reductions_branches_and_scans_inside_a_scatter():
    def change(x):
        _, powers = lax.scan(lambda power, _: (power * x, power), jnp.ones_like(x), length=4)
        total = jnp.sum(powers * lax.iota(x.dtype, 4)) + lax.fori_loop(0, 3, lambda i, y: y * x + i, x)
        return lax.switch((2 * x).astype(int), [jnp.sin, jnp.negative, lambda y: y + powers.max()], total)

    x, at = normal(12), np.array([0, 3, 4, 7, 8, 11])
    expected = x.copy()
    with jax.default_device(jax.devices("cpu")[0]):
        expected[at] = jax.vmap(change)(x[at])
    np.testing.assert_allclose(jnp.asarray(x).at[at].apply(change), expected, 2e-5)


def test_a_region_that_needs_too_much_memory_is_refused():
    def add(a, b):
        return lax.fori_loop(0, 2, lambda _, x: x + b, jnp.full(5000, a))[0]

    with pytest.raises(JaxRuntimeError, match="test_operations.py.*at most 4096 elements"):
        lax.reduce(normal(4), 0.0, add, [0])
