"""The kernels of factorisations, solves and Fourier transforms, at sizes that take each of their paths."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax import lax
from support import assert_close, normal

on_a_gpu = pytest.mark.skipif("cuda" not in jax.devices()[0].client.platform_version.lower(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def with_doubles():
    with jax.enable_x64():
        yield


def matrices(dtype, *shape):
    parts = normal(2, *shape).astype(np.float64) / np.sqrt(max(shape[-2:]))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def adjoint(a):
    return a.mT.conj()


def identity(a):
    return np.zeros_like(a) + np.eye(*a.shape[-2:], dtype=a.dtype)


def definite(dtype, *shape):
    a = matrices(dtype, *shape)
    return a @ adjoint(a) + identity(a)


def close(actual, expected):
    assert_close(actual, expected, 100 * np.finfo(jax.tree.leaves(expected)[0].dtype).eps)


def through(names, function, *arguments):
    """The results of a function whose program must have these kernels and library calls."""
    compiled = jax.jit(function).lower(*arguments).compile()
    program = compiled.runtime_executable().serialize()
    assert [name for name in names.split() if not re.search(name.encode(), program)] == []
    return jax.tree.map(np.asarray, compiled(*arguments))


@pytest.mark.parametrize(
    ("dtype", "shape", "kernel"),
    [
        (np.float32, (70, 3, 3), "cholesky_small"),
        (np.float64, (5, 31, 31), "cholesky_small"),
        (np.float32, (3, 150, 150), "cholesky_panel"),
        (np.complex128, (3, 70, 70), "cholesky_panel"),
    ],
)
def test_a_cholesky_factor_is_of_the_lower_triangle_or_is_nan(dtype, shape, kernel):
    a = definite(dtype, *shape)
    expected, is_lower = np.linalg.cholesky(a), np.tri(shape[-1], dtype=bool)
    a[1, 1, 1], expected[1] = 0, np.where(is_lower, np.nan, 0)
    close(
        through(kernel, lambda a: lax.linalg.cholesky(a, symmetrize_input=False), np.where(is_lower, a, np.nan)),
        expected,
    )


@pytest.mark.parametrize(
    ("dtype", "shape", "kernel"),
    [
        (np.float32, (37, 7, 9), "triangular_solve_small"),
        (np.float32, (2, 131, 70), "triangular_solve_step"),
        (np.complex64, (1, 70, 1), "triangular_solve_step"),
    ],
)
def test_a_solve_reads_one_triangle(dtype, shape, kernel):
    a, b = definite(dtype, *shape[:2], shape[1]), matrices(dtype, *shape)
    for lower, unit in [(True, False), (False, True)]:
        is_read = np.tri(shape[1], k=-unit, dtype=bool)
        is_read = is_read if lower else is_read.T
        expected = np.linalg.solve(np.where(is_read, a, identity(a) * unit), b)

        def solve(a, b, lower=lower, unit=unit):
            options = {"left_side": True, "lower": True, "transpose_a": not lower, "unit_diagonal": unit}
            return lax.linalg.triangular_solve(a, b, **options)

        stored = np.where(is_read, a, np.nan)
        close(through(kernel, solve, stored if lower else stored.mT, b), expected)


@pytest.mark.parametrize(
    ("dtype", "shape", "kernel"),
    [
        (np.float32, (9, 5, 7), "lu_panel"),
        (np.float32, (3, 30, 70), "lu_panel lu_swap"),
        (np.float32, (2, 101, 101), "lu_strips lu_update"),
        (np.complex64, (2, 40, 70), "lu_strips lu_update"),
        (np.float64, (2, 420, 34), "lu_strips lu_update"),
        (np.float32, (1, 2060, 53), "lu_strips"),
        (np.complex128, (2, 2060, 39), "lu_column lu_strips"),
        (np.float32, (1, 33000, 3), "lu_column"),
    ],
)
def test_lu_pivots_as_lapack_does(dtype, shape, kernel):
    a = matrices(dtype, *shape)
    a[0, :, 2] = 0
    packed, pivots, permutation = through(f"{kernel} lu_permutation", lax.linalg.lu, a)
    with pytest.warns(scipy.linalg.LinAlgWarning):
        np.testing.assert_array_equal(pivots, [scipy.linalg.lu_factor(matrix)[1] for matrix in a])
    size = min(shape[1:])
    lower = np.tril(packed, -1)[..., :size]
    close((lower + identity(lower)) @ np.triu(packed)[:, :size], np.take_along_axis(a, permutation[..., None], 1))


def test_of_equal_pivots_the_first_wins_after_rows_have_traded_places():
    # Small powers of two, so that every step is exact.
    a = np.roll(np.kron(np.eye(10), scipy.linalg.hadamard(8)), 3, axis=0).astype(np.float32)
    packed, pivots, _ = through("lu_strips", lax.linalg.lu, a)
    assert_close((packed, pivots), scipy.linalg.lu_factor(a), 0)


@pytest.mark.parametrize(("dtype", "element"), [(np.float32, np.nan), (np.complex64, complex(0, np.inf))])
def test_lu_keeps_an_element_that_is_not_finite(dtype, element):
    a = definite(dtype, 100, 100)
    expected, _ = scipy.linalg.lu_factor(a)
    a[60, 99] = element
    packed, _, permutation = through("lu_strips", lax.linalg.lu, a)
    np.testing.assert_array_equal(permutation, np.arange(100))
    is_spoilt = np.outer(np.arange(100) >= 60, np.arange(100) == 99)
    np.testing.assert_array_equal(~np.isfinite(packed), is_spoilt)
    close(packed[~is_spoilt], expected[~is_spoilt])


def test_a_matrix_with_an_infinite_determinant():
    a = np.eye(100, dtype=np.float32)
    a[50, 50] = np.inf
    assert through("lu_strips", jnp.linalg.slogdet, a) == (1, np.inf)


@pytest.mark.parametrize("size", [200, pytest.param(4096, marks=on_a_gpu)])
def test_lu_ends_when_small_elements_grow_until_they_overflow(size):
    # The columns from 150 on double at each step.
    a = np.eye(size, dtype=np.float32) - np.tri(size, k=-1, dtype=np.float32)
    a[:, 150:] = 1
    packed, pivots, _ = through("lu_strips", lax.linalg.lu, a)
    np.testing.assert_array_equal(pivots, np.arange(size))
    np.testing.assert_array_equal(packed[:, :150], a[:, :150])
    assert packed[20, 150] == 2**20 and np.isnan(packed[151:, 150:]).all()


@on_a_gpu
@pytest.mark.parametrize(
    ("dtype", "shape"), [(np.float32, (1, 8300, 200)), *((it, (2, 2100, 520)) for it in ["f4", "f8", "c8", "c16"])]
)
def test_lu_of_large_matrices(dtype, shape):
    a = matrices(dtype, *shape)
    packed, _, permutation = through("lu_strips", lax.linalg.lu, a)
    product = (np.tril(packed, -1) + identity(a)) @ np.triu(packed)[:, : shape[-1]]
    assert_close(product, np.take_along_axis(a, permutation[..., None], 1), 2000 * np.finfo(dtype).eps)


def test_a_large_solve():
    a, b = matrices(np.float32, 256, 256) + 3 * np.eye(256, dtype=np.float32), normal(256)
    close(through("lu_strips", jnp.linalg.solve, a, b), np.linalg.solve(a, b))


def test_a_pivot_out_of_range_swaps_nothing():
    pivots = np.array([[2, 2, 3], [-1, 4, 0]], np.int32)
    found = through("lu_permutation", lambda x: lax.linalg.lu_pivots_to_permutation(x, 4), pivots)
    np.testing.assert_array_equal(found, [[2, 0, 3, 1], [2, 1, 0, 3]])


@pytest.mark.parametrize(
    ("dtype", "shape", "kernel"),
    [
        (np.float32, (5, 9, 4), "qr_panel"),
        (np.float32, (2, 70, 45), "qr_update"),
        (np.complex64, (2, 11, 37), "qr_update"),
        (np.float64, (1, 16400, 5), "qr_update geqrf orgqr"),
    ],
)
def test_qr_has_the_signs_of_lapack(dtype, shape, kernel):
    a = matrices(dtype, *shape)
    close(tuple(through(f"{kernel} householder_product", jnp.linalg.qr, a)), tuple(np.linalg.qr(a)))


def assert_orthonormal(q):
    close(adjoint(q) @ q, identity(adjoint(q) @ q))


@pytest.mark.parametrize(
    ("dtype", "shape", "kernel"),
    [
        (np.float32, (7, 7, 7), "eigh_small"),
        (np.complex64, (2, 24, 24), "eigh_small"),
        (np.complex128, (2, 55, 55), "eigh_round"),
    ],
)
def test_eigenvectors_are_orthonormal_where_values_repeat(dtype, shape, kernel):
    a = definite(dtype, *shape)
    a[0] = np.eye(shape[-1]) - 1 / shape[-1]
    values, vectors = through(kernel, jnp.linalg.eigh, a)
    close((values, a @ vectors), (np.linalg.eigvalsh(a), vectors * values[:, None]))
    assert_orthonormal(vectors)


@pytest.mark.parametrize(
    ("dtype", "shape", "kernel"),
    [
        (np.float32, (21, 3, 3), "svd_small"),
        (np.complex64, (2, 30, 19), "svd_small"),
        (np.complex128, (1, 88, 46), "svd_round"),
    ],
)
def test_singular_vectors_are_orthonormal_where_the_rank_is_not_full(dtype, shape, kernel):
    a = matrices(dtype, *shape)
    a[0, :, 0] = a[0, :, 1]
    u, values, vh = through(kernel, jnp.linalg.svd, a)
    close((values, u[..., : shape[-1]] * values[:, None] @ vh), (np.linalg.svdvals(a), a))
    assert_orthonormal(u)
    assert_orthonormal(vh)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_a_singular_value_whose_square_underflows_is_kept(dtype):
    values = np.float32([1e15, 1, 1e-10])
    np.testing.assert_allclose(
        through("svd_small", jnp.linalg.svdvals, np.diag(values).astype(dtype)[::-1]), values, 1e-6
    )


def test_what_is_not_finite_spoils_only_its_own_matrix():
    a = definite(np.float32, 3, 4, 4)
    a[0, 1, 1], a[1, 2, 2] = np.nan, np.inf
    for found in jax.tree.leaves(jax.jit(lambda a: (jnp.linalg.eigh(a), jnp.linalg.svd(a)))(a)):
        assert np.isnan(np.asarray(found)[:2]).all() and np.isfinite(np.asarray(found)[2]).all()


def test_empty_matrices_and_batches():
    def factorise(a):
        return (
            lax.linalg.lu(a),
            jnp.linalg.qr(a, "raw"),
            jnp.linalg.svd(a),
            jnp.linalg.cholesky(a @ a.mT + jnp.eye(a.shape[1])),
        )

    for shape in itertools.permutations([0, 2, 3]):
        a = np.zeros(shape)
        found = jax.jit(factorise)(a)
        assert_close(found[0][2], np.broadcast_to(np.arange(shape[1], dtype=np.int32), shape[:2]))
        assert_close((found[2].U, found[3]), (identity(a @ a.mT),) * 2)


@pytest.mark.parametrize(
    ("dtype", "shape"), [(np.complex64, (11, 2 * 3 * 5 * 16)), (np.complex64, (1, 512 * 13)), (np.complex128, (24, 67))]
)
def test_transforms_pass_through_shared_memory(dtype, shape):
    z = matrices(dtype, *shape)
    found = through("fourier_", lambda z: (jnp.fft.fft2(z, norm="ortho"), jnp.fft.ifft(z, norm="ortho")), z)
    close(found, (np.fft.fft2(z, norm="ortho"), np.fft.ifft(z, norm="ortho")))


@pytest.fixture(params=["off", pytest.param("on", marks=on_a_gpu)])
def libraries(request, monkeypatch):
    monkeypatch.setenv("GREENROOM_LIBRARIES", request.param)
    jax.clear_caches()


def test_a_large_transform_drops_what_no_real_signal_has(libraries):
    z = matrices(np.complex64, 2048, 4, 5)
    close(through("irfft", jnp.fft.irfft2, z), np.fft.irfft2(z))


def test_a_wrong_choice_of_libraries_is_named(monkeypatch):
    monkeypatch.setenv("GREENROOM_LIBRARIES", "maybe")
    with pytest.raises(jax.errors.JaxRuntimeError, match="GREENROOM_LIBRARIES.*neither `on` nor `off`"):
        jax.jit(lambda x: x + 1)(1.0).block_until_ready()


@on_a_gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_each_factorisation_of_the_library(dtype, libraries):
    def close(actual, expected):
        assert_close(actual, expected, 2000 * np.finfo(dtype).eps)

    a, hermitian = matrices(dtype, 2, 600, 520), definite(dtype, 2, 200, 200)
    close(tuple(through("geqrf orgqr", jnp.linalg.qr, a)), tuple(np.linalg.qr(a)))
    values, vectors = through("syevd", jnp.linalg.eigh, hermitian)
    close((values, vectors * values[:, None] @ adjoint(vectors)), (np.linalg.eigvalsh(hermitian), hermitian))
    for name, a in [("gesvdj", matrices(dtype, 2, 250, 200)), ("gesvd", matrices(dtype, 1, 1030, 520))]:
        u, values, vh = through(name, jnp.linalg.svd, a)
        close((u[..., : a.shape[-1]] * values[:, None] @ vh, adjoint(u) @ u), (a, identity(u)))
        close(through(name, jnp.linalg.svdvals, a), values)


@on_a_gpu
def test_the_library_too_gives_nan_for_a_matrix_that_is_not_definite(libraries):
    a = definite(np.float32, 3100, 3100)
    close(through("potrf", jnp.linalg.cholesky, a), np.linalg.cholesky(a))
    a[3000, 3000] = -1
    np.testing.assert_array_equal(np.isnan(jnp.linalg.cholesky(a)), np.tri(3100, dtype=bool))


@on_a_gpu
@pytest.mark.parametrize(("dtype", "shape"), [(np.complex64, (3, 9, 67, 130)), (np.complex128, (41, 40, 41))])
def test_each_transform_of_the_library(dtype, shape, libraries):
    z, axes = matrices(dtype, *shape), (-3, -2, -1)
    for name, x in [("fft", z), ("ifft", z), ("rfft", z.real), ("irfft", z)]:
        ours, theirs = (getattr(module.fft, f"{name}n") for module in (jnp, np))
        close(
            through(name, lambda x, ours=ours: ours(x, axes=axes, norm="ortho"), x), theirs(x, axes=axes, norm="ortho")
        )


@on_a_gpu
def test_a_large_solve_with_many_columns_is_split():
    a, b = np.tril(definite(np.float64, 2100, 2100)), matrices(np.float64, 2100, 512)
    solve = lambda a, b: lax.linalg.triangular_solve(a, b, left_side=True, lower=True)
    close(a @ through("triangular_solve_step", solve, a, b), b)
