# error[out-of-bounds]: the grid is rounded up, and nothing stops the spare threads.
import sys

import numpy as np
from numba import cuda

bug = len(sys.argv) > 1


@cuda.jit
def clear(x, count):
    i = cuda.grid(1)
    if i < count:
        x[i] = 0  # FOUND


x = cuda.device_array(1000, np.float32)  # FOUND
clear[4, 256](x, 1024 if bug else 1000)  # FOUND
cuda.synchronize()
