// error[uninitialised]: a sum starts from whatever the memory held.
#include "gallery.h"

__global__ void add(int *sum, const int *x) { sum[threadIdx.x] += x[threadIdx.x]; }  // FOUND

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x = zeros(), *sum;
  cudaMalloc(&sum, BYTES);  // FOUND
  if (!bug) cudaMemset(sum, 0, BYTES);
  add<<<1, N>>>(sum, x);  // FOUND
  cudaFree(x);
  cudaFree(sum);
}
