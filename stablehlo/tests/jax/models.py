"""Whole models. The large ones reach matrix products, packed loads and reductions across warps."""

from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from registry import PROGRAMS, Program, integers, normal, program


def adam(loss: Any) -> Any:
    def step(state: Any, *batch: Any) -> Any:
        weights, first, second, count = state
        value, gradients = jax.value_and_grad(loss)(weights, *batch)
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradients)
        second = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, second, gradients)
        count += 1
        scales = 1 - 0.9**count, 1 - 0.99**count
        weights = jax.tree.map(
            lambda w, m, v: w - 0.01 * (m / scales[0]) / (jnp.sqrt(v / scales[1]) + 1e-8), weights, first, second
        )
        return (weights, first, second, count), value

    return step


def adam_state(weights: Any) -> Any:
    first = jax.tree.map(lambda w: 0.01 * normal(*w.shape), weights)
    return weights, first, jax.tree.map(lambda m: m * m + 1e-3, first), jnp.int32(3)


def cross_entropy(logits: Any, labels: Any) -> Any:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def mlp(batch: int, *widths: int) -> tuple[Any, ...]:
    def loss(layers: Any, x: Any, labels: Any) -> Any:
        for weight, bias in layers[:-1]:
            x = jax.nn.relu(x @ weight + bias)
        return cross_entropy(x @ layers[-1][0] + layers[-1][1], labels)

    layers = [(normal(m, n) / m**0.5, normal(n)) for m, n in pairwise(widths)]
    return adam(loss), adam_state(layers), normal(batch, widths[0]), integers(0, widths[-1], batch)


PROGRAMS.append(Program("mlp_adam", partial(mlp, 4, 6, 8, 3), donated=(0,)))
PROGRAMS.append(Program("mlp_adam_large", partial(mlp, 200, 100, 384, 256, 10), donated=(0,), is_small=False))


def layer_norm(x: Any, scale: Any) -> Any:
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * scale


def block_weights(layers: int, width: int) -> Any:
    shapes = {"qkv": (width, 3 * width), "out": (width, width), "up": (width, 4 * width), "down": (4 * width, width)}
    weights = {name: normal(layers, *shape) / shape[0] ** 0.5 for name, shape in shapes.items()}
    return weights | {"scale": 1 + 0.1 * normal(layers, width)}


def block(x: Any, w: Any, attend: Any) -> Any:
    q, k, v = (part.reshape(*x.shape[:2], 4, -1) for part in jnp.split(layer_norm(x, w["scale"]) @ w["qkv"], 3, -1))
    mixed, extra = attend(q, k, v)
    x += mixed.reshape(x.shape) @ w["out"]
    return x + jax.nn.gelu(layer_norm(x, w["scale"]) @ w["up"]) @ w["down"], extra


def transformer(remat: bool) -> tuple[Any, ...]:
    def layer(x: Any, w: Any) -> Any:
        return block(x, w, lambda q, k, v: (jax.nn.dot_product_attention(q, k, v, is_causal=True), None))

    def loss(weights: Any, tokens: Any) -> Any:
        x, _ = lax.scan(jax.checkpoint(layer) if remat else layer, weights["embed"][tokens], weights["blocks"])
        return cross_entropy(x @ weights["embed"].T / 8, jnp.roll(tokens, -1, 1))

    weights = {"embed": normal(300, 64), "blocks": block_weights(3, 64)}
    return adam(loss), adam_state(weights), integers(0, 300, 3, 40)


for remat in (False, True):
    name = "transformer_scan" + "_remat" * remat
    PROGRAMS.append(Program(name, partial(transformer, remat), 1e-4, donated=(0,), is_small=False))


