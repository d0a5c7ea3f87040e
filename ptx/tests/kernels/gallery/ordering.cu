// What orders memory under PTX's model, and what only seems to.
#include "gallery.cuh"
#include <cuda_pipeline.h>

TWINS(flag_read_without_acquire, Race, 2, 1) {
    volatile int* flag = state;
    if (blockIdx.x == 0) {
        state[1] = 42;
        __threadfence();
        *flag = 1;
    } else {
        while (*flag == 0) {}
        if (!bug) __threadfence();
        out[0] = state[1];  // FOUND
    }
}

TWINS(acquire_of_too_small_a_scope, Race, 2, 1) {
    if (blockIdx.x == 0) {
        state[1] = 42;
        __threadfence();
        atomicExch(state, 1);
    } else {
        while (atomicAdd(state, 0) == 0) {}
        if (bug) __threadfence_block();
        else __threadfence();
        out[0] = state[1];  // FOUND
    }
}

// With no bug this is the programming guide's form, whose reads are volatile.
TWINS(volatile_parts_without_fence, Race, 6, 32) {
    __shared__ bool is_last;
    volatile int* parts = state + 1;
    if (TID == 0) {
        parts[blockIdx.x] = in[blockIdx.x] + 1;
        if (!bug) __threadfence();
        is_last = atomicInc((unsigned*)state, gridDim.x) == gridDim.x - 1;
    }
    __syncthreads();
    if (is_last && TID < gridDim.x) out[TID] = parts[TID];  // FOUND
}

TWINS(atomic_total_without_fence, Race, 6, 1) {
    atomicAdd(state + 1, in[blockIdx.x]);
    if (!bug) __threadfence();
    if (atomicAdd(state, 1) == gridDim.x - 1) out[0] = atomicAdd(state + 1, 0);  // FOUND
}

// Each block raises its flag and looks at the other's. At least one must see it.
TWINS(store_buffering, Race, 2, 1) {
    volatile int* raised = state;
    raised[32 * blockIdx.x] = 1;
    if (bug) asm volatile("fence.acq_rel.gpu;" ::: "memory");
    else __threadfence();
    atomicOr(state + 64, raised[32 - 32 * blockIdx.x]);  // FOUND
}

// The same shape, but each block waits until it sees the others' flags.
SOUND(flags_as_a_barrier, 8, 32) {
    volatile int* raised = state;
    if (TID == 0) raised[blockIdx.x] = 1;
    while (raised[TID % 8] == 0) {}
    out[GID] = 1;
}

TWINS(vote_as_barrier, Race, 1, 32) {
    __shared__ int base;
    if (TID == 0) base = in[5];  // FOUND
    unsigned odd = __ballot_sync(FULL, in[TID] & 1);
    if (!bug) __syncwarp();
    out[TID] = base + __popc(odd);
}

TWINS(shuffle_as_barrier, Race, 1, 32) {
    __shared__ int tile[32];
    tile[TID] = in[TID];  // FOUND
    int from = __shfl_xor_sync(FULL, TID, 5);
    if (!bug) __syncwarp();
    out[TID] = tile[from];
}

__device__ __forceinline__ float product(unsigned halves) {
    float d[4] = {};
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%4},{%4},{%0,%1,%2,%3};"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(halves) : "memory");
    return d[0] + d[3];
}

TWINS(product_as_barrier, Race, 1, 32) {
    __shared__ int tile[32];
    tile[TID] = in[TID];  // FOUND
    int sum = product(0x3c003c00);
    if (!bug) __syncwarp();
    out[TID] = tile[31 - TID] + sum;
}

TWINS(product_by_half_a_warp, WarpMask, 1, 32) {
    float d[4] = {};
    if (bug && TID >= 16) return;
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%4},{%4},{%0,%1,%2,%3};"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(0x3c003c00));  // FOUND
    out[TID] = d[0] + d[3];
}

