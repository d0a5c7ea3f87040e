// Every kernel here takes three buffers of N ints: `in` is read-only and holds i * 37 % 101,
// `out` starts uninitialised, and `state` starts as zeros. Each gets 1024 bytes of dynamic shared
// memory, and a cooperative launch.
//
// The tests read the macros below from the source. A bug's finding must name a line marked FOUND.
#pragma once

constexpr int N = 4096;

#define BUFFERS const int *in, int *out, int *state
#define TID int(threadIdx.x)
#define GID int(blockIdx.x * blockDim.x + threadIdx.x)
#define FULL 0xffffffffu

// A kernel that is right with `bug` false, and has a fault of `kind` with it true.
#define TWINS(name, kind, blocks, threads)                                                  \
    template <bool bug> __device__ __forceinline__ void name(BUFFERS);                      \
    extern "C" __global__ void name##_bug(BUFFERS) { name<true>(in, out, state); }          \
    extern "C" __global__ void name##_ok(BUFFERS) { name<false>(in, out, state); }          \
    template <bool bug> __device__ __forceinline__ void name(BUFFERS)

// A kernel that is right.
#define SOUND(name, blocks, threads) extern "C" __global__ void name##_ok(BUFFERS)
