// warning[race]: a product follows a write to its accumulator with no `wgmma.fence`.
#include "hopper.h"

__global__ void kernel(PARAMETERS) {
  __shared__ Tile tile;
  __shared__ Barrier full;
  Product p;
  full.init();
  full.expect(), load(tile, map, 0, full), full.wait(0);
  p.d[0] = threadIdx.x;
  if (!bug) p.fence();
  p.add(tile);  // FOUND
  p.wait();
  out[threadIdx.x] = p.d[0];
}

int main(int arguments, char **) {
  return run(arguments, kernel, 1, [](int thread) { return thread + product(thread, 0); });
}
