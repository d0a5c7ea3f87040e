// error[deadlock]: a barrier expects more bytes than are copied.
#include "hopper.h"

__global__ void kernel(PARAMETERS) {
  __shared__ Tile tile;
  __shared__ Barrier full;
  full.init();
  full.expect(bug ? 2 * TILE_BYTES : TILE_BYTES), load(tile, map, 0, full);
  full.wait(0);  // FOUND
  out[threadIdx.x] = tile.at[threadIdx.x % 8];
}

int main(int arguments, char **) {
  return run(arguments, kernel, 1, [](int thread) { return input(0, thread % 8); });
}
