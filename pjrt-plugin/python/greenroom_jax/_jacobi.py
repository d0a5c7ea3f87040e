"""Hermitian eigenvectors and singular vectors, by Jacobi's rotations of many pairs of columns at once."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from greenroom_jax._linalg import (
    batched,
    geqrf,
    hermitian,
    householder_product,
    identity_like,
    scale_of,
)

# The method converges quadratically, and takes about ten.
_MOST_SWEEPS = 40


def rotate(a: Array, vectors: Array, partner: Array, cosine: Array, sine: Array) -> tuple[Array, Array]:
    """`Gᴴ a G` and `vectors G`, where G mixes each column with its partner."""
    a, vectors = (x * cosine + x[:, partner] * sine for x in (a, vectors))
    return a * cosine[:, None] + a[partner] * sine.conj()[:, None], vectors


def _partners(size: int) -> Any:
    """A round-robin: in each round every index meets another, or itself if it sits out."""
    rounds = size - 1 + size % 2
    partners = (np.arange(rounds)[:, None] - np.arange(rounds)) % rounds
    if size % 2:
        return partners
    sits_out = partners == np.arange(rounds)
    return np.column_stack([np.where(sits_out, rounds, partners), sits_out.argmax(axis=1)])


def _rotation(gap: Array, between: Array, is_low: Array) -> tuple[Array, Array]:
    """The cosine and sine that clear `between` in a Hermitian block of two, whose diagonal rises by `gap`."""
    cotangent = gap / (2 * jnp.abs(between))
    tangent = jnp.copysign(1 / (jnp.abs(cotangent) + jnp.hypot(1, cotangent)), cotangent)
    tangent = jnp.where((between == 0) | jnp.isinf(cotangent), 0, tangent)
    cosine = 1 / jnp.sqrt(1 + tangent**2)
    sine = jnp.sign(between) * (tangent * cosine)
    return cosine, jnp.where(is_low, -sine.conj(), sine)


def _diagonalise(a: Array) -> tuple[Array, Array]:
    indices, scale = np.arange(len(a)), scale_of(a)

    def turn(state: tuple[Array, Array], partner: Array) -> tuple[tuple[Array, Array], None]:
        a, vectors = state
        low, high = jnp.minimum(indices, partner), jnp.maximum(indices, partner)
        between = jnp.where(low == high, 0, a[low, high])
        rotation = _rotation((a[high, high] - a[low, low]).real, between, indices == low)
        a, vectors = rotate(a, vectors, partner, *rotation)
        is_cleared = (indices == partner[:, None]) & (low != high)
        return (jnp.where(is_cleared, 0, a), vectors), None

    def is_unfinished(state: tuple[Array, tuple[Array, Array]]) -> Any:
        sweeps, (a, _) = state
        outside = jnp.where(indices == indices[:, None], 0, jnp.abs(a))
        return (sweeps < _MOST_SWEEPS) & (outside.max() > jnp.finfo(a.dtype).eps / len(a))

    def sweep(state: tuple[Array, tuple[Array, Array]]) -> Any:
        return state[0] + 1, lax.scan(turn, state[1], _partners(len(a)))[0]

    start = (jnp.int32(0), (a / scale, identity_like(a)))
    _, (diagonal, vectors) = lax.while_loop(is_unfinished, sweep, start)
    values = jnp.diagonal(diagonal).real * scale
    order, is_finite = jnp.argsort(values), jnp.isfinite(a).all()
    return jnp.where(is_finite, vectors[:, order], np.nan), jnp.where(is_finite, values[order], np.nan)


def eigh(a: Array, *, lower: bool, subset_by_index: tuple[int, int] | None, **_: Any) -> tuple[Array, Array]:
    """The eigenvectors and the ascending eigenvalues of a Hermitian matrix, from one of its triangles."""
    if a.size == 0:
        vectors, values = a, jnp.zeros(a.shape[:-1], a.real.dtype)
    else:
        vectors, values = batched(_diagonalise, hermitian(a, lower))
    chosen = slice(*subset_by_index or (None,))
    return vectors[..., chosen], values[..., chosen]


def _lengths(a: Array) -> Array:
    """Of each column."""
    return jnp.sqrt(jnp.sum((a * a.conj()).real, axis=0))


def _orthogonalise(a: Array) -> tuple[Array, Array]:
    """`a V` and a unitary V that makes its columns orthogonal. No element of `a` is above one."""
    indices, eps = np.arange(a.shape[1]), jnp.finfo(a.dtype).eps

    def turn(state: tuple[Array, Array, Array], partner: Array) -> tuple[tuple[Array, Array, Array], None]:
        a, v, worst = state
        low, high, lengths = jnp.minimum(indices, partner), jnp.maximum(indices, partner), _lengths(a)
        between = jnp.sum(a[:, low].conj() * a[:, high], axis=0)
        # A column that is all rounding error need not be orthogonal to anything.
        slant = jnp.where(low == high, 0, jnp.abs(between) / jnp.maximum(lengths[low] * lengths[high], eps**4))
        gap = (lengths[high] - lengths[low]) * (lengths[high] + lengths[low])
        cosine, sine = _rotation(gap, jnp.where(slant > eps, between, 0), indices == low)
        a, v = (x * cosine + x[:, partner] * sine for x in (a, v))
        return (a, v, jnp.maximum(worst, slant.max())), None

    def is_unfinished(state: Any) -> Any:
        sweeps, (_, _, worst) = state
        return (sweeps < _MOST_SWEEPS) & (worst > 4 * eps * len(a) ** 0.5)

    def sweep(state: Any) -> Any:
        sweeps, (a, v, worst) = state
        return sweeps + 1, lax.scan(turn, (a, v, 0 * worst), _partners(a.shape[1]))[0]

    start = a, identity_like(a[: a.shape[1]]), jnp.ones_like(a[0, 0].real)
    _, (a, v, _) = lax.while_loop(is_unfinished, sweep, (jnp.int32(0), start))
    # Each rotation's rounding has stretched a column of both alike.
    return a / _lengths(v), v / _lengths(v)


def _widened(a: Array, columns: int) -> Array:
    return jnp.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, columns - a.shape[-1])])


def svd(a: Array, *, full_matrices: bool, compute_uv: bool, subset_by_index: tuple[int, int] | None, **_: Any) -> Any:
    """The descending singular values, and then U and Vᴴ if they are asked for."""
    rows, columns = a.shape[-2:]
    of_another = partial(svd, full_matrices=full_matrices, compute_uv=compute_uv, subset_by_index=subset_by_index)
    if rows < columns:
        values, *vectors = of_another(a.mT)
        return [values, *(x.mT for x in reversed(vectors))]
    chosen, width = slice(*subset_by_index or (None,)), rows if full_matrices else columns

    if rows > 2 * columns > 0:
        # Rotating the short columns of R is much less work.
        packed, taus = geqrf(a)
        results = of_another(jnp.triu(packed[..., :columns, :]))
        if compute_uv:
            q = householder_product(_widened(packed, width), taus)
            rotated = jnp.matmul(q[..., :columns], results[1], precision=lax.Precision.HIGHEST)
            results[1] = jnp.concatenate([rotated, q[..., columns:]], axis=-1)
        return results

    def of_one(a: Array) -> list[Array]:
        scale = scale_of(a)
        scaled, v = _orthogonalise(a / scale) if columns else (a, a[:0])
        order = jnp.argsort(_lengths(scaled), descending=True)
        results = [_lengths(scaled)[order][chosen] * scale]
        if compute_uv:
            # Unlike dividing by the lengths, this gives orthogonal columns where the rank is not full.
            packed, taus = geqrf(scaled[:, order])
            u = householder_product(_widened(packed, width), taus)
            vh = jnp.where(packed.diagonal().real < 0, -v[:, order], v[:, order]).T.conj()
            results += [u if full_matrices else u[:, chosen], vh[chosen]]
        return [jnp.where(jnp.isfinite(a).all(), x, np.nan) for x in results]

    return batched(of_one, a)
