"""Random programs on integers, whose results are exact. They probe fusion, indexing and reuse of memory."""

import random
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import lax
from registry import Program, integers

SHAPES = [(4, 6, 10), (3, 5, 36), (6, 40, 144), (2, 520, 34), (1, 7, 1), (1100, 8, 4)]


def fit(x: Any, like: Any) -> Any:
    return x.reshape(like.shape) if x.size == like.size else jnp.resize(x, like.shape)


def operation(chance: random.Random, values: list[Any], depth: int) -> Any:
    x, other = chance.choice(values[-4:]), chance.choice(values)
    y, axis, place = fit(other, x), chance.randrange(3), other.reshape(-1)[-1] % 9 - 2
    size, axes = x.shape[axis], tuple(chance.sample(range(3), chance.randint(1, 3)))
    part = lax.slice_in_dim(y, 0, chance.randint(1, size), axis=axis)
    seed = chance.random()

    def body(state: Any, *more: Any) -> Any:
        inner = random.Random(seed)
        known = grow(inner, [*values[-2:], *(fit(item, x) for item in more), *state], 4, depth + 1)
        return tuple(fit(inner.choice(known[-5:]), item) for item in state)

    def padded() -> Any:
        return lax.pad(x, place, [(chance.randint(-1, 2), 1, int(x.size < 999 and d == axis)) for d in range(3)])

    choices = [
        lambda: x + y,
        lambda: x * 3 ^ y,
        lambda: jnp.where(x > y, x // 7, y % 5),
        lambda: x - x.sum(axes, keepdims=True),
        lambda: y + x.max(2, keepdims=True),
        lambda: x.min(axes, keepdims=True),
        lambda: x.argmax(axis, keepdims=True) + y,
        lambda: x.transpose(chance.sample(range(3), 3)),
        lambda: x.reshape(chance.sample(x.shape, 3)),
        lambda: jnp.flip(x, axes) + lax.broadcasted_iota(jnp.int32, x.shape, axis),
        lambda: jnp.roll(x, chance.randint(1, 5), axis),
        lambda: lax.slice_in_dim(x, size // 3, size, chance.randint(1, 2), axis),
        padded,
        lambda: lax.dynamic_update_slice_in_dim(x, part, place, axis),
        lambda: lax.dynamic_update_slice_in_dim(x, lax.dynamic_slice_in_dim(x, place, 1, axis) + 1, place + 1, axis),
        lambda: jnp.take(x, other.reshape(-1)[:size] % size, axis),
        lambda: x.at[y[:, 0, 0] % (len(x) + 1)].add(y),
        lambda: x.at[jnp.argsort(y[:, 0, 0])].set(x[::-1], unique_indices=True),
        lambda: x.at[...].set(jnp.roll(x, place, axis)),
        lambda: lax.broadcasted_iota(jnp.int32, x.shape, axis),
        lambda: jnp.full_like(x, 3),
        lambda: jnp.cumsum(x, axis),
        lambda: jnp.sort(x, axis) if x.size < 999 else x[::-1],
        lambda: jnp.einsum("abc,abd->acd", x[..., :40] % 8.0, y[..., :40] % 8.0).astype(jnp.int32)[:6],
    ]
    nested = [
        lambda: sum(lax.fori_loop(0, 3, lambda i, state: body(state, i), (x, y))),
        lambda: chance.choice(lax.fori_loop(0, place, lambda i, state: body(state, i), (x, y, x))),
        lambda: sum(lax.cond(place > 2, body, lambda state: state[::-1], (x, y))),
    ]
    return chance.choice(choices + nested * (depth < 2))()


def grow(chance: random.Random, values: list[Any], count: int, depth: int) -> list[Any]:
    for _ in range(count):
        values.append(operation(chance, values, depth))
    return values


def make(seed: int) -> tuple[Any, ...]:
    def f(*arguments: Any) -> Any:
        chance = random.Random(seed)
        values = grow(chance, list(arguments), 14, 0)
        return [fit(value, arguments[0]) for value in (values[-1], *chance.choices(values, k=2))], values[-2]

    return f, *(integers(-99, 99, *SHAPES[seed % len(SHAPES)]) for _ in range(3))


def programs(first: int, count: int) -> list[Program]:
    seeds = range(first, first + count)
    return [Program(f"random_{seed}", partial(make, seed), 0, donated=(0, 1), is_small=False) for seed in seeds]
