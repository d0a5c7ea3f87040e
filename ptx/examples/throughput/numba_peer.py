"""Threads a second of Numba's CUDA simulator, on the kernels of the `throughput` example."""

import os
import statistics
import time
from collections.abc import Callable

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

import numpy as np
from numba import cuda, float32


@cuda.jit
def saxpy(a: float, x: np.ndarray, y: np.ndarray) -> None:
    i = cuda.grid(1)
    if i < x.size:
        y[i] = a * x[i] + y[i]


@cuda.jit
def reduce(x: np.ndarray, sums: np.ndarray) -> None:
    partial = cuda.shared.array(256, float32)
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


def report(name: str, launch: Callable[[], None]) -> None:
    def seconds() -> float:
        start = time.perf_counter()
        launch()
        return time.perf_counter() - start

    print(f"{name:8} {ones.size / statistics.median(seconds() for _ in range(5)):9.0f} threads/s")


ones, y, sums = np.ones(1024, np.float32), np.zeros(1024, np.float32), np.zeros(4, np.float32)
report("saxpy", lambda: saxpy[4, 256](2, ones, y))
report("reduce", lambda: reduce[4, 256](ones, sums))
assert (y == 10).all() and (sums == 256).all()
