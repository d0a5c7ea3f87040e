// Data races between lanes, warps and blocks.
#include "gallery.cuh"
#include <cuda_pipeline.h>

TWINS(read_before_barrier, Race, 1, 64) {
    __shared__ int tile[64];
    tile[TID] = 0;
    __syncthreads();
    tile[TID] = in[TID] + 1;  // FOUND
    if (!bug) __syncthreads();
    out[TID] = tile[63 - TID];
}

TWINS(tile_reused_too_early, Race, 1, 64) {
    __shared__ int tile[64];
    int sum = 0;
    for (int i = 0; i < 4; i++) {
        tile[TID] = in[i * 64 + TID];  // FOUND
        __syncthreads();
        sum += tile[(TID + 32) % 64];
        if (!bug) __syncthreads();
    }
    out[TID] = sum;
}

TWINS(scan_in_place, Race, 1, 128) {
    __shared__ int sums[128];
    sums[TID] = in[TID];
    for (int step = 1; step < 128; step *= 2) {
        __syncthreads();
        int before = TID >= step ? sums[TID - step] : 0;
        if (!bug) __syncthreads();
        sums[TID] += before;  // FOUND
    }
    out[TID] = sums[TID];
}

TWINS(lockstep_reduction, Race, 1, 64) {
    __shared__ volatile int partial[64];
    partial[TID] = in[TID];
    __syncthreads();
    if (TID >= 32) return;
    for (int step = 32; step > 0; step /= 2) {
        int sum = partial[TID] + partial[TID + step];
        if (!bug) __syncwarp();
        partial[TID] = sum;  // FOUND
        if (!bug) __syncwarp();
    }
    if (TID == 0) out[0] = partial[0];
}

TWINS(lockstep_maximum, Race, 1, 32) {
    __shared__ volatile int best[32];
    best[TID] = in[TID];  // FOUND
#pragma unroll 1
    for (int step = 16; step > 0; step /= 2) {
        if (!bug) __syncwarp();
        if (TID < step && best[TID] < best[TID + step]) best[TID] = best[TID + step];
    }
    if (TID == 0) out[0] = best[0];
}

TWINS(warp_sync_across_warps, Race, 1, 64) {
    __shared__ int tile[64];
    tile[TID] = 0;
    __syncthreads();
    tile[TID] = in[TID] + 1;  // FOUND
    __syncwarp();
    out[TID] = tile[TID ^ (bug ? 32 : 16)];
}

TWINS(half_warp_sync_across_halves, Race, 1, 32) {
    __shared__ int tile[32];
    tile[TID] = in[TID];  // FOUND
    __syncwarp(TID < 16 ? 0xffffu : 0xffff0000u);
    out[TID] = tile[TID ^ (bug ? 16 : 8)];
}

TWINS(shared_histogram_without_atomics, Race, 1, 64) {
    __shared__ int bins[8];
    if (TID < 8) bins[TID] = 0;
    __syncthreads();
    if (bug) bins[in[TID] % 8]++;  // FOUND
    else atomicAdd(&bins[in[TID] % 8], 1);
    __syncthreads();
    out[TID] = bins[TID % 8];
}

TWINS(count_read_while_it_grows, Race, 1, 128) {
    __shared__ int count;
    if (TID == 0) count = 0;
    __syncthreads();
    if (in[TID] > 50) atomicAdd(&count, in[TID]);
    if (!bug) __syncthreads();
    if (TID == 0) out[0] = count;  // FOUND
}

TWINS(cleared_while_counted, Race, 4, 32) {
    if (bug && GID == 0) state[0] = 0;  // FOUND
    atomicAdd(state, in[GID]);
}

TWINS(total_without_atomics, Race, 8, 1) {
    if (bug) state[0] += in[GID] + 1;  // FOUND
    else atomicAdd(state, in[GID] + 1);
}

TWINS(blocks_share_an_output, Race, 2, 32) {
    out[bug ? TID : GID] = in[GID];  // FOUND
}

TWINS(lanes_share_an_output, Race, 1, 32) {
    out[bug ? TID / 2 : TID] = in[TID];  // FOUND
}

TWINS(stencil_in_place, Race, 4, 64) {
    int mixed = state[GID] + state[GID + 1] + in[GID];
    __syncthreads();
    (bug ? state : out)[GID] = mixed;  // FOUND
}

TWINS(bytes_overlap_a_word, Race, 1, 64) {
    if (TID < 32) ((char*)state)[TID] = 1;  // FOUND
    else state[TID - (bug ? 25 : 24)] = 2;
}

TWINS(ticket_without_fence, Race, 8, 32) {
    if (TID != 0) return;
    state[1 + blockIdx.x] = in[blockIdx.x] + 1;  // FOUND
    if (!bug) __threadfence();
    if (atomicAdd(state, 1) != gridDim.x - 1) return;
    __threadfence();
    int sum = 0;
    for (int i = 0; i < gridDim.x; i++) sum += state[1 + i];
    out[0] = sum;
}

// Every thread fences, and one takes the ticket for its block.
TWINS(last_block_reduces, Race, 12, 64) {
    __shared__ bool is_last;
    state[1 + GID] = in[GID] * 2;
    __threadfence();
    __syncthreads();
    if (TID == 0) is_last = atomicInc((unsigned*)state, gridDim.x) == gridDim.x - 1;
    __syncthreads();
    if (!is_last) return;
    if (!bug) __threadfence();
    int sum = 0;
    for (int block = 0; block < gridDim.x; block++) sum += state[1 + block * 64 + 63 - TID];  // FOUND
    out[TID] = sum;
    if (TID == 0) state[0] = 0;
}

TWINS(fence_of_too_small_a_scope, Race, 2, 1) {
    volatile int* flag = state;
    if (blockIdx.x == 0) {
        state[1] = 42;  // FOUND
        if (bug) __threadfence_block();
        else __threadfence();
        *flag = 1;
    } else {
        while (*flag == 0) {}
        __threadfence();
        out[0] = state[1];
    }
}

TWINS(write_after_the_fence, Race, 2, 1) {
    if (blockIdx.x == 0) {
        if (!bug) state[1] = 42;
        __threadfence();
        if (bug) state[1] = 42;  // FOUND
        atomicExch(state, 1);
    } else {
        while (atomicAdd(state, 0) == 0) {}
        __threadfence();
        out[0] = state[1];
    }
}

TWINS(atomic_of_too_small_a_scope, Race, 4, 32) {
    if (bug) atomicAdd_block(state, 1);  // FOUND
    else atomicAdd(state, 1);
}

TWINS(unlock_without_fence, Race, 4, 8) {
    while (atomicCAS(state, 0, 1) != 0) {}
    __threadfence();
    state[1] += in[GID] + 1;  // FOUND
    if (!bug) __threadfence();
    atomicExch(state, 0);
}

TWINS(copy_shared_without_barrier, Race, 1, 64) {
    __shared__ int stage[64];
    __pipeline_memcpy_async(&stage[TID], &in[TID], 4);
    __pipeline_commit();
    if (bug) __syncthreads();
    __pipeline_wait_prior(0);
    if (!bug) __syncthreads();
    out[TID] = stage[TID ^ 1] + 1;  // FOUND
}

TWINS(partial_barrier_leaves_a_warp_out, Race, 1, 96) {
    __shared__ int tile[96];
    tile[TID] = 0;
    __syncthreads();
    tile[TID] = in[TID] + 1;  // FOUND
    if (TID >= 64) return;
    asm volatile("bar.sync 1, 64;" ::: "memory");
    out[TID] = tile[bug ? TID + 32 : TID ^ 32];
}
