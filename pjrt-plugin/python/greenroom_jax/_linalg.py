"""Factorisations in plain operations, where other platforms call a library."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

dot = partial(jnp.dot, precision=lax.Precision.HIGHEST)

# Jacobi's method converges quadratically, and takes about ten.
_MOST_SWEEPS = 40


def batched(function: Any, *arrays: Array) -> Any:
    for _ in arrays[0].shape[:-2]:
        function = jax.vmap(function)
    return function(*arrays)


def scale_of(x: Array) -> Array:
    """What to divide by, so that squares neither overflow nor vanish."""
    largest = jnp.max(jnp.abs(x), initial=0)
    return jnp.where(largest > 0, largest, 1)


def identity_like(a: Array) -> Array:
    """Inside `shard_map` it varies among devices as `a` does, which a loop's state must."""
    return jnp.zeros_like(a) + jnp.eye(a.shape[0], a.shape[1], dtype=a.dtype)


def reflect(matrix: Array, vector: Array, tau: Array) -> Array:
    """`(I - tau v vᴴ) matrix`."""
    return matrix - jnp.outer(tau * vector, dot(vector.conj(), matrix))


def reflect_columns(matrix: Array, vector: Array, tau: Array) -> Array:
    """`matrix (I - tau v vᴴ)`."""
    return matrix - jnp.outer(dot(matrix, vector), tau * vector.conj())


def reflector(x: Array, k: Array | int) -> tuple[Array, Array, Array]:
    """LAPACK's reflection, whose adjoint clears `x` after place `k` and leaves a real number there.

    It gives `x` with that number at `k` and the vector's tail after it, then the vector, and tau.
    """
    places = np.arange(len(x))
    head, tail = x[k], jnp.where(places > k, x, 0)
    sizes = jnp.where(places >= k, jnp.abs(x), 0)
    scale = scale_of(sizes)
    length = scale * jnp.sqrt(jnp.sum((sizes / scale) ** 2))
    is_done = jnp.all(tail == 0) & (head.imag == 0)
    diagonal = jnp.where(is_done, head, -jnp.copysign(length, head.real))
    tau = jnp.where(is_done, 0, (diagonal - head) / diagonal)
    vector = jnp.where(places == k, 1, jnp.where(is_done | (places < k), 0, tail / (head - diagonal)))
    return jnp.where(places < k, x, jnp.where(places == k, diagonal, vector)), vector, tau


def _steps(count: int, step: Callable[[Array, Any], Any], state: Any) -> Any:
    """A loop whose step is not even traced if it never runs, since it may index an empty array."""
    return lax.fori_loop(0, count, step, state) if count else state


