// error[race]: an accumulator is read before the wait for its product.
#include "hopper.h"

__global__ void kernel(PARAMETERS) {
  __shared__ Tile tile;
  __shared__ Barrier full;
  Product p;
  full.init();
  full.expect(), load(tile, map, 0, full), full.wait(0);
  p.start(tile);  // FOUND
  if (!bug) p.wait();
  out[threadIdx.x] = p.d[0];  // FOUND
  p.wait();
}

int main(int arguments, char **) {
  return run(arguments, kernel, 1, [](int thread) { return product(thread, 0); });
}
