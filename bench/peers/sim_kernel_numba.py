"""Numba's CUDA simulator on the kernels of the `sim_kernel` rows, with one block each.

Usage: sim_kernel_numba.py SAXPY REDUCE MATMUL

Prints Numba's version once it is ready. The arguments are the PTX instructions that the threads of
each launch execute. For each line of input, runs the three, checks their results and prints the mean
of their seconds for a million of those instructions.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

import numba
import numpy as np
from numba import cuda, float32

THREADS = 256
TILE = 16


@cuda.jit
def saxpy(a: float, x: np.ndarray, y: np.ndarray) -> None:
    i = cuda.grid(1)
    if i < x.size:
        y[i] = a * x[i] + y[i]


@cuda.jit
def reduce(x: np.ndarray, sums: np.ndarray) -> None:
    partial = cuda.shared.array(THREADS, float32)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    partial[t] = x[i] if i < x.size else 0
    cuda.syncthreads()
    step = cuda.blockDim.x // 2
    while step > 0:
        if t < step:
            partial[t] += partial[t + step]
        cuda.syncthreads()
        step //= 2
    if t == 0:
        sums[cuda.blockIdx.x] = partial[0]


@cuda.jit
def matmul(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    a_tile = cuda.shared.array((TILE, TILE), float32)
    b_tile = cuda.shared.array((TILE, TILE), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    column, row = cuda.grid(2)
    total = 0.0
    for start in range(0, len(a), TILE):
        a_tile[y, x] = a[row, start + x]
        b_tile[y, x] = b[start + y, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        cuda.syncthreads()
    c[row, column] = total


def seconds(launch: Callable[..., None], *arguments: object) -> float:
    start = time.perf_counter()
    launch(*arguments)
    return time.perf_counter() - start


def main() -> None:
    millions = [int(count) / 1e6 for count in sys.argv[1:]]
    x = (np.arange(THREADS) % 7).astype(np.float32)
    a = x.reshape(TILE, TILE)
    print(f"Numba {numba.__version__}", flush=True)

    for _ in sys.stdin:
        y, sums, c = np.ones_like(x), np.zeros(1, np.float32), np.zeros_like(a)
        times = [
            seconds(saxpy[1, THREADS], 2, x, y),
            seconds(reduce[1, THREADS], x, sums),
            seconds(matmul[(1, 1), (TILE, TILE)], a, a, c),
        ]
        for result, expected in [(y, 2 * x + 1), (sums, x.sum()), (c, a @ a)]:
            np.testing.assert_array_equal(result, expected)
        print(statistics.mean(t / m for t, m in zip(times, millions, strict=True)), flush=True)


if __name__ == "__main__":
    main()
