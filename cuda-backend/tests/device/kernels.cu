#include <cooperative_groups.h>

extern "C" __global__ void add(int* values, int amount) {
  values[blockIdx.x * blockDim.x + threadIdx.x] += amount;
}

// Counts down, and sets the flag while there is more to do.
extern "C" __global__ void count_down(int* left, bool* again) { *again = --*left > 0; }

// Keeps its queue busy until the host writes to `gate`.
extern "C" __global__ void hold(const volatile int* gate) {
  while (*gate == 0) {}
}

extern "C" __global__ void crash() { __trap(); }

extern "C" __global__ void __launch_bounds__(64) narrow() {}

// Sums 0 to n - 1 by way of dynamic shared memory.
extern "C" __global__ void sum_shared(int* sum, int n) {
  extern __shared__ int staged[];
  for (int i = threadIdx.x; i < n; i += blockDim.x) staged[i] = i;
  __syncthreads();
  for (int i = threadIdx.x; i < n; i += blockDim.x) atomicAdd(sum, staged[n - 1 - i]);
}

// Each block reports how many blocks had arrived once all had.
extern "C" __global__ void meet(int* counts) {
  if (threadIdx.x == 0) atomicAdd(counts, 1);
  cooperative_groups::this_grid().sync();
  if (threadIdx.x == 0) counts[1 + blockIdx.x] = counts[0];
}
