# error[race]: NumPy reads a pinned array before its download has arrived.
import sys

import numpy as np
from numba import cuda

bug = len(sys.argv) > 1


@cuda.jit
def count(x):
    x[cuda.threadIdx.x] = cuda.threadIdx.x


stream = cuda.stream()
x, result = cuda.device_array(256, np.float32), cuda.pinned_array(256, np.float32)
count[1, 256, stream](x)
x.copy_to_host(result, stream=stream)  # FOUND
if not bug:
    stream.synchronize()
print(result.sum())  # FOUND
