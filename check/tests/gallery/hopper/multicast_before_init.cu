// error[race]: a multicast may reach a neighbour's barrier before that is initialised.
#include "hopper.h"

__global__ __cluster_dims__(2) void kernel(PARAMETERS) {
  __shared__ Tile tile;
  __shared__ Barrier full;
  cluster_sync();
  full.init(), full.expect();
  if (!bug) cluster_sync();
  // The neighbour is only likely to be ready.
  for (int i = 0; i < 16 && blockIdx.x == 0; i++) __nanosleep(1000);
  multicast(tile, map, 0, full);  // FOUND
  full.wait(0);
  out[blockIdx.x * THREADS + threadIdx.x] = tile.at[threadIdx.x % 8];
  cluster_sync();
}

int main(int arguments, char **) {
  return run(arguments, kernel, 2, [](int thread) { return input(0, thread % 8); });
}
