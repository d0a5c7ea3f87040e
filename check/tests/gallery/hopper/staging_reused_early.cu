// error[race]: threads refill what a bulk store may still be reading.
#include "hopper.h"

__global__ void kernel(PARAMETERS) {
  __shared__ alignas(16) float staged[THREADS];
  staged[threadIdx.x] = threadIdx.x;
  proxy_fence(), __syncthreads();
  store(out, staged);  // FOUND
  if (!bug) wait_for_stores();
  __syncthreads();
  *(volatile float *)&staged[threadIdx.x] = -1;  // FOUND
  wait_for_stores();
}

int main(int arguments, char **) {
  return run(arguments, kernel, 1, [](int thread) { return thread; });
}
