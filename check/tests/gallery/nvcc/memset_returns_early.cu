// error[race]: `cudaMemset` returns before it has run.
#include "gallery.h"

__global__ void add(int *sum, const int *x) { sum[threadIdx.x] += x[threadIdx.x]; }  // FOUND

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x = zeros(), *sum = zeros();
  cudaMemset(sum, 0, BYTES);  // FOUND
  if (!bug) cudaStreamSynchronize(nullptr);
  add<<<1, N, 0, new_stream()>>>(sum, x);  // FOUND
  cudaFree(x);
  cudaFree(sum);
}
