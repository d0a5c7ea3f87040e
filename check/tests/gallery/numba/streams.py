# error[race]: a kernel starts before its input, which another stream uploads, has arrived.
import sys

import numpy as np
from numba import cuda

bug = len(sys.argv) > 1


@cuda.jit
def double(x):
    x[cuda.threadIdx.x] *= 2  # FOUND


copies, compute = cuda.stream(), cuda.stream()
x = cuda.to_device(np.zeros(256, np.float32))
x.copy_to_device(np.ones(256, np.float32), stream=copies)  # FOUND
if not bug:
    copies.synchronize()
double[1, 256, compute](x)  # FOUND
cuda.synchronize()
