#include <cuda_fp16.h>

extern "C" __global__ void squares(__half* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = __int2half_rn(i * i % 1021);
}
