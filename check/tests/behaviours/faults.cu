// The device's heap, and which faults stick to a context.
#include "behaviours.h"

#include <cassert>

namespace {

__global__ void trap() { __trap(); }
__global__ void require(bool holds) { assert(holds); }
__global__ void store(int *address) { *address = 1; }

__global__ void store_shared(int index, int *out) {
  __shared__ volatile int tile[8];
  tile[0] = 5;
  tile[index] = 1;
  *out = tile[0];
}

__global__ void allocate(int **block, size_t bytes, int *out) {
  *block = (int *)malloc(bytes);
  if (*block) **block = 17;
  *out = *block ? int((size_t)*block % 16) : -1;
}

__global__ void release(int **block, int *out) {
  *out = *block ? **block : -1;
  free(*block);
}

void show_aftermath() {
  void *memory;
  cudaStream_t stream;
  int number;
  show("launch", {launched()});
  show("wait", {cudaDeviceSynchronize(), cuCtxSynchronize()});
  show("last error", {cudaGetLastError(), cudaGetLastError()});
  show("later work", {cudaMalloc(&memory, 4), cudaStreamCreate(&stream), cudaStreamQuery(nullptr), (nothing<<<1, 1>>>(), launched())});
  show("later questions", {cudaGetDevice(&number), cudaGetDeviceCount(&number), cudaDeviceGetAttribute(&number, cudaDevAttrWarpSize, 0)});
}

} // namespace

GROUP(heap) {
  int *out = zeros(), **block = (int **)zeros();
  show("set the limit", {cudaDeviceSetLimit(cudaLimitMallocHeapSize, 16 << 20)});
  allocate<<<1, 1>>>(block, 100, out);
  show("a block is aligned", {fetch(out)});
  release<<<1, 1>>>(block, out);
  show("a block outlives its kernel", {fetch(out)});
  allocate<<<1, 1>>>(block, 64 << 20, out);
  show("null past the limit", {fetch(out)});
  release<<<1, 1>>>(block, out);
  show("free null", {cudaDeviceSynchronize()});
  show("set the limit after use", {cudaDeviceSetLimit(cudaLimitMallocHeapSize, 32 << 20)});
}

GROUP(small_overruns) {
  int *memory = zeros(10);
  store<<<1, 1>>>(memory + 10);
  show("global memory", {cudaDeviceSynchronize()});
  store_shared<<<1, 1>>>(8, memory);
  show("shared memory", {cudaDeviceSynchronize(), fetch(memory)});
  int *freed = zeros(10);
  cudaFree(freed);
  store<<<1, 1>>>(freed);
  show("freed memory beside live memory", {cudaDeviceSynchronize()});
}

GROUP(fault_trap) {
  trap<<<1, 1>>>();
  show_aftermath();
}

GROUP(fault_assertion) {
  require<<<1, 1>>>(false);
  show_aftermath();
}

GROUP(fault_null) {
  int *memory = zeros(), value;
  cudaEvent_t event = new_event();
  store<<<1, 1>>>(nullptr);
  show_aftermath();
  show("earlier objects", {cudaMemcpy(&value, memory, 4, cudaMemcpyDefault), cudaEventRecord(event), cudaEventDestroy(event), cudaFree(memory)});
  show("reset", {cudaDeviceReset()});
}

GROUP(fault_misaligned) {
  store<<<1, 1>>>((int *)((char *)zeros() + 2));
  show_aftermath();
}

GROUP(fault_far_shared) {
  store_shared<<<1, 1>>>(1 << 20, zeros());
  show("wait", {cudaDeviceSynchronize()});
}
