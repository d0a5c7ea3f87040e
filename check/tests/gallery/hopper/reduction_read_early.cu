// error[race]: a sum is read before the wait for a neighbour's `red.async`.
#include "hopper.h"

__global__ __cluster_dims__(2) void kernel(PARAMETERS) {
  __shared__ int sums[THREADS];
  __shared__ Barrier full;
  uint32_t sum = shared(&sums[threadIdx.x]), barrier = shared(&full);
  sums[threadIdx.x] = threadIdx.x;
  full.init(), full.expect(sizeof sums), cluster_sync();
  asm("mapa.shared::cluster.u32 %0, %0, %2; mapa.shared::cluster.u32 %1, %1, %2;" : "+r"(sum), "+r"(barrier) : "r"(blockIdx.x ^ 1));
  asm volatile("red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%0], 1, [%1];"
               ::"r"(sum), "r"(barrier) : "memory");
  if (!bug) full.wait(0);
  out[blockIdx.x * THREADS + threadIdx.x] = sums[threadIdx.x];  // FOUND
  full.wait(0), cluster_sync();
}

int main(int arguments, char **) {
  return run(arguments, kernel, 2, [](int thread) { return thread % THREADS + 1; });
}
