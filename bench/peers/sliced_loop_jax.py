"""The JAX side of the `sliced_loop` row: running sums over the rows of a matrix.

Usage: sliced_loop_jax.py ROWS COLUMNS CALLS

Prints JAX's version once it is ready. Then, for each line of input, makes CALLS calls, checks the
result and prints the seconds that they took.
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

State = tuple[jax.Array, jax.Array]


@jax.jit
def running_sums(matrix: jax.Array) -> jax.Array:
    def step(i: jax.Array, state: State) -> State:
        total, sums = state
        total = total + lax.dynamic_index_in_dim(matrix, i, keepdims=False)
        return total, lax.dynamic_update_index_in_dim(sums, total, i, axis=0)

    start = (jnp.zeros_like(matrix[0]), jnp.zeros_like(matrix))
    end: State = lax.fori_loop(0, matrix.shape[0], step, start)
    return end[1]


def main() -> None:
    rows, columns, calls = map(int, sys.argv[1:])
    values = (np.arange(rows * columns) % 7).astype(np.float32).reshape(rows, columns)
    matrix = jax.device_put(values, jax.devices("gpu")[0])
    sums = running_sums(matrix).block_until_ready()
    print(f"JAX {jax.__version__}", flush=True)

    for _ in sys.stdin:
        start = time.perf_counter()
        for _ in range(calls):
            sums = running_sums(matrix)
        sums.block_until_ready()
        seconds = time.perf_counter() - start
        np.testing.assert_array_equal(sums, values.cumsum(axis=0))
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
