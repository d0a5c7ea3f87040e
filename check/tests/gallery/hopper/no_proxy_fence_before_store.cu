// error[race]: only the copying thread fences, and before the others have stored.
#include "hopper.h"

__global__ void kernel(PARAMETERS) {
  __shared__ alignas(16) float staged[THREADS];
  staged[threadIdx.x] = threadIdx.x;  // FOUND
  if (!bug || threadIdx.x == 0) proxy_fence();
  __syncthreads();
  store(out, staged);  // FOUND
  wait_for_stores();
}

int main(int arguments, char **) {
  return run(arguments, kernel, 1, [](int thread) { return thread; });
}
