// error[race]: a block's own barrier does not order its neighbour's stores.
#include "hopper.h"

__global__ __cluster_dims__(2) void kernel(PARAMETERS) {
  __shared__ float own[THREADS];
  float *theirs = (float *)__cluster_map_shared_rank(own, blockIdx.x ^ 1);
  own[threadIdx.x] = -1;
  cluster_sync();
  theirs[threadIdx.x] = blockIdx.x * THREADS + threadIdx.x;  // FOUND
  if (bug) __syncthreads();
  if (!bug) cluster_sync();
  out[blockIdx.x * THREADS + threadIdx.x] = own[threadIdx.x];  // FOUND
  cluster_sync();
}

int main(int arguments, char **) {
  return run(arguments, kernel, 2, [](int thread) { return thread ^ THREADS; });
}
