// error[race]: a copy refills a stage while a product still reads it.
#include "hopper.h"

__global__ void kernel(PARAMETERS) {
  __shared__ Tile tile;
  __shared__ Barrier full;
  Product p;
  full.init();
  full.expect(), load(tile, map, 0, full), full.wait(0);
  p.start(tile);  // FOUND
  if (!bug) p.wait();
  __syncthreads();
  full.expect(), load(tile, map, 1, full);  // FOUND
  full.wait(1);
  p.start(tile), p.wait();
  out[threadIdx.x] = p.d[0];
}

int main(int arguments, char **) {
  return run(arguments, kernel, 1, [](int thread) { return product(thread, 0) + product(thread, 1); });
}
