"""Exports the two functions that main.rs runs. Usage: python export.py"""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp


def initialise(seed: Any) -> Any:
    keys = jax.random.split(jax.random.key(seed), 3)
    return [
        jax.random.normal(keys[0], (32,)),
        jax.random.normal(keys[1], (32,)),
        jax.random.normal(keys[2], (32,)) / 32,
    ]


def loss(weights: Any, x: Any, y: Any) -> Any:
    slopes, offsets, heights = weights
    return jnp.mean((jnp.tanh(x[:, None] * slopes + offsets) @ heights - y) ** 2)


def train(weights: Any, x: Any, y: Any) -> Any:
    """Fifty steps of gradient descent, and the loss before the last."""

    def step(weights: Any, _: None) -> Any:
        value, gradients = jax.value_and_grad(loss)(weights, x, y)
        return jax.tree.map(lambda weight, gradient: weight - 0.03 * gradient, weights, gradients), value

    weights, losses = jax.lax.scan(step, weights, length=50)
    return weights, losses[-1]


def save(function: Any, *arguments: Any) -> None:
    exported = jax.export.export(function, platforms=["cuda"])(*arguments)
    Path(__file__).with_name(f"{function.__name__}.mlirbc").write_bytes(exported.mlir_module_serialized)


if __name__ == "__main__":
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    points = jax.ShapeDtypeStruct((128,), jnp.float32)
    save(jax.jit(initialise), 0)
    save(jax.jit(train, donate_argnums=0), jax.eval_shape(initialise, 0), points, points)
