// error[race]: a proxy fence is for global memory, and the stores are to shared.
#include "hopper.h"

__global__ void kernel(PARAMETERS) {
  __shared__ Tile tile;
  Product p;
  fill(tile, 0);  // FOUND
  if (bug) asm volatile("fence.proxy.async.global;" ::: "memory");
  if (!bug) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  p.start(tile), p.wait();  // FOUND
  out[threadIdx.x] = p.d[0];
}

int main(int arguments, char **) {
  return run(arguments, kernel, 1, [](int thread) { return product(thread, 0); });
}
