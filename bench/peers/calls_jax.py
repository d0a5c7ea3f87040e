"""The JAX side of the rows that end in `_jax`, but for loops and GPT-2, and both sides of `plugin_*`.

Its argument, if any, is a platform to use instead of `cuda`. It prints JAX's version once it is ready.
Each line of input names a function here and a count; it is run, its result is checked, and the seconds
that it took are printed.
"""

import sys
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


@partial(jax.jit, donate_argnums=0)
def increment(x: jax.Array) -> jax.Array:
    return x + 1


@partial(jax.jit, donate_argnums=0)
def hundred_kernels(x: jax.Array) -> jax.Array:
    for _ in range(100):
        # Without the barrier, the compiler would make one kernel of them all.
        x = lax.optimization_barrier(x + 1)
    return x


def chained(name: str, calls: int) -> float:
    step, each = (hundred_kernels, 100) if name == "graph_100" else (increment, 1)
    waits = name == "execute_wait"
    x = jnp.zeros(32, jnp.uint32).block_until_ready()
    start = time.perf_counter()
    for _ in range(calls):
        x = step(x)
        if waits:
            x.block_until_ready()
    x.block_until_ready()
    seconds = time.perf_counter() - start
    np.testing.assert_array_equal(x, calls * each)
    return seconds


def upload(count: int) -> float:
    values = np.arange(count, dtype=np.uint32)
    start = time.perf_counter()
    x = jax.device_put(values).block_until_ready()
    seconds = time.perf_counter() - start
    assert jnp.array_equal(x, jnp.arange(count, dtype=jnp.uint32))
    return seconds


def main() -> None:
    jax.config.update("jax_platforms", sys.argv[1] if sys.argv[1:] else "cuda")
    jax.devices()
    print(f"JAX {jax.__version__}", flush=True)
    for line in sys.stdin:
        name, count = line.split()
        print(upload(int(count)) if name == "upload" else chained(name, int(count)), flush=True)


if __name__ == "__main__":
    main()
