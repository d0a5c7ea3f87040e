// error[race]: a product reads what threads have stored, with no proxy fence between.
#include "hopper.h"

__global__ void kernel(PARAMETERS) {
  __shared__ Tile tile;
  Product p;
  fill(tile, 0);  // FOUND
  if (!bug) proxy_fence();
  __syncthreads();
  p.start(tile), p.wait();  // FOUND
  out[threadIdx.x] = p.d[0];
}

int main(int arguments, char **) {
  return run(arguments, kernel, 1, [](int thread) { return product(thread, 0); });
}
