"""Realistic programs give the results of JAX's CPU backend."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random
from support import compare, normal


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def test_training_with_adam_and_donation():
    def loss(layers, x, labels):
        for weight, bias in layers[:-1]:
            x = jax.nn.gelu(x @ weight + bias)
        return cross_entropy(x @ layers[-1][0] + layers[-1][1], labels)

    @partial(jax.jit, donate_argnums=0)
    def step(state, count, x, labels):
        layers, first, second = state
        value, gradients = jax.value_and_grad(loss)(layers, x, labels)
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradients)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradients)

        def update(w, m, v):
            return w - 0.01 * (m / (1 - 0.9**count)) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-6)

        return (jax.tree.map(update, layers, first, second), first, second), value

    def train():
        keys = random.split(random.key(0), 3)
        sizes = [(20, 64), (64, 32), (32, 5)]
        layers = [(jax.nn.initializers.he_normal()(key, size), jnp.zeros(size[1])) for key, size in zip(keys, sizes)]
        state = layers, jax.tree.map(jnp.zeros_like, layers), jax.tree.map(jnp.zeros_like, layers)
        x = normal(48, 20)
        losses = []
        for count in range(1, 21):
            before = jax.tree.leaves(state)
            state, value = step(state, count, x, x[:, :5].argmax(1))
            assert all(array.is_deleted() for array in before)
            losses.append(value)
        return state[0], losses

    _, losses = compare(train, 2e-4)
    assert losses[-1] < losses[0] / 10


def test_a_transformer_decodes_with_a_cache_under_scan():
    layers, width, heads, length, vocabulary = 2, 32, 4, 12, 50
    shapes = {"qkv": (width, 3 * width), "out": (width, width), "up": (width, 64), "down": (64, width)}
    blocks = {name: normal(layers, *shape) / shape[0] ** 0.5 for name, shape in shapes.items()}
    embedding, positions = normal(vocabulary, width) / 4, normal(length, width)

    def decode(state, position):
        def layer(x, item):
            w, keys, values = item
            q, k, v = jnp.split((jax.nn.standardize(x) @ w["qkv"]).reshape(2, 1, 3 * heads, -1), 3, 2)
            keys, values = (lax.dynamic_update_slice_in_dim(*pair, position, 1) for pair in ((keys, k), (values, v)))
            mixed = jax.nn.dot_product_attention(q, keys, values, mask=jnp.arange(length)[None] <= position)
            x += mixed.reshape(x.shape) @ w["out"]
            return x + jax.nn.silu(jax.nn.standardize(x) @ w["up"]) @ w["down"], (keys, values)

        tokens, cache = state
        x, cache = lax.scan(layer, jnp.asarray(embedding)[tokens] + jnp.asarray(positions)[position], (blocks, *cache))
        logits = x @ embedding.T
        return (logits.argmax(-1), cache), logits

    @partial(jax.jit, donate_argnums=0)
    def generate(cache):
        return lax.scan(decode, (jnp.array([3, 7]), cache), jnp.arange(length))

    compare(lambda: generate(tuple(jnp.zeros((layers, 2, length, heads, width // heads)) for _ in "kv")), 1e-4)


def test_loops_and_branches_that_depend_on_data():
    def collatz(n):
        def step(state):
            return lax.cond(state[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, state[0]), state[1] + 1

        return lax.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]

    def program():
        a = normal(24, 24)
        solution, _ = jax.scipy.sparse.linalg.cg(jnp.asarray(a @ a.T + 24 * np.eye(24)), jnp.ones(24))
        chosen = [lax.switch(index, [jnp.sin, jnp.cos, jnp.tanh], solution) for index in (-1, 1, 5)]
        return jax.jit(collatz)(27), jax.vmap(collatz)(jnp.arange(1, 20)), solution, chosen

    assert compare(program)[0] == 111


def test_a_convolutional_network_and_its_gradients():
    def loss(w, x, labels):
        convolve = partial(lax.conv_general_dilated, padding="SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        x = jax.nn.relu(jax.nn.standardize(convolve(x, w[0], (1, 1)), (0, 1, 2)))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        x = jnp.tanh(convolve(x, w[1], (2, 2))).mean((1, 2))
        return cross_entropy(x @ w[2], labels)

    weights = [0.3 * normal(*shape) for shape in [(3, 3, 3, 8), (3, 3, 8, 16), (16, 10)]]
    compare(lambda: jax.jit(jax.value_and_grad(loss, (0, 1)))(weights, normal(4, 12, 12, 3), np.arange(4)), 1e-4)


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_random_numbers(generator):
    def program():
        key = random.fold_in(random.key(7, impl=generator), 3)
        return (
            random.key_data(random.split(key, 3)),
            random.bits(key, (9,)),
            random.uniform(key, (5, 7)),
            random.normal(key, (33,)),
            random.randint(key, (20,), -5, 100),
            random.permutation(key, 50),
            random.categorical(key, normal(6, 9)),
            random.gamma(key, 2.5, (8,)),
        )

    compare(program)


def test_sorting():
    def program():
        x, ties = jnp.asarray(normal(5, 300)).at[0, :3].set([np.nan, np.inf, -0.0]), jnp.arange(200) * 7 % 11
        found = jnp.searchsorted(jnp.sort(x[1]), x[2])
        return jnp.sort(x), jnp.argsort(ties), lax.top_k(x[1:], 4), jnp.median(x[1:], 0), found, jnp.unique(ties)

    compare(program)


@pytest.mark.parametrize("dtype", [bool, np.int8])
def test_many_bytes_are_set_at_once(dtype):
    at = np.random.default_rng(0).integers(0, 30_001, 50_000)
    compare(lambda: jnp.zeros(30_001, dtype).at[at].set((at % 251 - 99).astype(dtype)))


def test_indexing():
    def program():
        x, at = jnp.asarray(normal(6, 7, 8)), jnp.array([5, -1, 0, 0, 9])
        reads = x[at], x[1:5:2, ::-1, None, 3], x[at[:4], :, at[:4]], x[x > 1.5], x.at[at].get(mode="fill")
        writes = x.at[at].add(1), x.at[2, 1:4].set(0), x.at[:, at].max(0.5), jax.ops.segment_sum(x[:5], at % 3, 3)
        shuffled = jax.jit(lambda at: jnp.arange(7).at[at].set(jnp.arange(7)[at[::-1]], unique_indices=True))
        return reads, writes, shuffled(np.array([3, 0, 6, 1])), jax.grad(lambda x: (x[at] ** 2).sum())(x)

    compare(program)


@pytest.mark.parametrize("shape", [(6, 6), (2, 9, 5), (3, 7), (1, 1)])
def test_factorisations(shape):
    a = normal(*shape)
    symmetric = a.mT @ a + np.eye(shape[-1], dtype=np.float32)

    def program():
        values, vectors = jnp.linalg.eigh(symmetric)
        u, singular, vt = jnp.linalg.svd(a, full_matrices=False)
        rebuilt = vectors * values[..., None, :] @ vectors.mT, u * singular[..., None, :] @ vt
        solved = jnp.linalg.cholesky(symmetric), jnp.linalg.inv(symmetric)
        return tuple(jnp.linalg.qr(a)), tuple(jnp.linalg.qr(a, "complete")), values, singular, rebuilt, solved

    compare(program, 1e-4)


@pytest.mark.parametrize("scale", [0, 1e-30, 1e30, np.nan])
def test_factorisations_of_extreme_matrices(scale):
    a = np.float32(scale) * np.array([[2, 1, 0], [1, 2, 0], [0, 0, 3]], np.float32)
    unit = np.float32(scale if scale > 0 else 1)
    compare(lambda: (jnp.linalg.eigvalsh(a) / unit, jnp.linalg.qr(a)[1][0] / unit))


def test_factorisations_ignore_the_users_rules_of_promotion():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        compare(lambda: (jnp.linalg.qr(normal(4, 3))[0], jnp.linalg.eigvalsh(normal(3, 3))))


def test_double_precision():
    with jax.enable_x64():
        x = normal(40).astype(np.float64)
        compare(lambda: (jnp.cumsum(jnp.exp(x)), jnp.arange(5) << 40, jnp.linalg.eigvalsh(np.outer(x, x)[:5, :5])), 1e-13)