def _eliminate(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
    a, taus = state
    column, vector, tau = reflector(a[:, k], k)
    a = jnp.where(np.arange(a.shape[1]) > k, reflect(a, vector, tau.conj()), a)
    return a.at[:, k].set(column), taus.at[k].set(tau)


def geqrf(a: Array) -> Any:
    """R with Householder's reflectors below it, and their factors, as LAPACK packs them."""
    return batched(lambda a: _steps(min(a.shape), _eliminate, (a, jnp.zeros_like(a.diagonal()))), a)


def geqp3(a: Array, is_leading: Array, **_: Any) -> Any:
    """`geqrf` with the longest column next, after those marked to lead. Columns count from one."""
    rows, columns = (np.arange(size) for size in a.shape[-2:])

    def factorise(a: Array, is_leading: Array) -> Any:
        def step(k: Array, state: tuple[Array, Array, Array]) -> Any:
            a, order, taus = state
            sizes = jnp.where((rows >= k)[:, None] & (columns >= k), jnp.abs(a), 0)
            lengths = jnp.where(is_leading[order] != 0, np.inf, jnp.sum((sizes / scale_of(sizes)) ** 2, axis=0))
            best = jnp.argmax(jnp.where(columns >= k, lengths, -1))
            swap = jnp.where(columns == k, best, jnp.where(columns == best, k, columns))
            a, taus = _eliminate(k, (a[:, swap], taus))
            return a, order[swap], taus

        order = jnp.zeros_like(is_leading) + columns.astype(is_leading.dtype)
        a, order, taus = _steps(min(a.shape), step, (a, order, jnp.zeros_like(a.diagonal())))
        return a, order + 1, taus

    return batched(factorise, a, is_leading)


def hessenberg(a: Array) -> Any:
    """The similar Hessenberg matrix with the reflectors below it, and their factors."""

    def step(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        a, taus = state
        column, vector, tau = reflector(a[:, k], k + 1)
        similar = reflect(reflect_columns(a, vector, tau), vector, tau.conj())
        return jnp.where(np.arange(len(a)) > k, similar, a).at[:, k].set(column), taus.at[k].set(tau)

    return batched(lambda a: _steps(max(len(a) - 1, 0), step, (a, jnp.zeros_like(a.diagonal(-1)))), a)


def _hermitian(a: Array, lower: bool) -> Array:
    """The matrix that one triangle stands for."""
    is_below = np.tri(a.shape[-1], k=-1, dtype=bool)
    a = jnp.where(is_below if lower else is_below.T, a, a.mT.conj())
    return jnp.where(np.eye(a.shape[-1], dtype=bool), a.real, a)


def tridiagonal(a: Array, *, lower: bool) -> Any:
    """`a` with the reflectors in its given triangle, the two real diagonals, and the reflectors' factors."""
    if not lower:
        packed, *vectors = tridiagonal(a[..., ::-1, ::-1], lower=True)
        return packed[..., ::-1, ::-1], *(vector[..., ::-1] for vector in vectors)
    packed, taus = hessenberg(_hermitian(a, lower))
    packed = jnp.where(np.tri(a.shape[-1], dtype=bool), _hermitian(packed, lower), a)
    return packed, packed.diagonal(0, -2, -1).real, packed.diagonal(-1, -2, -1).real, taus


def rotate(a: Array, vectors: Array, partner: Array, cosine: Array, sine: Array) -> tuple[Array, Array]:
    """`Gᴴ a G` and `vectors G`, where G mixes each column with its partner."""
    a, vectors = (x * cosine + x[:, partner] * sine for x in (a, vectors))
    return a * cosine[:, None] + a[partner] * sine.conj()[:, None], vectors


def householder_product(a: Array, taus: Array) -> Array:
    """The first columns of the Q that `geqrf` has packed."""
    rows, count = np.arange(a.shape[-2]), taus.shape[-1]

    def unpack(a: Array, taus: Array) -> Any:
        def apply(step: Array, q: Array) -> Array:
            k = count - 1 - step
            return reflect(q, jnp.where(rows > k, a[:, k], rows == k), taus[k])

        return _steps(count, apply, identity_like(a))

    return jnp.asarray(batched(unpack, a, taus))


def _partners(size: int) -> Any:
    """A round-robin: in each round every index meets another, or itself if it sits out."""
    rounds = size - 1 + size % 2
    partners = (np.arange(rounds)[:, None] - np.arange(rounds)) % rounds
    if size % 2:
        return partners
    sits_out = partners == np.arange(rounds)
    return np.column_stack([np.where(sits_out, rounds, partners), sits_out.argmax(axis=1)])


def _jacobi(a: Array) -> tuple[Array, Array]:
    indices, scale = np.arange(len(a)), scale_of(a)

    def turn(state: tuple[Array, Array], partner: Array) -> tuple[tuple[Array, Array], None]:
        a, vectors = state
        low, high = jnp.minimum(indices, partner), jnp.maximum(indices, partner)
        between = jnp.where(low == high, 0, a[low, high])
        cotangent = (a[high, high] - a[low, low]).real / (2 * jnp.abs(between))
        tangent = jnp.copysign(1 / (jnp.abs(cotangent) + jnp.hypot(1, cotangent)), cotangent)
        tangent = jnp.where((between == 0) | jnp.isinf(cotangent), 0, tangent)
        cosine = 1 / jnp.sqrt(1 + tangent**2)
        sine = jnp.sign(between) * (tangent * cosine)
        a, vectors = rotate(a, vectors, partner, cosine, jnp.where(indices == low, -sine.conj(), sine))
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
        vectors, values = batched(_jacobi, _hermitian(a, lower))
    chosen = slice(*subset_by_index or (None,))
    return vectors[..., chosen], values[..., chosen]
