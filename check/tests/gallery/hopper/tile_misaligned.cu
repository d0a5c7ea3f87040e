// error[misaligned]: a tile does not start at a multiple of 128 bytes.
#include "hopper.h"

__global__ void kernel(PARAMETERS) {
  __shared__ Tile room[2];
  __shared__ Barrier full;
  __half *tile = room->at + (bug ? 8 : 0);
  full.init();
  full.expect(), load(*(Tile *)tile, map, 0, full), full.wait(0);  // FOUND
  out[threadIdx.x] = tile[threadIdx.x % 8];
}

int main(int arguments, char **) {
  return run(arguments, kernel, 1, [](int thread) { return input(0, thread % 8); });
}