def decode(batch: int, dtype: Any) -> tuple[Any, ...]:
    def step(cache: Any, weights: Any, token: Any, position: Any) -> Any:
        def layer(x: Any, item: Any) -> Any:
            def attend(q: Any, k: Any, v: Any) -> Any:
                keys, values = (lax.dynamic_update_slice_in_dim(c, n, position, 1) for c, n in zip(item[1], (k, v)))
                return jax.nn.dot_product_attention(q, keys, values, mask=jnp.arange(72)[None] <= position), (
                    keys,
                    values,
                )

            return block(x, item[0], attend)

        x, cache = lax.scan(layer, weights["embed"][token][:, None], (weights["blocks"], cache))
        return cache, x[:, 0] @ weights["embed"].T

    arrays = (
        (normal(2, batch, 72, 4, 32), normal(2, batch, 72, 4, 32)),
        {"embed": normal(5000, 128), "blocks": block_weights(2, 128)},
    )
    return step, *jax.tree.map(lambda x: x.astype(dtype), arrays), integers(0, 5000, batch), jnp.int32(50)


PROGRAMS.append(Program("decode_one", partial(decode, 1, jnp.float32), donated=(0,), is_small=False))
PROGRAMS.append(Program("decode_bf16", partial(decode, 4, jnp.bfloat16), 0.06, donated=(0,), is_small=False))


