// error[race]: a barrier expects the bytes of one copy, so the block may exit before the other lands.
#include "hopper.h"

__global__ void kernel(PARAMETERS) {
  __shared__ Tile tiles[2];
  __shared__ Barrier full;
  full.init();
  full.expect(bug ? TILE_BYTES : 2 * TILE_BYTES), load(tiles[0], map, 0, full);
  load(tiles[1], map, 1, full);  // FOUND
  full.wait(0);
  out[threadIdx.x] = tiles[0].at[threadIdx.x % 8];
}

int main(int arguments, char **) {
  return run(arguments, kernel, 1, [](int thread) { return input(0, thread % 8); });
}
