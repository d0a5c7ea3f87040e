// error[race]: a stage's second use waits for the wrong phase, which has already ended.
#include "hopper.h"

__global__ void kernel(PARAMETERS) {
  __shared__ Tile tile;
  __shared__ Barrier full;
  full.init(2);
  full.expect(), full.expect(0), load(tile, map, 0, full), full.wait(0);
  __syncthreads();
  full.expect(), load(tile, map, 1, full);  // FOUND
  if (!bug) full.expect(0);
  full.wait(bug ? 0 : 1);
  out[threadIdx.x] = tile.at[threadIdx.x % 8];  // FOUND
}

int main(int arguments, char **) {
  return run(arguments, kernel, 1, [](int thread) { return input(SIDE, thread % 8); });
}
