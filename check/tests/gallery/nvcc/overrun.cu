// error[out-of-bounds]: the last thread is one past the end.
#include "gallery.h"

__global__ void fill(int *x, int last) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i <= last) x[i] = i;  // FOUND
}

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x;
  cudaMalloc(&x, 1000 * sizeof(int));  // FOUND
  fill<<<4, 256>>>(x, bug ? 1000 : 999);  // FOUND
  // A GPU does not notice, so neither must later work.
  return cudaFree(x);
}
