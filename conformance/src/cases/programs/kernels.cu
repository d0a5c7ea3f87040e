// The kernels of the program cases. All are deterministic.

#include <cooperative_groups.h>

// One thread, in order, so the result is defined however the arrays overlap. Results stay in -3..=7,
// where they make good offsets and counts.
__device__ void blend_in_order(int *to, const int *from, int addend, int n) {
#pragma unroll 1
    for (int i = 0; i < n; i++) to[i] = (3u * to[i] + from[i] + addend + 1000) % 11 - 3;
}

extern "C" __global__ void blend(int *to, const int *from, int addend, int n) { blend_in_order(to, from, addend, n); }

struct Pair {
    int *arrays[2];
    short addend;
};

extern "C" __global__ void blend_pair(Pair pair, int n) { blend_in_order(pair.arrays[0], pair.arrays[1], pair.addend, n); }

// Indexing takes the parameter's address, which hides its pointers from the rewriter.
extern "C" __global__ void blend_opaque(const __grid_constant__ Pair pair, int n) {
    blend_in_order(pair.arrays[n < 0], pair.arrays[n >= 0], pair.addend, n);
}

extern "C" __global__ void count_down(int *left, bool *more) { *more = --*left > 0; }

// Appends `value` to the list in log[1..], whose length is log[0].
extern "C" __global__ void append(int *log, int capacity, int value) {
    if (log[0] + 1 < capacity) log[++log[0]] = value;
}

extern "C" __global__ void add_optional(int *to, const int *maybe) { *to += maybe ? *maybe : 100; }

extern "C" __global__ void count_threads(int *total) { atomicAdd(total, 1); }

extern "C" __global__ void multiply_pair(int *product, const int *pair) { *product = pair[0] * pair[1]; }

// The result counts the launches so far, of this entry and of any copy of it.
__device__ int launches;
extern "C" __global__ void number_launch(int *number) { *number = ++launches; }

// Each block passes its number through the far end of its shared memory, and then reads its neighbour's.
extern "C" __global__ void rotate_blocks(int *numbers, int *rotated, int shared_words) {
    extern __shared__ volatile int shared[];
    shared[shared_words - 1] = blockIdx.x;
    numbers[blockIdx.x] = shared[shared_words - 1];
    cooperative_groups::this_grid().sync();
    rotated[blockIdx.x] = numbers[(blockIdx.x + 1) % gridDim.x];
}
