// error[swizzle]: a descriptor names another swizzle than the tensor map.
#include "hopper.h"

__global__ void kernel(PARAMETERS) {
  __shared__ Tile tile;
  __shared__ Barrier full;
  Product p;
  full.init();
  full.expect(), load(tile, map, 0, full), full.wait(0);
  p.start(tile, bug ? 2 : 1), p.wait();  // FOUND
  out[threadIdx.x] = p.d[0];
}

int main(int arguments, char **) {
  return run(arguments, kernel, 1, [](int thread) { return product(thread, 0); });
}
