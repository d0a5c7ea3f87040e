// error[race]: only the thread that copies waits, and all read.
#include "hopper.h"

__global__ void kernel(PARAMETERS) {
  __shared__ Tile tile;
  __shared__ Barrier full;
  full.init();
  full.expect(), load(tile, map, 0, full), full.wait(0);
  __syncthreads();
  full.expect(), load(tile, map, 1, full);  // FOUND
  if (bug && threadIdx.x == 0) full.wait(1);
  if (!bug) full.wait(1);
  out[threadIdx.x] = tile.at[threadIdx.x % 8];  // FOUND
}

int main(int arguments, char **) {
  return run(arguments, kernel, 1, [](int thread) { return input(SIDE, thread % 8); });
}
