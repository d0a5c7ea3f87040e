"""Data-parallel, fully sharded and tensor-parallel training: its values and its costs, beside XLA's."""

import functools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from support import assert_close, on_four_devices

pytestmark = on_four_devices


class Transformer:
    """Each weight has its shape, and the dimension that tensor parallelism cuts."""

    def __init__(self, scale, is_stacked=False):
        width, self.words, self.length = 8 * scale, 16 * scale, 4 * scale
        self.batch, self.is_stacked = 8, is_stacked
        heads = (width, 4, width // 4)
        layer = {name: (heads, 1) for name in ("query", "key", "value", "out")}
        layer |= {"up": ((width, 4 * width), 1), "bias": ((4 * width,), 0), "down": ((4 * width, width), 0)}
        layer |= {"gain": ((width,), None)}
        self.weights = {"embedding": ((self.words, width), 0), "head": ((width, self.words), 1)}
        if is_stacked:
            self.weights["layers"] = {
                name: ((2, *shape), cut if cut is None else cut + 1) for name, (shape, cut) in layer.items()
            }
        else:
            self.weights["layers"] = [layer, layer]

    def data(self, random):
        return tuple(random.integers(0, self.words, (2, self.batch, self.length), np.int32))

    def layer(self, x, w):
        normal = lambda x: (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
        q, k, v = (jnp.einsum("btd,dhk->bthk", normal(x), w[name]) for name in ("query", "key", "value"))
        x += jnp.einsum("bthk,dhk->btd", jax.nn.dot_product_attention(q, k, v, is_causal=True), w["out"])
        return x + jax.nn.gelu(normal(x) * w["gain"] @ w["up"] + w["bias"]) @ w["down"]

    def logits(self, w, tokens):
        x = w["embedding"][tokens]
        if self.is_stacked:
            return lax.scan(lambda x, w: (self.layer(x, w), None), x, w["layers"])[0] @ w["head"]
        return functools.reduce(self.layer, w["layers"], x) @ w["head"]


class FusedTransformer(Transformer):
    """One product gives the queries, keys and values, and one both halves of a gate. They are then split."""

    def __init__(self, scale):
        super().__init__(scale)
        width = 8 * scale
        layer = {"in": ((width, 3 * width), 1), "out": ((width, width), 0), "gain": ((width,), None)}
        self.weights["layers"] = [layer | {"up": ((width, 8 * width), 1), "down": ((4 * width, width), 0)}] * 2

    def layer(self, x, w):
        normal = lambda x: x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w["gain"]
        q, k, v = (part.reshape(*x.shape[:2], 4, -1) for part in jnp.split(normal(x) @ w["in"], 3, -1))
        x += jax.nn.dot_product_attention(q, k, v).reshape(x.shape) @ w["out"]
        gate, value = jnp.split(normal(x) @ w["up"], 2, -1)
        return x + (jax.nn.silu(gate) * value) @ w["down"]


class ConvNet:
    def __init__(self, scale):
        width, self.side, self.batch = 4 * scale, 4 * min(scale, 4), 8 * scale
        self.weights = {
            "first": ((3, 3, 4, width), 3),
            "depthwise": ((3, 3, 1, width), 3),
            "second": ((3, 3, width, width), 2),
            "gain": ((width,), 0),
            "head": ((width * self.side**2 // 16, 8), 1),
        }

    def data(self, random):
        images = random.standard_normal((self.batch, self.side, self.side, 4), np.float32)
        return images, random.integers(0, 8, self.batch, np.int32)

    def logits(self, w, x):
        convolve = functools.partial(
            lax.conv_general_dilated, padding="SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        x = convolve(x, w["first"], (1, 1))
        x = jnp.tanh((x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5) * w["gain"])
        x = convolve(x, w["depthwise"], (1, 1), feature_group_count=x.shape[-1])
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return jnp.tanh(convolve(x, w["second"], (2, 2))).reshape(len(x), -1) @ w["head"]


def adam_step(model, state, inputs, labels):
    def loss_of(weights):
        return -jnp.take_along_axis(jax.nn.log_softmax(model.logits(weights, inputs)), labels[..., None], -1).mean()

    weights, first, second = state
    loss, gradients = jax.value_and_grad(loss_of)(weights)
    first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradients)
    second = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, second, gradients)
    return (
        jax.tree.map(lambda w, m, v: w - 0.01 * m / (jnp.sqrt(v) + 1e-3), weights, first, second),
        first,
        second,
    ), loss


MODELS = {
    "transformer": Transformer,
    "fused": FusedTransformer,
    "scanned": functools.partial(Transformer, is_stacked=True),
    "convolutions": ConvNet,
}
# The mesh's sizes along "data" and "model", and whether the weights are cut along "data".
KINDS = {"data": (4, 1, False), "fully sharded": (4, 1, True), "tensor": (1, 4, False), "all three": (2, 2, True)}


def prepare(model, kind, platform):
    """The compiled step, and its arguments."""
    *shape, is_fully_sharded = KINDS[kind]
    mesh = Mesh(np.reshape(jax.devices(platform)[:4], shape), ("data", "model"), axis_types=(AxisType.Auto,) * 2)
    random = np.random.default_rng(0)

    def weight(entry):
        shape, cut = entry
        spec = ["model" if dim == cut and mesh.shape["model"] > 1 else None for dim in range(len(shape))]
        free = [dim for dim, size in enumerate(shape) if spec[dim] is None and size % 4 == 0]
        if is_fully_sharded and free:
            spec[max(free, key=shape.__getitem__)] = "data"
        return jax.device_put(0.3 * random.standard_normal(shape, np.float32), NamedSharding(mesh, P(*spec)))

    weights = jax.tree.map(weight, model.weights, is_leaf=lambda entry: isinstance(entry, tuple))
    zeros = lambda: jax.tree.map(lambda w: jax.device_put(np.zeros(w.shape, np.float32), w.sharding), weights)
    arguments = (weights, zeros(), zeros()), *jax.device_put(model.data(random), NamedSharding(mesh, P("data")))
    return jax.jit(functools.partial(adam_step, model), donate_argnums=0).lower(*arguments).compile(), arguments


def memory(compiled):
    sizes = compiled.memory_analysis()
    return (
        sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes + sizes.temp_size_in_bytes
    )


def bytes_in_collectives(compiled):
    """The bytes of their results, or of a reduce-scatter's operand. One in a loop counts once."""
    total = 0
    pattern = r"= (.*?) (all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute|collective-broadcast)\((.*)"
    for shapes, kind, rest in re.findall(pattern, compiled.as_text()):
        parts = re.search(r"replica_groups=\{\{([\d,]+)\}", rest)[1].count(",") + 1 if kind == "reduce-scatter" else 1
        for bits, dims in re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", shapes):
            total += parts * int(bits or 8) // 8 * math.prod(int(size) for size in dims.split(",") if size)
    return total


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", MODELS)
def test_two_steps_agree_with_xla_and_leave_the_state_as_it_was_sharded(name, kind):
    results = []
    for platform in ("greenroom", "cpu"):
        step, (state, *batch) = prepare(MODELS[name](1), kind, platform)
        results.append(step(step(state, *batch)[0], *batch))
    assert_close(*results, 2e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", MODELS)
def test_memory_and_traffic_are_within_a_quarter_of_xlas(name, kind):
    ours, theirs = (prepare(MODELS[name](16), kind, platform)[0] for platform in ("greenroom", "cpu"))
    for measure in (memory, bytes_in_collectives):
        print(f"{name}, {kind}, {measure.__name__}: {measure(ours)} beside {measure(theirs)}")
    assert 0 < memory(ours) <= 1.25 * memory(theirs)
    assert 0 < bytes_in_collectives(ours) <= 1.25 * bytes_in_collectives(theirs)