TWINS(stale_read_only_load, Race, 1, 64) {
    state[TID] = in[TID] + 1;
    __syncthreads();
    out[TID] = bug ? __ldg(&state[TID ^ 32]) : state[TID ^ 32];  // FOUND
}

TWINS(read_only_load_of_what_is_written_later, Race, 1, 64) {
    int before = bug ? __ldg(&state[TID ^ 32]) : state[TID ^ 32];  // FOUND
    __syncthreads();
    state[TID] = before + in[TID];
}

// As where a `const __restrict__` input is also the output.
SOUND(read_only_load_in_place, 2, 64) {
    state[GID] = __ldg(&state[GID]) + in[GID];
}

TWINS(source_written_during_its_copy, Race, 1, 32) {
    __shared__ int stage[32];
    __pipeline_memcpy_async(&stage[TID], &state[TID], 4);
    __pipeline_commit();
    if (!bug) __pipeline_wait_prior(0);
    state[TID] = in[TID] + 1;  // FOUND
    __pipeline_wait_prior(0);
    out[TID] = stage[TID];
}

TWINS(destination_written_during_its_copy, Race, 1, 32) {
    __shared__ int stage[32];
    __pipeline_memcpy_async(&stage[TID], &in[TID], 4);
    __pipeline_commit();
    if (!bug) __pipeline_wait_prior(0);
    if (TID >= 20) stage[TID] = -1;  // FOUND
    __pipeline_wait_prior(0);
    __syncwarp();
    out[TID] = stage[31 - TID];
}

TWINS(commits_after_the_wait, Race, 1, 32) {
    __shared__ int stage[32];
    stage[TID] = 0;
    __pipeline_memcpy_async(&stage[TID], &in[TID], 4);  // FOUND
    if (!bug) __pipeline_commit();
    __pipeline_wait_prior(0);
    if (bug) __pipeline_commit();
    out[TID] = stage[TID] + 1;
}

TWINS(reads_before_the_copy_arrives, Race, 1, 64) {
    __shared__ int stage[64];
    __shared__ unsigned long long barrier;
    unsigned at = __cvta_generic_to_shared(&barrier), done = bug;
    if (TID == 0) asm volatile("mbarrier.init.shared.b64 [%0], 64;" ::"r"(at) : "memory");
    __syncthreads();
    __pipeline_memcpy_async(&stage[TID], &in[TID], 4);  // FOUND
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(at) : "memory");
    while (TID < 32 && !done)
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(at) : "memory");
    __syncthreads();
    out[TID] = stage[TID] + stage[63 - TID];
}

TWINS(barrier_against_count, BarrierDivergence, 1, 64) {
    if (bug && TID < 32) __syncthreads();  // FOUND
    else out[TID] = __syncthreads_count(1);
}

TWINS(arrives_twice, BarrierDivergence, 1, 96) {
    if (TID < 64) {
        if (!bug || TID < 32) asm volatile("bar.arrive 1, 96;");
        if (bug && TID < 32) asm volatile("bar.arrive 1, 96;");  // FOUND
    } else {
        asm volatile("bar.sync 1, 96;");
        out[TID] = 1;
    }
}

// This one draws a warning.
SOUND(barrier_in_each_arm, 1, 64) {
    __shared__ int tile[32];
    if (TID < 32) {
        tile[TID] = in[TID];
        __syncthreads();
    } else {
        __syncthreads();
        out[TID] = tile[63 - TID];
    }
}

TWINS(unset_local_array, Uninitialised, 1, 32) {
    int counts[8];
    for (int bin = 0; bin < (bug ? 7 : 8); bin++) counts[(bin + in[0]) % 8] = 0;
    for (int i = 0; i < 4; i++) counts[in[TID + i] % 8]++;
    out[TID] = counts[(7 + TID) % 8] * 3;  // FOUND
}

