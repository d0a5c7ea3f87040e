// Bounds, alignment, access rights and initialisation.
#include "gallery.cuh"
#include <cassert>
#include <cuda_pipeline.h>

TWINS(guard_off_by_one, OutOfBounds, 17, 256) {
    if (GID < N + bug) out[GID] = GID;  // FOUND
}

TWINS(stencil_reads_before_start, OutOfBounds, 2, 64) {
    out[GID] = in[GID] + (bug || GID > 0 ? in[GID - 1] : 0);  // FOUND
}

TWINS(wrong_row_pitch, OutOfBounds, 64, 64) {
    out[GID] = in[TID * (bug ? 65 : 64) + blockIdx.x];  // FOUND
}

TWINS(vector_tail, OutOfBounds, 5, 256) {
    if (GID * 4 < N + bug) ((int4*)out)[GID] = ((const int4*)in)[GID];  // FOUND
}

TWINS(atomic_past_the_bins, OutOfBounds, 1, 128) {
    atomicAdd(&state[N - (bug ? 100 : 101) + in[TID]], 1);  // FOUND
}

TWINS(null_pointer, OutOfBounds, 1, 32) {
    int** table = (int**)state;
    if (!bug || TID != 5) table[TID] = out;
    __syncthreads();
    table[TID ^ 1][TID] = 1;  // FOUND
    __syncthreads();
    table[TID] = nullptr;
}

TWINS(shared_into_its_neighbour, OutOfBounds, 1, 64) {
    __shared__ int first[64], second[64];
    first[TID] = in[TID];
    second[TID] = in[TID + 64];
    __syncthreads();
    out[TID] = first[bug ? TID + 1 : (TID + 1) % 64] + second[63 - TID];  // FOUND
}

TWINS(dynamic_shared_too_small, OutOfBounds, 1, 256) {
    extern __shared__ int dynamic[];
    dynamic[TID * (bug ? 2 : 1)] = in[TID];  // FOUND
    __syncthreads();
    out[TID] = dynamic[TID & ~1];
}

TWINS(local_array_overrun, OutOfBounds, 1, 32) {
    int counts[8] = {};
    for (int i = 0; i < 4; i++) counts[in[TID + i] % (bug ? 9 : 8)]++;  // FOUND
    out[TID] = counts[TID % 8];
}

__constant__ int primes[6] = {2, 3, 5, 7, 11, 13};
TWINS(constant_table_overrun, OutOfBounds, 1, 32) {
    out[TID] = primes[TID % (bug ? 7 : 6)];  // FOUND
}

__device__ int module_scratch[32];
TWINS(module_variable_overrun, OutOfBounds, 1, 64) {
    if (TID < 32 + bug) module_scratch[TID] = in[TID];  // FOUND
    __syncthreads();
    out[TID] = module_scratch[TID / 2];
}

TWINS(misaligned_vector, Misaligned, 1, 32) {
    int4 v = *(const int4*)(in + TID * 4 + (bug ? 1 : 4));  // FOUND
    out[TID] = v.x + v.y + v.z + v.w;
}

TWINS(misaligned_shared_word, Misaligned, 1, 32) {
    extern __shared__ int dynamic[];
    int* word = (int*)((char*)dynamic + (bug ? 2 : 4)) + TID;
    *word = in[TID];  // FOUND
    __syncthreads();
    out[TID] = word[TID % 2 ? -1 : 1];
}

TWINS(write_to_input, ReadOnly, 1, 32) {
    (bug ? const_cast<int*>(in) : out)[TID] = in[TID] * 2;  // FOUND
}

TWINS(accumulate_into_output, Uninitialised, 2, 64) {
    out[GID] = (bug ? out[GID] : 0) + in[GID];  // FOUND
}

TWINS(atomic_on_unset_total, Uninitialised, 2, 64) {
    atomicAdd(bug ? out : state, in[GID]);  // FOUND
}

TWINS(reduction_over_unset_tail, Uninitialised, 1, 64) {
    __shared__ int partial[64];
    if (!bug || TID < 50) partial[TID] = TID < 50 ? in[TID] : 0;
    __syncthreads();
    for (int step = 32; step > 0; step /= 2) {
        if (TID < step) partial[TID] += partial[TID + step];  // FOUND
        __syncthreads();
    }
    out[TID] = partial[0];
}

TWINS(histogram_never_cleared, Uninitialised, 1, 64) {
    __shared__ int bins[8];
    if (!bug && TID < 8) bins[TID] = 0;
    __syncthreads();
    atomicAdd(&bins[in[TID] % 8], 1);  // FOUND
    __syncthreads();
    out[TID] = bins[TID % 8];
}

TWINS(branch_on_unset_flag, Uninitialised, 1, 64) {
    __shared__ int found;
    if (!bug && TID == 0) found = 0;
    __syncthreads();
    if (in[TID] > 1000) found = TID;
    __syncthreads();
    if (found == 0) out[TID] = 1;  // FOUND
}

TWINS(unset_index, Uninitialised, 1, 32) {
    if (!bug || TID != 5) out[TID] = 31 - TID;
    __syncthreads();
    state[TID] = in[out[TID ^ 1]];  // FOUND
}

TWINS(copy_read_before_its_wait, Race, 1, 64) {
    __shared__ int stage[2][64];
    for (int i = 0; i < 2; i++) {
        __pipeline_memcpy_async(&stage[i][TID], &in[i * 64 + TID], 4);
        __pipeline_commit();
    }
    __pipeline_wait_prior(bug ? 1 : 0);
    out[TID] = stage[0][TID] + stage[1][TID];  // FOUND
}

TWINS(failed_assertion, Assertion, 1, 128) {
    assert(in[TID] < (bug ? 100 : 101));  // FOUND
    out[TID] = 1;
}

TWINS(trap_on_bad_input, Trap, 1, 128) {
    if (in[TID] == (bug ? 100 : 101)) __trap();  // FOUND
    out[TID] = 1;
}