@program(tolerance=1e-4, donated=(0,), is_small=False)
def convolutional_network() -> tuple[Any, ...]:
    def loss(w: Any, x: Any, labels: Any) -> Any:
        convolve = partial(lax.conv_general_dilated, padding="SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        x = convolve(x, w[0], (1, 1))
        x = jnp.tanh((x - x.mean((0, 1, 2))) / x.std((0, 1, 2)))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        x = convolve(convolve(x, w[1], (1, 1), feature_group_count=16), w[2], (2, 2), feature_group_count=2)
        x = lax.reduce_window(jax.nn.silu(x), 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return cross_entropy(x.reshape(len(x), -1) @ w[3], labels)

    weights = [0.2 * normal(*shape) for shape in [(3, 3, 3, 16), (3, 3, 1, 16), (3, 3, 8, 32), (128, 10)]]
    return adam(loss), adam_state(weights), normal(8, 16, 16, 3), integers(0, 10, 8)


@program(is_small=False)
def recurrent_gradient() -> tuple[Any, ...]:
    def loss(w: Any, inputs: Any) -> Any:
        def cell(state: Any, x: Any) -> Any:
            i, f, o, g = jnp.split(jnp.concatenate([x, state[0]], -1) @ w, 4, -1)
            memory = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(memory), memory), memory

        return lax.scan(cell, (jnp.zeros((8, 32)),) * 2, inputs)[1].var()

    return jax.value_and_grad(loss), 0.2 * normal(48, 128), normal(12, 8, 16)


@program(is_small=False)
def reductions_large() -> tuple[Any, ...]:
    def f(a: Any, b: Any, c: Any, d: Any) -> Any:
        rows = a.sum(1), a.argmax(1), jax.nn.softmax(b), layer_norm(b, 2.0), c.max(2), (b > 0).all(1), (a > 4).any()
        columns = (
            a.sum(0),
            a.argmin(0),
            b.var(0),
            c.sum(1),
            c.min((0, 2)),
            d.sum(0),
            d.T.max(1),
            d.astype(jnp.int8).sum(0, jnp.int8),
        )
        return rows, columns, a.sum(), a.argmax(), b.reshape(-1)[:65537].min(), lax.reduce(abs(b), 7.0, lax.add, (1,))

    return f, normal(3, 50001), normal(131, 1024), normal(5, 70, 300), normal(20011, 6)


@program(is_small=False)
def sorts_and_scans_large() -> tuple[Any, ...]:
    def f(x: Any, keys: Any, places: Any) -> Any:
        scans = (
            jnp.cumsum(keys, 1),
            lax.cummax(x, 1, reverse=True),
            jnp.cumsum(abs(x).T, 0),
            lax.cumlogsumexp(x[:, :200], 1),
        )
        scatters = [
            getattr(x[0, :50].astype(t).at[places], op)(x[1].astype(t))
            for op in ("max", "min")
            for t in ("f2", "f4", "i1", "i4")
        ]
        return (
            jnp.sort(x),
            jnp.argsort(keys),
            lax.top_k(x, 5),
            scans,
            scatters,
            jnp.bincount(places, length=50),
            jnp.searchsorted(jnp.sort(x[0]), x[1]),
        )

    return f, normal(2, 9001), integers(0, 100, 3, 2500), integers(-5, 55, 9001)


@program(is_small=False)
def products_large() -> tuple[Any, ...]:
    def f(a: Any, b: Any, c: Any) -> Any:
        forms = ["bij,bjk->bik", "bij,bjk->bki", "bij,bjk->kib", "bij,cjk->bcik", "bij,bjk->ik", "bij,bjk->ki"]
        half = lax.dot(a[0].astype(jnp.bfloat16), b[1].astype(jnp.bfloat16), preferred_element_type=jnp.float32)
        whole = a[0].astype(jnp.int8) @ b[0].astype(jnp.int8)
        return (
            [jnp.einsum(form, a, b) for form in forms],
            (c @ c.T).T,
            c.T @ c,
            c[3:43] @ c[5:].T,
            c @ c[0],
            c[:, 0] @ c,
            half,
            whole,
        )

    return f, normal(3, 33, 40), normal(3, 40, 50), normal(70, 1100)


@program(tolerance=1e-9, x64=True, is_small=False)
def linear_algebra_large() -> tuple[Any, ...]:
    def f(a: Any, b: Any) -> Any:
        definite = a @ a.mT + jnp.eye(70)
        factor = jnp.linalg.cholesky(definite)
        return jax.scipy.linalg.cho_solve((factor, True), b), jnp.linalg.solve(definite, b), jnp.linalg.slogdet(a)

    return f, normal(2, 70, 70, dtype="f8"), normal(2, 70, 3, dtype="f8")


@program(tolerance=1e-4, is_small=False)
def distributions() -> tuple[Any, ...]:
    def f(seed: Any, logits: Any) -> Any:
        keys, r = jax.random.split(jax.random.key(seed), 8), jax.random
        discrete = (
            r.categorical(keys[0], logits),
            r.permutation(keys[1], 300),
            r.randint(keys[2], (99,), -5, 1000),
            r.poisson(keys[3], 3.0, (20,)),
        )
        return (
            discrete,
            r.normal(keys[4], (200, 200)),
            r.gamma(keys[5], 2.5, (30,)),
            r.truncated_normal(keys[6], -1, 2, (50,)),
        )

    return f, jnp.int32(7), normal(6, 500)


@program(tolerance=1e-4, is_small=False)
def special_functions() -> tuple[Any, ...]:
    def f(x: Any) -> Any:
        s, positive = jax.scipy.special, abs(x) + 0.5
        series = (
            s.gammaln(positive),
            s.digamma(positive),
            s.gammainc(positive, positive[::-1]),
            s.betainc(positive, 2.0, jax.nn.sigmoid(x)),
        )
        return (
            series,
            s.erf(x),
            s.erfinv(jnp.tanh(x) / 2),
            s.i0e(x),
            jnp.arcsinh(x),
            jnp.cosh(x),
            jnp.nextafter(x, 0),
            jnp.median(x),
            jnp.unique(x.round(), size=9),
        )

    return f, normal(77)


@program(is_small=False)
def deep_chain() -> tuple[Any, ...]:
    def f(x: Any) -> Any:
        for step in range(600):
            x = (
                (jnp.roll(x, 1, 0).T if step % 50 == 0 else x) * 0.5
                + jnp.sin(x) * 0.3
                + (x.mean() if step % 70 == 0 else 0.1)
            )
        return x, jnp.concatenate([x[step % 9] + step for step in range(150)])

    return f, normal(9, 9)
