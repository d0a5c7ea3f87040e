// Small behaviours of CUDA's driver and runtime, each printed as one `name: result` line.
// No result depends on the GPU's model, on an address or on timing.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <string>
#include <thread>
#include <vector>

// One value on a line. Errors are shown by name.
struct Value {
  std::string text;
  Value(cudaError_t error) : text(cudaGetErrorName(error)) {}
  Value(CUresult error) {
    const char *name = nullptr;
    text = cuGetErrorName(error, &name) == CUDA_SUCCESS ? name : std::to_string(error);
  }
  Value(bool holds) : text(holds ? "yes" : "no") {}
  Value(const char *words) : text(words ? words : "null") {}
  Value(std::string words) : text(words) {}
  template <class Number> Value(Number number) : text(std::to_string((long long)number)) {}
};

// Prints a line. A braced list is evaluated from left to right, so a call may precede its result.
void show(const std::string &name, std::initializer_list<Value> values);

// Behaviours that run in a process of their own.
struct Group {
  Group(const char *name, void (*run)());
};

#define GROUP(name)                                                                                \
  static void name##_run();                                                                        \
  static Group name##_group(#name, name##_run);                                                    \
  static void name##_run()

// Holds a stream until it is opened, so that the work behind it is known to be pending.
class Gate {
public:
  explicit Gate(cudaStream_t stream) { cudaLaunchHostFunc(stream, hold, this); }
  ~Gate() {
    open();
    cudaDeviceSynchronize();
  }
  void open() { is_open = true; }
  std::atomic<bool> is_open{false};

private:
  // Gives up after five seconds, so that an unexpected wait costs one line and not the group.
  static void CUDART_CB hold(void *gate) {
    for (int waited = 0; waited < 5000 && !static_cast<Gate *>(gate)->is_open; waited++)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
};

// The last error, which a helper would otherwise leave for the next line.
inline cudaError_t launched() { return cudaGetLastError(); }

// Device memory of `count` zeros.
inline int *zeros(size_t count = 64) {
  int *memory = nullptr;
  cudaMalloc(&memory, count * sizeof(int));
  cudaMemset(memory, 0, count * sizeof(int));
  cudaDeviceSynchronize();
  return memory;
}

// The value at an address, once all work is done.
inline int fetch(const int *address) {
  int value = -1;
  cudaDeviceSynchronize();
  cudaMemcpy(&value, address, sizeof value, cudaMemcpyDefault);
  return value;
}

inline cudaStream_t new_stream(unsigned flags = cudaStreamDefault) {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, flags);
  return stream;
}

inline cudaEvent_t new_event(unsigned flags = cudaEventDefault) {
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, flags);
  return event;
}

// Appends a decimal digit, so that a value records the order of launches.
__global__ void append(int *number, int digit);
__global__ void nothing();
