"""The JAX side of the `mlp_` and `decode_` rows.

Usage: stablehlo_jax.py mlp|decode DIR CALLS

A step takes its state, which is donated, and then its other arguments. It gives the new state and
one array to check. This writes the step to DIR/step.mlirbc, and to DIR/step.safetensors its
arguments and that array after CHECKED_STEPS steps. It prints JAX's version, and then answers each
line: `compile` with seconds, `memory` with MiB, and any other with the seconds of CALLS steps.
"""

import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from safetensors.numpy import save_file

CHECKED_STEPS = 3
generator = np.random.default_rng(0)


def normal(*shape: int, scale: float = 1.0, dtype: Any = np.float32) -> Any:
    return (generator.standard_normal(shape, np.float32) * scale).astype(dtype)


def mlp() -> tuple[Any, ...]:
    """Adam on a classifier of 10 million f32 weights, for a batch of 1,024."""
    batch, widths = 1024, [784, 2048, 2048, 2048, 10]

    def loss(layers: Any, x: Any, labels: Any) -> Any:
        for weight, bias in layers[:-1]:
            x = jax.nn.relu(x @ weight + bias)
        logits = x @ layers[-1][0] + layers[-1][1]
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    def step(state: Any, x: Any, labels: Any) -> Any:
        layers, first, second, count = state
        value, gradients = jax.value_and_grad(loss)(layers, x, labels)
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradients)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradients)
        count += 1

        def update(w: Any, m: Any, v: Any) -> Any:
            return w - 1e-4 * (m / (1 - 0.9**count)) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)

        return (jax.tree.map(update, layers, first, second), first, second, count), value

    layers = [(normal(m, n, scale=(2 / m) ** 0.5), np.zeros(n, np.float32)) for m, n in pairwise(widths)]
    state = layers, jax.tree.map(np.zeros_like, layers), jax.tree.map(np.zeros_like, layers), np.int32(0)
    return step, state, normal(batch, widths[0]), generator.integers(0, 10, batch, np.int32)


def decode() -> tuple[Any, ...]:
    """One token for each of 4 sequences, from a bf16 transformer of 6 layers with 512 cached places."""
    batch, layers, heads, width, places, vocabulary = 4, 6, 16, 1024, 512, 32000

    def norm(x: Any, scale: Any) -> Any:
        wide = x.astype(jnp.float32)
        centred = wide - wide.mean(-1, keepdims=True)
        return (centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype) * scale

    def step(state: Any, weights: Any, tokens: Any) -> Any:
        (caches, position), updated = state, []
        x = weights["embed"][tokens] + weights["place"][position]
        for w, cache in zip(weights["layers"], caches):
            q, *new = (part.reshape(batch, 1, heads, -1) for part in jnp.split(norm(x, w["first"]) @ w["qkv"], 3, -1))
            keys, values = (lax.dynamic_update_slice_in_dim(old, row, position, 1) for old, row in zip(cache, new))
            scores = jnp.einsum("bhd,bthd->bht", q[:, 0], keys).astype(jnp.float32) / (width / heads) ** 0.5
            shares = jax.nn.softmax(jnp.where(jnp.arange(places) <= position, scores, -1e30)).astype(x.dtype)
            x += jnp.einsum("bht,bthd->bhd", shares, values).reshape(batch, width) @ w["out"]
            x += jax.nn.gelu(norm(x, w["second"]) @ w["up"]) @ w["down"]
            updated.append((keys, values))
        return (updated, (position + 1) % places), (norm(x, weights["last"]) @ weights["embed"].T).astype(jnp.float32)

    def half(*shape: int) -> Any:
        return normal(*shape, scale=0.02 if len(shape) == 2 else 1.0, dtype=jnp.bfloat16)

    sizes = {"first": [width], "second": [width], "qkv": [width, 3 * width], "out": [width, width]}
    sizes |= {"up": [width, 4 * width], "down": [4 * width, width]}
    weights = {"embed": half(vocabulary, width), "place": half(places, width), "last": half(width)}
    weights["layers"] = [{name: half(*shape) for name, shape in sizes.items()} for _ in range(layers)]
    caches = [tuple(half(batch, places, heads, width // heads) for _ in "kv") for _ in range(layers)]
    return step, (caches, np.int32(places // 2)), weights, generator.integers(0, vocabulary, batch, np.int32)


def main() -> None:
    folder, calls = Path(sys.argv[2]), int(sys.argv[3])
    function, *arguments = {"mlp": mlp, "decode": decode}[sys.argv[1]]()
    tensors = {f"in{index}": np.asarray(leaf) for index, leaf in enumerate(jax.tree.leaves(arguments))}
    jitted = jax.jit(function, donate_argnums=0)
    (folder / "step.mlirbc").write_bytes(jax.export.export(jitted)(*arguments).mlir_module_serialized)

    state, *others = jax.block_until_ready(jax.device_put(arguments))
    lowered = jitted.lower(state, *others)
    start = time.perf_counter()
    step = lowered.compile()
    seconds_to_compile = time.perf_counter() - start
    for _ in range(CHECKED_STEPS):
        state, result = step(state, *others)
    save_file(tensors | {"expected": np.asarray(result)}, folder / "step.safetensors")
    # What one execution needs. The allocator's own peak would add what autotuning took.
    plan = step.memory_analysis()
    assert plan is not None
    needed = (
        plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes + plan.temp_size_in_bytes
    )
    print(f"JAX {jax.__version__}", flush=True)

    for line in sys.stdin:
        answer = {"compile": seconds_to_compile, "memory": needed / 2**20}.get(line.strip())
        if answer is None:
            start = time.perf_counter()
            for _ in range(calls):
                state, result = step(state, *others)
            jax.block_until_ready((state, result))
            answer = time.perf_counter() - start
        print(answer, flush=True)


if __name__ == "__main__":
    main()
