# error[out-of-bounds]: an index comes from a function in CUDA C, which is linked into the kernel.
import sys

import numpy as np
from numba import cuda

bug = len(sys.argv) > 1

source = cuda.CUSource('extern "C" __device__ int after(int* out, int i) { *out = i + 1; return 0; }')
after = cuda.declare_device("after", "int32(int32)", link=source)


@cuda.jit
def mark_next(x):
    x[after(cuda.threadIdx.x)] = 1  # FOUND


x = cuda.to_device(np.zeros(8, dtype=np.int32))
mark_next[1, 8 if bug else 7](x)  # FOUND
assert x.copy_to_host().sum() == 7
