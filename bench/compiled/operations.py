"""Single operations at usual and at awkward shapes, in search of cliffs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from case import Case, Input, Results, integers, normal, positive_definite
from jax import Array, lax
from workloads import BF16, attention

M = 1 << 20
TF32, HALF = 2e-3, 1e-2


def half(*shape: int) -> Input:
    return normal(*shape, dtype=BF16)


def with_gradients(function: Callable[..., Array]) -> Callable[..., Any]:
    def both(*arguments: Array) -> Any:
        result, backward = jax.vjp(function, *arguments)
        return backward(result)

    return both


def convolution(stride: int = 1, layout: str = "NHWC HWIO NHWC", **options: Any) -> Callable[..., Array]:
    numbers: Any = tuple(layout.split())
    strides = (stride,) * (len(numbers[0]) - 2)
    return partial(
        lax.conv_general_dilated, window_strides=strides, padding="SAME", dimension_numbers=numbers, **options
    )


def pool(x: Array, start: float = -np.inf, combine: Any = lax.max) -> Array:
    result: Array = lax.reduce_window(x, start, combine, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    return result


def drawn(draw: Callable[[Array], Array]) -> Case:
    return Case(lambda seed: draw(jax.random.key(seed)), (integers(1000),))


def eigen(results: Results) -> Results:
    values, vectors = results
    return [values, vectors * values[..., None, :] @ np.swapaxes(vectors, -1, -2)]


def singular(results: Results) -> Results:
    u, values, vt = results
    return [values, u * values[..., None, :] @ vt]


def orthogonal(results: Results) -> Results:
    q, r = results
    return [np.abs(r), q @ r]


def recurrence(weights: Array, steps: Array) -> Any:
    return lax.scan(lambda state, x: (jnp.tanh(state @ weights + x), None), steps[0], steps)[0]


MOVES = {
    "transpose_odd": Case(jnp.transpose, (normal(4099, 5003),), 0),
    "transpose_bytes": Case(jnp.transpose, (integers(256, 8192, 8192, dtype=np.uint8),), 0),
    "transpose_narrow": Case(jnp.transpose, (normal(4 * M, 3),), 0),
    "transpose_channels": Case(lambda x: x.transpose(0, 3, 1, 2), (half(64, 56, 56, 128),), 0),
    "transpose_heads": Case(lambda x: x.transpose(0, 2, 1, 3), (half(16, 2048, 16, 64),), 0),
    "transpose_fused": Case(lambda x, y: jnp.tanh(x).T + y, (normal(4096, 4096),) * 2),
    "elementwise_odd": Case(lambda x, y: x * y + 1, (half(33 * M + 1),) * 2, HALF),
    "elementwise_bytes": Case(lambda x: x + 1, (integers(100, 128 * M, dtype=np.int8),)),
    "concatenate": Case(lambda *xs: jnp.concatenate(xs, 1), (normal(8192, 1001),) * 4, 0),
    "interleave": Case(lambda *xs: jnp.stack(xs, -1), (normal(8 * M),) * 3, 0),
    "pad": Case(lambda x: jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), (normal(64, 56, 56, 64),), 0),
    "roll": Case(lambda x, by: jnp.roll(x, by, 1), (normal(4096, 4096), integers(4096)), 0),
    "gather_rows": Case(lambda x, at: x[at], (half(50257, 768), integers(50257, 32768)), 0),
    "gather_elements": Case(lambda x, at: x[at], (normal(16 * M), integers(16 * M, 4 * M)), 0),
    "gather_columns": Case(lambda x, at: x[:, at], (normal(4096, 4096), integers(4096, 3001)), 0),
    "gather_along": Case(partial(jnp.take_along_axis, axis=1), (normal(8192, 1000), integers(1000, 8192, 50)), 0),
    "searchsorted": Case(jnp.searchsorted, (integers(1 << 30, M, ordered=True), integers(1 << 30, M))),
    "nonzero": Case(lambda x: jnp.nonzero(x > 1, size=M), (normal(4 * M),)),
}

SCATTERS = {
    "scatter_one_place": Case(lambda at, x: jnp.zeros(4).at[at].add(x * x), (integers(1, M), normal(M)), TF32),
    "histogram": Case(partial(jnp.bincount, length=256), (integers(256, 4 * M),)),
    "scatter_add_bytes": Case(
        lambda at, x: jnp.zeros(M, np.int8).at[at].add(x), (integers(M, M), integers(9, M, dtype=np.int8))
    ),
    "scatter_or_bools": Case(lambda at, x: jnp.zeros(4096, bool).at[at].max(x > 2.5), (integers(4096, M), normal(M))),
    "scatter_add_bf16": Case(
        lambda at, x: jnp.zeros((50257, 768), BF16).at[at].add(x), (integers(50257, 16384), half(16384, 768)), HALF
    ),
    "scatter_add_bf16_hot": Case(
        lambda at, x: jnp.zeros((64, 256), BF16).at[at].add(x), (integers(64, 4096), half(4096, 256)), 0.05
    ),
    "scatter_add_bf16_padded": Case(
        lambda at, x: jnp.zeros((50257, 768), BF16).at[at * (at % 2)].add(x),
        (integers(50257, 16384), half(16384, 768)),
        0.2,
    ),
    "scatter_add_elements": Case(
        lambda x, at, y: x.at[at].add(y), (normal(4 * M), integers(4 * M, 4 * M), normal(4 * M))
    ),
    "scatter_add_bytes_sparse": Case(
        lambda at, x: jnp.zeros(64 * M, np.int8).at[at].add(x), (integers(64 * M, M), integers(9, M, dtype=np.int8))
    ),
    "scatter_add_few_rows": Case(
        lambda x, at, y: x.at[at].add(y), (half(512, 4096), integers(512, 100), half(100, 4096)), HALF
    ),
    "scatter_set_few": Case(lambda x, at: x.at[at].set(at * 0.5), (normal(4096), integers(4096, 20)), 0),
    "scatter_max": Case(lambda at, x: jnp.zeros(1000).at[at].max(x), (integers(1000, 4 * M), normal(4 * M)), 0),
    "scatter_set_rows": Case(lambda x, at: x.at[at].set(1.0), (normal(65536, 256), integers(65536, 16384)), 0),
    "segment_sum": Case(
        partial(jax.ops.segment_sum, num_segments=1000, indices_are_sorted=True),
        (normal(M // 4, 64), integers(1000, M // 4, ordered=True)),
    ),
    "segment_max": Case(partial(jax.ops.segment_max, num_segments=100), (normal(M // 4, 33), integers(100, M // 4)), 0),
}

REDUCTIONS = {
    "sum_all": Case(lambda x: jnp.sum(x * x), (normal(64 * M + 3),)),
    "sum_short_rows": Case(lambda x: x.sum(1), (normal(2 * M, 19),)),
    "sum_few_columns": Case(lambda x: x.sum(0), (normal(8 * M, 3),), 1e-4),
    "sum_middle": Case(lambda x: x.sum(1), (half(64, 3001, 257),), HALF),
    "sum_channels_first": Case(lambda x: x.sum((0, 2, 3)), (normal(64, 128, 56, 56),)),
    "argmax": Case(partial(jnp.argmax, axis=1), (normal(512, 50257),)),
    "softmax_long": Case(jax.nn.softmax, (half(1024, 50257),), HALF),
    "softmax_few": Case(jax.nn.softmax, (normal(4, 2 * M),)),
    "layer_norm_gradient": Case(
        with_gradients(lambda x, g: jax.nn.standardize(x) * g), (normal(16384, 1024), normal(1024)), 1e-4
    ),
    "cumsum_rows": Case(partial(jnp.cumsum, axis=1), (normal(4096, 4096),)),
    "cumsum_columns": Case(partial(jnp.cumsum, axis=0), (normal(4096, 4096),)),
    "cummax_short": Case(partial(lax.cummax, axis=1), (normal(M // 4, 60),), 0),
    "cumsum_few_columns": Case(partial(jnp.cumsum, axis=0), (integers(9, 2 * M, 3),)),
    "cumlogsumexp": Case(partial(lax.cumlogsumexp, axis=1), (normal(64, 50257),)),
    "associative_scan": Case(partial(lax.associative_scan, jnp.add), (normal(4096, 1024),)),
    "max_pool": Case(pool, (half(64, 112, 112, 64),), 0),
    "max_pool_gradient": Case(with_gradients(pool), (normal(64, 112, 112, 64),)),
    "average_pool_gradient": Case(with_gradients(partial(pool, start=0.0, combine=lax.add)), (normal(64, 56, 56, 64),)),
    "moving_average": Case(lambda x: lax.reduce_window(x, 0.0, lax.add, (101,), (1,), "SAME"), (normal(4 * M),)),
}

SORTS = {
    "argsort": Case(jnp.argsort, (normal(4 * M),)),
    "sort_bf16": Case(jnp.sort, (half(4 * M + 5),), 0),
    "sort_small": Case(jnp.sort, (normal(5000),), 0),
    "sort_rows": Case(jnp.sort, (normal(4096, 1000),), 0),
    "sort_short_rows": Case(jnp.sort, (normal(M // 4, 9),), 0),
    "sort_middling_rows": Case(jnp.argsort, (normal(16384, 256),)),
    "sort_long_rows": Case(jnp.argsort, (normal(64, 50257),)),
    "sort_columns": Case(partial(jnp.sort, axis=0), (normal(2048, 2048),), 0),
    "sort_two_keys": Case(lambda *keys: jnp.lexsort(keys), (integers(1000, M),) * 2),
    "top_k_logits": Case(lambda x: lax.top_k(x, 50), (half(64, 50257),), 0),
    "top_k_experts": Case(lambda x: lax.top_k(x, 2), (normal(65536, 64),), 0),
    "top_k_many": Case(lambda x: lax.top_k(x, 10000), (normal(M),), 0),
    "top_k_neighbours": Case(lambda x: lax.top_k(x, 8), (normal(16384, 1024),), 0),
    "median": Case(partial(jnp.median, axis=1), (normal(1024, 4097),)),
    "unique": Case(partial(jnp.unique, size=1000), (integers(1000, M),)),
}

PRODUCTS = {
    "matmul_f32": Case(jnp.matmul, (normal(4096, 4096),) * 2, TF32),
    "matmul_odd": Case(jnp.matmul, (half(4097, 1001), half(1001, 3001)), HALF),
    "matmul_int8": Case(
        partial(jnp.matmul, preferred_element_type=np.int32), (integers(9, 2048, 2048, dtype=np.int8),) * 2
    ),
    "matmul_int32": Case(jnp.matmul, (integers(9, 1024, 1024),) * 2),
    "matmul_complex": Case(jnp.matmul, (normal(1024, 1024, dtype=np.complex64),) * 2, TF32),
    "matmul_deep": Case(lambda x: x.T @ x, (normal(M, 16),), TF32),
    "matrix_vector": Case(jnp.matmul, (half(8192, 8192), half(8192)), HALF),
    "batched_3x3": Case(jnp.matmul, (normal(M, 3, 3),) * 2, TF32),
    "batched_16x16": Case(jnp.matmul, (normal(16384, 16, 16),) * 2, TF32),
    "batched_vectors": Case(partial(jnp.einsum, "bij,bj->bi"), (normal(4096, 64, 64), normal(4096, 64)), TF32),
    # With rows of 64, XLA takes over a minute to compile this.
    "distances": Case(lambda x, y: jnp.abs(x[:, None] - y).sum(-1), (normal(2000, 100), normal(1000, 100))),
    "recurrence": Case(recurrence, (normal(256, 256, scale=0.03), normal(200, 32, 256)), TF32),
    "attention_gradient": Case(with_gradients(attention), (half(4, 2048, 12, 64),) * 3, 0.03),
    "attention_odd": Case(jax.nn.dot_product_attention, (half(8, 577, 16, 80),) * 3, HALF),
    "attention_grouped": Case(
        partial(jax.nn.dot_product_attention, is_causal=True),
        (half(2, 2048, 16, 128), *[half(2, 2048, 4, 128)] * 2),
        HALF,
    ),
    "attention_f32": Case(attention, (normal(4, 1024, 8, 64),) * 3, TF32),
    "attention_decode": Case(jax.nn.dot_product_attention, (half(8, 1, 16, 128), *[half(8, 4096, 16, 128)] * 2), HALF),
    "attention_short_in_cache": Case(
        lambda q, k, v, lengths: jax.nn.dot_product_attention(q, k, v, key_value_seq_lengths=lengths + 1),
        (half(8, 4, 16, 128), *[half(8, 4096, 16, 128)] * 2, integers(500, 8)),
        HALF,
    ),
}

CONVOLUTIONS = {
    "conv_3x3": Case(convolution(), (half(64, 56, 56, 64), half(3, 3, 64, 64)), HALF),
    "conv_gradient": Case(with_gradients(convolution()), (half(64, 28, 28, 128), half(3, 3, 128, 128)), HALF),
    "conv_strided_gradient": Case(with_gradients(convolution(2)), (half(64, 56, 56, 64), half(3, 3, 64, 128)), HALF),
    "conv_stem": Case(convolution(2), (half(64, 224, 224, 3), half(7, 7, 3, 64)), HALF),
    "conv_f32_channels_first": Case(
        convolution(1, "NCHW OIHW NCHW"), (normal(32, 64, 56, 56), normal(64, 64, 3, 3)), TF32
    ),
    "conv_odd": Case(convolution(), (normal(17, 45, 61, 37), normal(5, 3, 37, 51)), TF32),
    "conv_1d_dilated": Case(
        convolution(1, "NWC WIO NWC", rhs_dilation=(4,)), (half(16, 8192, 128), half(5, 128, 128)), HALF
    ),
    "conv_3d": Case(convolution(1, "NDHWC DHWIO NDHWC"), (half(4, 32, 32, 32, 32), half(3, 3, 3, 32, 32)), HALF),
    "conv_grouped": Case(convolution(feature_group_count=8), (half(32, 28, 28, 256), half(3, 3, 32, 256)), HALF),
    "conv_depthwise": Case(convolution(feature_group_count=192), (half(64, 28, 28, 192), half(7, 7, 1, 192)), HALF),
    "conv_depthwise_gradient": Case(
        with_gradients(convolution(feature_group_count=144)), (normal(32, 56, 56, 144), normal(3, 3, 1, 144)), TF32
    ),
    "conv_depthwise_channels_first": Case(
        with_gradients(convolution(1, "NCHW OIHW NCHW", feature_group_count=96)),
        (normal(32, 96, 56, 56), normal(96, 1, 5, 5)),
        TF32,
    ),
    "conv_narrow_groups": Case(
        with_gradients(convolution(feature_group_count=32)), (half(32, 56, 56, 128), half(3, 3, 4, 128)), HALF
    ),
    "conv_stem_gradient": Case(with_gradients(convolution(2)), (half(32, 224, 224, 3), half(7, 7, 3, 64)), HALF),
    "conv_highest": Case(convolution(precision="highest"), (normal(32, 28, 28, 128), normal(3, 3, 128, 128)), 1e-4),
    "conv_wide": Case(convolution(), (half(8, 64, 64, 640), half(3, 3, 640, 640)), HALF),
    "conv_filter": Case(partial(jnp.convolve, mode="same"), (normal(M), normal(255)), TF32),
}

RANDOM = {
    "random_uniform": drawn(lambda key: jax.random.uniform(key, (16 * M,))),
    "random_normal": drawn(lambda key: jax.random.normal(key, (4097, 4097))),
    "random_mask": drawn(lambda key: jax.random.bernoulli(key, 0.9, (16 * M,))),
    "random_integers": drawn(lambda key: jax.random.randint(key, (4 * M,), 0, 1000)),
    "random_permutation": drawn(lambda key: jax.random.permutation(key, M)),
}

FOURIER = {
    "fft_rows": Case(jnp.fft.fft, (normal(4096, 1024, dtype=np.complex64),)),
    "fft_long": Case(jnp.fft.fft, (normal(4 * M, dtype=np.complex64),)),
    "fft_prime": Case(jnp.fft.fft, (normal(1024, 1009, dtype=np.complex64),)),
    "fft_2d": Case(jnp.fft.fft2, (normal(2048, 2048, dtype=np.complex64),)),
    "rfft_frames": Case(jnp.fft.rfft, (normal(32768, 400),)),
    "rfft_3d_round_trip": Case(lambda x: jnp.fft.irfftn(jnp.fft.rfftn(x)), (normal(128, 128, 128),)),
}

LINEAR_ALGEBRA = {
    "cholesky_odd": Case(jnp.linalg.cholesky, (positive_definite(777, 777),)),
    "cholesky_large": Case(jnp.linalg.cholesky, (positive_definite(4096, 4096),)),
    "cholesky_batched": Case(jnp.linalg.cholesky, (positive_definite(4096, 32, 32),)),
    "triangular_solve": Case(
        partial(jax.scipy.linalg.solve_triangular, lower=True), (positive_definite(2048, 2048), normal(2048, 2048))
    ),
    "triangular_solve_vector": Case(jax.scipy.linalg.solve_triangular, (positive_definite(4096, 4096), normal(4096))),
    "solve": Case(jnp.linalg.solve, (positive_definite(2048, 2048), normal(2048, 16)), 1e-4),
    "inverse_batched": Case(jnp.linalg.inv, (positive_definite(16384, 8, 8),)),
    "determinant": Case(jnp.linalg.slogdet, (normal(500, 500),), 1e-4),
    "determinant_large": Case(jnp.linalg.slogdet, (normal(8192, 8192),), 1e-4),
    "qr": Case(jnp.linalg.qr, (normal(2048, 512),), 1e-4, orthogonal),
    "qr_batched": Case(jnp.linalg.qr, (normal(256, 32, 16),), 1e-4, orthogonal),
    "eigh": Case(jnp.linalg.eigh, (positive_definite(512, 512),), 1e-4, eigen),
    "eigh_batched": Case(jnp.linalg.eigh, (positive_definite(4096, 8, 8),), 1e-4, eigen),
    "svd": Case(partial(jnp.linalg.svd, full_matrices=False), (normal(512, 256),), 2e-4, singular),
    "svd_batched": Case(jnp.linalg.svd, (normal(16384, 3, 3),), 1e-4, singular),
}

OPERATIONS = MOVES | SCATTERS | REDUCTIONS | SORTS | PRODUCTS | CONVOLUTIONS | RANDOM | FOURIER | LINEAR_ALGEBRA
