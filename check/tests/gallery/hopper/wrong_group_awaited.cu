// error[race]: a wait leaves the very product pending whose result is read.
#include "hopper.h"

__global__ void kernel(PARAMETERS) {
  __shared__ Tile tile;
  __shared__ Barrier full;
  Product p;
  full.init();
  full.expect(), load(tile, map, 0, full), full.wait(0);
  p.start(tile);
  p.add(tile);  // FOUND
  if (bug) p.wait<1>();
  if (!bug) p.wait<0>();
  out[threadIdx.x] = p.d[0];  // FOUND
  p.wait();
}

int main(int arguments, char **) {
  return run(arguments, kernel, 1, [](int thread) { return 2 * product(thread, 0); });
}
