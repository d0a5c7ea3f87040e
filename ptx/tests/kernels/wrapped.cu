// Atomics and shuffles in functions of their own, as debug builds have them.
#include "gallery/gallery.cuh"

__device__ __noinline__ int swap_if(int* at, int expected, int value) { return atomicCAS(at, expected, value); }
__device__ __noinline__ void raise_to(int* at, int value) { atomicMax(at, value); }
__device__ __noinline__ int neighbour(unsigned mask, int value) { return __shfl_xor_sync(mask, value, 1); }
__device__ __noinline__ void meet() { __syncthreads(); }

SOUND(load_primes_a_wrapped_swap, 4, 64) {
    int old = state[TID % 3], assumed;
    do {
        assumed = old;
        old = swap_if(&state[TID % 3], assumed, assumed + in[GID]);
    } while (old != assumed);
}

TWINS(load_guards_a_wrapped_maximum, Race, 4, 64) {
    if (state[TID % 5] < in[GID]) raise_to(&state[(TID + bug) % 5], in[GID]);  // FOUND
}

TWINS(wrapped_shuffle_is_skipped, WarpMask, 1, 32) {
    int value = in[TID];
    if (TID < 16) value = neighbour(bug ? FULL : 0xffffu, value);  // FOUND
    out[TID] = value;
}

TWINS(wrapped_barrier_is_skipped, BarrierDivergence, 1, 64) {
    if (!bug || TID < 32) meet();  // FOUND
    out[TID] = in[TID];
}

__device__ __noinline__ int walk(const int* at, int steps) {
    return steps == 0 ? *at : walk(at + 1000, steps - 1) * 3 + walk(at, steps - 1);
}

TWINS(recursion_walks_off_the_end, OutOfBounds, 1, 4) {
    out[TID] = walk(in, in[0] + (bug ? 5 : 4));  // FOUND
}