// The fused first step rounds differently in each half of the warp.
TWINS(every_lane_stores_the_sum, Race, 1, 32) {
    __shared__ float total;
    float value = 0.37f * in[TID] + 0.011f;
    float sum = fmaf(value, value, __shfl_xor_sync(FULL, __fmul_rn(value, value), 16));
    for (int step = 8; step > bug; step /= 2) sum += __shfl_xor_sync(FULL, sum, step);
    total = sum;  // FOUND
    __syncthreads();
    out[TID] = total / 16;
}

// The sum's terms are large, and what each lane computes from it is small.
TWINS(normalised_into_one_place, Race, 1, 32) {
    float value = 1000.f * in[TID], sum = value * value;
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(FULL, sum, step);
    ((float*)state)[bug ? 0 : TID] = __fdiv_rn(value, __fsqrt_rn(sum));  // FOUND
}

TWINS(integers_from_a_sum_into_one_place, Race, 1, 32) {
    float sum = in[TID] - 50;
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(FULL, sum, step);
    out[bug ? 0 : TID] = int(fabsf(sum)) + TID;  // FOUND
}

TWINS(volatile_tree_in_global_memory, Race, 1, 64) {
    volatile int* sums = state;
    sums[TID] = in[TID];
    __syncthreads();
    for (int step = 32; step > 0; step /= 2) {
        if (TID < step) sums[TID] += sums[TID + step];  // FOUND
        if (!bug) __syncthreads();
    }
}

TWINS(sum_rewritten_while_it_is_read, Race, 1, 64) {
    __shared__ float total;
    float sum = 0.37f * in[TID % 32];
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(FULL, sum, step);
    if (TID < 32) total = sum;
    __syncthreads();
    if (TID >= 32) out[TID] = total / 16;
    if (!bug) __syncthreads();
    if (TID < 32) total = sum * 1.000001f;  // FOUND
    __syncthreads();
    state[TID] = total / 16;
}

TWINS(clamped_load, Race, 1, 32) {
    int values[4], count = in[30];
    for (int part = 0; part < 4; part++) values[part] = state[min(count - 1, TID + part * 32)];
    for (int part = 0; part < 4; part++)
        if (TID + part * 32 < count + bug) state[TID + part * 32] = 1000 / (values[part] + 3);  // FOUND
}

// A load whose value has gone into a shuffle is over. One whose value has not may still be under way.
TWINS(overwritten_after_a_shuffle, Race, 1, 32) {
    __shared__ int tile[32];
    tile[TID] = in[TID];
    __syncwarp();
    int next = tile[(TID + 1) % 32];
    int other = __shfl_xor_sync(FULL, bug ? TID : next, 1);
    tile[TID] = other;  // FOUND
    __syncwarp();
    out[TID] = next + tile[31 - TID];
}

TWINS(spare_slot_is_read, Race, 1, 64) {
    __shared__ int kept[65];
    if (TID % 3 != 0) kept[TID] = 0;
    kept[TID % 3 == 0 ? TID : 64] = in[TID];  // FOUND
    __syncthreads();
    __syncthreads();
    out[TID] = kept[TID + bug];
}

// The lanes of one atomic take their tickets in turn.
SOUND(last_thread_reduces, 2, 32) {
    state[1 + GID] = in[GID];
    __threadfence();
    if (atomicAdd(state, 1) != 63) return;
    __threadfence();
    int sum = 0;
    for (int i = 0; i < 64; i++) sum += state[1 + i];
    out[0] = sum;
}

// As in a selection in place: a flag with no fence says that the loads before the barrier are over.
TWINS(input_overwritten_after_a_flag, Race, 2, 32) {
    volatile int* flag = state + 64;
    if (blockIdx.x == 0) {
        int count = bug ? 0 : __syncthreads_count(state[TID] == 0);
        if (TID == 0) *flag = 1 + count;
        if (bug) out[TID] = state[TID];
    } else {
        while (*flag == 0) {}
        state[TID] = in[TID];  // FOUND
    }
}
