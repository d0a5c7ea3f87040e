// Kernels for the simulator's tests. Each is correct unless its last argument says otherwise.

#include <assert.h>

extern "C" __global__ void increment(const int* x, int* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] + 1;
}

extern "C" __global__ void reverse(const int* x, int* y, int skip_barrier) {
    __shared__ int tile[64];
    tile[threadIdx.x] = 0;
    __syncthreads();
    tile[threadIdx.x] = x[threadIdx.x];
    if (!skip_barrier) __syncthreads();
    y[threadIdx.x] = tile[63 - threadIdx.x];
}

extern "C" __global__ void require(const int* x, int* y, int expected) {
    assert(x[0] == expected);
}

extern "C" __global__ void spin(const volatile int* x, int* y, int until) {
    while (x[0] != until) {}
}

extern "C" __global__ void gather(const int* x, int* y, int start) {
    y[threadIdx.x] = x[start + threadIdx.x];
}
