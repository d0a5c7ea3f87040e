"""Factorisations and solves, of real and of complex matrices."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_close, compare, normal, on_four_devices


def matrices(dtype, *shape):
    return normal(*shape) if dtype == np.float32 else normal(*shape, 2).view(np.complex64)[..., 0]


def adjoint(a):
    return a.mT.conj()


def test_solves_with_complex_matrices():
    def f(a, b):
        triangular = [
            lax.linalg.triangular_solve(a, b, left_side=left, lower=left, transpose_a=transpose, conjugate_a=conjugate)
            for left, transpose, conjugate in itertools.product([False, True], repeat=3)
        ]
        factors = jnp.linalg.cholesky(a @ adjoint(a)), jnp.linalg.cholesky(-a @ adjoint(a))
        return triangular, factors, jnp.linalg.solve(a, b), jnp.linalg.slogdet(a)

    b = matrices(np.complex64, 2, 5, 5)
    compare(lambda: jax.jit(f)(b[::-1] + 5 * np.eye(5, dtype=np.float32), b))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_reflections_are_packed_as_in_lapack(dtype):
    def f(a):
        square = a[:, :4]
        reduced = lax.linalg.hessenberg(square), lax.linalg.tridiagonal(square, lower=False)
        return jnp.linalg.qr(a), lax.linalg.qr(a, pivoting=True, full_matrices=False), reduced

    compare(lambda: jax.jit(f)(matrices(dtype, 2, 6, 4)))


def test_hermitian_eigenvectors_and_singular_vectors():
    a = matrices(np.complex64, 5, 5)
    values, vectors = map(np.asarray, jnp.linalg.eigh(a + adjoint(a)))
    assert_close(values, np.linalg.eigvalsh(a + adjoint(a)))
    assert_close(vectors * values @ adjoint(vectors), a + adjoint(a))
    u, s, vh = map(np.asarray, jnp.linalg.svd(a[:3], full_matrices=False))
    assert_close((s, u * s @ vh), (np.linalg.svdvals(a[:3]), a[:3]))


def hard_and_easy_matrices(dtype):
    """A cycle stalls the usual shifts, and a Jordan block has one eigenvector."""
    special = [np.roll(np.eye(5), 1, 0), np.eye(5, k=1) + np.eye(5), np.zeros((5, 5))]
    return np.concatenate([matrices(dtype, 3, 5, 5), np.array(special, dtype)])


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_the_schur_form(dtype):
    a = hard_and_easy_matrices(dtype)
    t, z = map(np.asarray, lax.linalg.schur(a))
    assert_close((z @ t @ adjoint(z), z @ adjoint(z)), (a, np.zeros_like(a) + np.eye(5, dtype=dtype)))
    assert not np.tril(t, -2 if dtype == np.float32 else -1).any()
    for matrix, row, column in zip(*np.tril(t, -1).nonzero()):
        block = t[matrix, column : row + 1, column : row + 1]
        assert block[0, 0] == block[1, 1] and block[0, 1] * block[1, 0] < 0


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_eigenvectors_on_both_sides(dtype):
    a = hard_and_easy_matrices(dtype)
    found = lax.linalg.eig(np.concatenate([a, np.full_like(a[:1], np.nan)]))
    assert all(np.isnan(np.asarray(x)[-1]).all() for x in found)
    values, left, right = (np.asarray(x)[:-1] for x in found)
    assert_close((a @ right, adjoint(a) @ left), (right * values[:, None], left * values.conj()[:, None]))
    np.testing.assert_allclose(np.linalg.norm([left, right], axis=-2), 1, 1e-5)
    assert abs(values[:, None] - np.linalg.eigvals(a)[..., None]).min(-1).max() < 2e-5
    if dtype == np.float32:
        np.testing.assert_array_equal(np.sort(values), np.sort(values.conj()))


@pytest.mark.parametrize("shape", [(7, 3), (3, 5), (3, 0)])
def test_singular_vectors_are_orthogonal_at_any_rank(shape):
    a = normal(3, *shape) * np.array([1e20, 1, 0], np.float32)[:, None, None]
    a[1] = a[1, 0]
    u, s, vh = map(np.asarray, jnp.linalg.svd(a))
    rank, scales = min(shape), np.array([[1e20], [1], [1]], np.float32)
    assert_close(s / scales, np.linalg.svdvals(a / scales[..., None]))
    assert_close((u[..., :rank] * (s / scales)[:, None]) @ vh[:, :rank], a / scales[..., None])
    for q in (u, vh):
        assert_close(q @ q.mT, np.zeros_like(q) + np.eye(q.shape[-1], dtype=q.dtype))


def test_a_tridiagonal_solve_pivots():
    below, diagonal, above = normal(3, 2, 7)
    diagonal[:, ::3] = 0
    compare(lambda: lax.linalg.tridiagonal_solve(below, diagonal, above, normal(2, 7, 3)), 1e-4)


@on_four_devices
def test_a_batch_with_an_explicit_sharding_stays_split():
    a = normal(4, 3, 3)
    with jax.set_mesh(jax.make_mesh((4,), ("x",), (jax.sharding.AxisType.Explicit,))):
        split = jax.device_put(a, jax.P("x"))
        compiled = jax.jit(lambda a: (jnp.linalg.qr(a, "raw")[1], jnp.linalg.svdvals(a))).lower(split).compile()
        assert_close(compiled(split), (np.linalg.qr(a, "raw")[1], np.linalg.svdvals(a)))
    assert "all-gather" not in compiled.as_text()
