// Each program of the gallery has a bug when it is given an argument, and is sound without one.
// Its first line names the finding, which must show every line that is marked FOUND.
#pragma once

#include <atomic>
#include <cstdio>
#include <vector>
#include <cuda_runtime.h>

constexpr int N = 1024;
constexpr size_t BYTES = N * sizeof(int);

inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, flags);
  return stream;
}

// Makes later work on one stream wait for the work so far on another.
inline void order(cudaStream_t earlier, cudaStream_t later) {
  cudaEvent_t event;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  cudaEventRecord(event, earlier);
  cudaStreamWaitEvent(later, event);
  cudaEventDestroy(event);
}

// Zeros, once they are there.
inline int *zeros() {
  int *memory;
  cudaMalloc(&memory, BYTES);
  cudaMemset(memory, 0, BYTES);
  cudaDeviceSynchronize();
  return memory;
}
