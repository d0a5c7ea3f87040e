// error[race]: a block exits while its neighbour may still read its shared memory.
#include "hopper.h"

__global__ __cluster_dims__(2) void kernel(PARAMETERS) {
  __shared__ float own[THREADS];
  float *theirs = (float *)__cluster_map_shared_rank(own, blockIdx.x ^ 1);
  own[threadIdx.x] = blockIdx.x * THREADS + threadIdx.x;
  cluster_sync();
  if (blockIdx.x == 0 && threadIdx.x == 0) out[0] = theirs[0];  // FOUND
  if (!bug) cluster_sync();
}

int main(int arguments, char **) {
  return run(arguments, kernel, 2, [](int thread) { return thread == 0 ? THREADS : 0; });
}
