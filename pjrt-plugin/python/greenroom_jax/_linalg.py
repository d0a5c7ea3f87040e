"""Factorisations of real matrices in plain operations, where other platforms call a library."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_dot = partial(jnp.dot, precision=lax.Precision.HIGHEST)

# Jacobi's method converges quadratically, and takes about ten.
_MOST_SWEEPS = 40


def _batched(function: Any, *arrays: Array) -> Any:
    for _ in arrays[0].shape[:-2]:
        function = jax.vmap(function)
    return function(*arrays)


def _scale_of(x: Array) -> Array:
    """What to divide by, so that squares neither overflow nor vanish."""
    largest = jnp.max(jnp.abs(x), initial=0)
    return jnp.where(largest > 0, largest, 1)


def _reflect(matrix: Array, vector: Array, tau: Array) -> Array:
    return matrix - jnp.outer(tau * vector, _dot(vector, matrix))


def geqrf(a: Array) -> tuple[Array, Array]:
    """R with Householder's reflectors below it, and their factors, as LAPACK packs them."""
    rows, columns = (np.arange(size) for size in a.shape[-2:])

    def eliminate(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        a, taus = state
        head, tail = a[k, k], jnp.where(rows > k, a[:, k], 0)
        scale = _scale_of(jnp.where(rows == k, head, tail))
        length = scale * jnp.sqrt((head / scale) ** 2 + jnp.sum((tail / scale) ** 2))
        is_done = jnp.all(tail == 0)
        diagonal = jnp.where(is_done, head, -jnp.copysign(length, head))
        tau = jnp.where(is_done, 0, (diagonal - head) / diagonal)
        vector = jnp.where(rows == k, 1, jnp.where(is_done | (rows < k), 0, tail / (head - diagonal)))
        column = jnp.where(rows < k, a[:, k], jnp.where(rows == k, diagonal, vector))
        a = jnp.where(columns > k, _reflect(a, vector, tau), a)
        return a.at[:, k].set(column), taus.at[k].set(tau)

    count = min(a.shape[-2:])
    if count == 0:
        return a, jnp.zeros((*a.shape[:-2], 0), a.dtype)
    packed, taus = _batched(lambda a: lax.fori_loop(0, count, eliminate, (a, jnp.zeros_like(a[0, :count]))), a)
    return packed, taus


def householder_product(a: Array, taus: Array) -> Array:
    """The first columns of the Q that `geqrf` has packed."""
    rows, count = np.arange(a.shape[-2]), taus.shape[-1]

    def unpack(a: Array, taus: Array) -> Any:
        def apply(step: Array, q: Array) -> Array:
            k = count - 1 - step
            return _reflect(q, jnp.where(rows > k, a[:, k], rows == k), taus[k])

        identity = jnp.zeros_like(a) + jnp.eye(a.shape[0], a.shape[1], dtype=a.dtype)
        return lax.fori_loop(0, count, apply, identity) if count else identity

    return jnp.asarray(_batched(unpack, a, taus))


def _partners(size: int) -> Any:
    """A round-robin: in each round every index meets another, or itself if it sits out."""
    rounds = size - 1 + size % 2
    partners = (np.arange(rounds)[:, None] - np.arange(rounds)) % rounds
    if size % 2:
        return partners
    sits_out = partners == np.arange(rounds)
    return np.column_stack([np.where(sits_out, rounds, partners), sits_out.argmax(axis=1)])


def _jacobi(a: Array) -> tuple[Array, Array]:
    indices, scale = np.arange(len(a)), _scale_of(a)

    def rotate(state: tuple[Array, Array], partner: Array) -> tuple[tuple[Array, Array], None]:
        a, vectors = state
        low, high = jnp.minimum(indices, partner), jnp.maximum(indices, partner)
        between = jnp.where(low == high, 0, a[low, high])
        cotangent = (a[high, high] - a[low, low]) / (2 * between)
        tangent = jnp.copysign(1 / (jnp.abs(cotangent) + jnp.hypot(1, cotangent)), cotangent)
        tangent = jnp.where((between == 0) | jnp.isinf(cotangent), 0, tangent)
        cosine = 1 / jnp.sqrt(1 + tangent**2)
        sine = jnp.where(indices == low, -tangent, tangent) * cosine
        a, vectors = (x * cosine + x[:, partner] * sine for x in (a, vectors))
        a = a * cosine[:, None] + a[partner] * sine[:, None]
        is_cleared = (indices == partner[:, None]) & (low != high)
        return (jnp.where(is_cleared, 0, a), vectors), None

    def is_unfinished(state: tuple[Array, tuple[Array, Array]]) -> Any:
        sweeps, (a, _) = state
        outside = jnp.where(indices == indices[:, None], 0, jnp.abs(a))
        return (sweeps < _MOST_SWEEPS) & (outside.max() > jnp.finfo(a.dtype).eps / len(a))

    def sweep(state: tuple[Array, tuple[Array, Array]]) -> Any:
        return state[0] + 1, lax.scan(rotate, state[1], _partners(len(a)))[0]

    start = (jnp.int32(0), (a / scale, jnp.zeros_like(a) + jnp.eye(len(a), dtype=a.dtype)))
    _, (diagonal, vectors) = lax.while_loop(is_unfinished, sweep, start)
    values = jnp.diagonal(diagonal) * scale
    order, is_finite = jnp.argsort(values), jnp.isfinite(a).all()
    return jnp.where(is_finite, vectors[:, order], np.nan), jnp.where(is_finite, values[order], np.nan)


def eigh(a: Array, *, lower: bool, subset_by_index: tuple[int, int] | None, **_: Any) -> tuple[Array, Array]:
    """The eigenvectors and the ascending eigenvalues of a symmetric matrix, from one of its triangles."""
    if a.size == 0:
        vectors, values = a, jnp.zeros(a.shape[:-1], a.dtype)
    else:
        is_given = np.tri(a.shape[-1], dtype=bool)
        vectors, values = _batched(_jacobi, jnp.where(is_given if lower else is_given.T, a, a.mT))
    chosen = slice(*subset_by_index or (None,))
    return vectors[..., chosen], values[..., chosen]
