// error[deadlock]: a barrier counts on every thread, and only one arrives.
#include "hopper.h"

__global__ void kernel(PARAMETERS) {
  __shared__ Tile tile;
  __shared__ Barrier full;
  full.init(bug ? THREADS : 1);
  full.expect(), load(tile, map, 0, full);
  full.wait(0);  // FOUND
  out[threadIdx.x] = tile.at[threadIdx.x % 8];
}

int main(int arguments, char **) {
  return run(arguments, kernel, 1, [](int thread) { return input(0, thread % 8); });
}
