"""The JAX side of the `gpt2_token` row: greedy decoding in bf16, as one jitted scan.

Usage: gpt2_jax.py FOLDER

FOLDER holds a model, and `text.json`: a first token and those that greenroom generated from it.
Prints JAX's version once it agrees with them. Then, for each line of input, generates as many and
prints the seconds that this took.
"""

import json
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from safetensors.flax import load_file

Weights = dict[str, jax.Array]
Cache = list[tuple[jax.Array, jax.Array]]
State = tuple[jax.Array, Cache]

HEAD = 64
# How far below our best logit greenroom's choice may be, given that we round to bf16 throughout.
TOLERANCE = 0.25


def norm(w: Weights, name: str, x: jax.Array) -> jax.Array:
    unit = jax.nn.standardize(x.astype(jnp.float32), epsilon=1e-5).astype(x.dtype)
    return unit * w[f"{name}.weight"] + w[f"{name}.bias"]


def linear(w: Weights, name: str, x: jax.Array) -> jax.Array:
    return x @ w[f"{name}.weight"] + w[f"{name}.bias"]


def step(w: Weights, token: jax.Array, at: jax.Array, cache: Cache) -> State:
    x = w["wte.weight"][token] + w["wpe.weight"][at]
    updated = []
    for n, (keys, values) in enumerate(cache):
        qkv = linear(w, f"h.{n}.attn.c_attn", norm(w, f"h.{n}.ln_1", x))
        query, key, value = qkv.reshape(3, -1, HEAD)
        keys = lax.dynamic_update_index_in_dim(keys, key, at, axis=1)
        values = lax.dynamic_update_index_in_dim(values, value, at, axis=1)
        updated.append((keys, values))
        scores = jnp.einsum("hd,htd->ht", query, keys, preferred_element_type=jnp.float32)
        scores = jnp.where(jnp.arange(keys.shape[1]) <= at, scores * HEAD**-0.5, -jnp.inf)
        mixed = jnp.einsum("ht,htd->hd", jax.nn.softmax(scores).astype(x.dtype), values)
        x += linear(w, f"h.{n}.attn.c_proj", mixed.ravel())
        hidden = jax.nn.gelu(linear(w, f"h.{n}.mlp.c_fc", norm(w, f"h.{n}.ln_2", x)))
        x += linear(w, f"h.{n}.mlp.c_proj", hidden)
    return w["wte.weight"] @ norm(w, "ln_f", x), updated


@jax.jit
def generate(w: Weights, given: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each next token, and its logit's distance from the best. Where `given` is -1, it chooses."""

    def advance(state: State, at: jax.Array) -> tuple[State, tuple[jax.Array, jax.Array]]:
        logits, cache = step(w, state[0], at, state[1])
        best = jnp.argmax(logits)
        token = jnp.where(given[at + 1] < 0, best, given[at + 1])
        return (token, cache), (token, logits[best] - logits[token])

    count = len(given) - 1
    empty = jnp.zeros((w["wte.weight"].shape[1] // HEAD, count, HEAD), jnp.bfloat16)
    cache = [(empty, empty) for name in w if name.endswith("ln_1.weight")]
    tokens, gaps = lax.scan(advance, (given[0], cache), jnp.arange(count))[1]
    return tokens, gaps


def main() -> None:
    folder = Path(sys.argv[1])
    text = json.loads((folder / "text.json").read_text())
    weights = jax.device_put(load_file(folder / "model.safetensors"), jax.devices("gpu")[0])
    gap = float(generate(weights, jnp.array(text))[1].max())
    assert gap <= TOLERANCE, f"one of greenroom's tokens is {gap} below the best"
    prompt = jnp.array(text[:1] + [-1] * (len(text) - 1))
    expected = np.asarray(generate(weights, prompt)[0])
    print(f"JAX {jax.__version__}", flush=True)

    for _ in sys.stdin:
        start = time.perf_counter()
        tokens = np.asarray(generate(weights, prompt)[0])
        seconds = time.perf_counter() - start
        np.testing.assert_array_equal(tokens, expected)
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
