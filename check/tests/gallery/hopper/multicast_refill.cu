// error[race]: a multicast refills a stage that only its own block has finished with.
#include "hopper.h"

__global__ __cluster_dims__(2) void kernel(PARAMETERS) {
  __shared__ Tile tile;
  __shared__ Barrier full;
  full.init(), full.expect(), cluster_sync();
  multicast(tile, map, 0, full), full.wait(0);
  __syncthreads();
  full.expect(), cluster_sync();
  float first = tile.at[threadIdx.x % 8];  // FOUND
  if (bug) __syncthreads();
  if (!bug) cluster_sync();
  multicast(tile, map, 1, full);  // FOUND
  full.wait(1);
  out[blockIdx.x * THREADS + threadIdx.x] = first + (float)tile.at[threadIdx.x % 8];
  cluster_sync();
}

int main(int arguments, char **) {
  return run(arguments, kernel, 2, [](int thread) { return input(0, thread % 8) + input(SIDE, thread % 8); });
}
