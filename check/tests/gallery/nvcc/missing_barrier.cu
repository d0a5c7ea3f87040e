// error[race]: threads read shared memory that others have yet to write.
#include "gallery.h"

__global__ void reverse(int *x, bool waits) {
  __shared__ int tile[N];
  tile[threadIdx.x] = x[threadIdx.x] + threadIdx.x;  // FOUND
  if (waits) __syncthreads();
  x[threadIdx.x] = tile[N - 1 - threadIdx.x];  // FOUND
}

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x = zeros();
  reverse<<<1, N>>>(x, !bug);
  cudaFree(x);
}
