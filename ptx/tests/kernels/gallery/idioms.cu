// Sound kernels that a careless checker would flag.
#include "gallery.cuh"
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cuda/atomic>
#include <cuda/barrier>

namespace cg = cooperative_groups;

SOUND(spin_lock_in_every_lane, 3, 64) {
    while (atomicCAS(state, 0, 1) != 0) {}
    __threadfence();
    state[1] += in[GID];
    __threadfence();
    atomicExch(state, 0);
}

SOUND(ticket_lock, 4, 8) {
    int ticket = atomicAdd(state, 1);
    while (((volatile int*)state)[1] != ticket) __nanosleep(20);
    __threadfence();
    state[2] += in[GID];
    __threadfence();
    atomicAdd(&state[1], 1);
}

SOUND(shared_spin_lock, 1, 96) {
    __shared__ int lock, total;
    if (TID == 0) lock = total = 0;
    __syncthreads();
    while (atomicExch(&lock, 1) != 0) {}
    __threadfence_block();
    total += in[TID];
    __threadfence_block();
    atomicExch(&lock, 0);
    __syncthreads();
    out[TID] = total;
}

SOUND(volatile_flag_in_shared, 1, 64) {
    __shared__ volatile int flag, message;
    if (TID == 0) flag = 0;
    __syncthreads();
    if (TID == 40) {
        message = in[7];
        __threadfence_block();
        flag = 1;
    }
    while (flag == 0) {}
    __threadfence_block();
    out[TID] = message;
}

SOUND(early_exit_flag, 1, 128) {
    __shared__ volatile int found;
    if (TID == 0) found = 0;
    __syncthreads();
    for (int i = TID; i < N && !found; i += blockDim.x)
        if (in[i] == 100) found = 1;
    __syncthreads();
    out[TID] = found;
}

// More blocks than one wave, each waiting for the one before.
SOUND(chained_scan, 300, 32) {
    if (TID != 0) return;
    volatile int* ready = state;
    int before = 0;
    if (blockIdx.x > 0) {
        while (ready[blockIdx.x - 1] == 0) {}
        __threadfence();
        before = out[blockIdx.x - 1];
    }
    out[blockIdx.x] = before + in[blockIdx.x];
    __threadfence();
    ready[blockIdx.x] = 1;
}

SOUND(release_and_acquire, 2, 32) {
    cuda::atomic_ref<int, cuda::thread_scope_device> flag(state[TID]);
    if (blockIdx.x == 1) {
        state[32 + TID] = in[TID];
        flag.store(1, cuda::memory_order_release);
    } else {
        while (flag.load(cuda::memory_order_acquire) == 0) {}
        out[TID] = state[32 + TID];
    }
}

SOUND(compare_and_swap_loop, 4, 64) {
    int old = state[0], assumed;
    do {
        assumed = old;
        old = atomicCAS(state, assumed, __float_as_int(__int_as_float(assumed) + in[GID]));
    } while (old != assumed);
}

SOUND(test_before_atomic_maximum, 4, 64) {
    if (state[0] < in[GID]) atomicMax(state, in[GID]);
}

SOUND(many_store_one_value, 4, 64) {
    __shared__ int scale;
    scale = in[3];
    out[GID] = ((volatile int*)&scale)[state[1]] * TID;
    if (in[GID] > 50) state[0] = 1;
}

struct alignas(16) Padded {
    char tag;
    int value;
    short extra;
};

SOUND(padding_is_copied, 1, 32) {
    __shared__ Padded items[32];
    items[TID].tag = TID;
    items[TID].value = in[TID];
    items[TID].extra = -TID;
    __syncthreads();
    ((int4*)out)[8 + TID] = ((int4*)items)[31 - TID];
    __syncthreads();
    int4 raw = ((int4*)out)[8 + (TID ^ 1)];
    out[TID] = (raw.x & 0xff) + raw.y + (raw.z << 16 >> 16);
    __syncthreads();
    ((int4*)out)[8 + TID] = {};
}

SOUND(unset_values_are_dropped, 1, 64) {
    __shared__ int tile[64];
    if (TID < 40) tile[TID] = in[TID];
    __syncthreads();
    int tripled = ((volatile int*)tile)[TID ^ 1] * 3;
    out[TID] = TID < 40 ? tripled : -1;
}

SOUND(early_return_before_barrier, 1, 128) {
    __shared__ int tile[128];
    if (TID >= 70) return;
    tile[TID] = in[TID];
    __syncthreads();
    out[TID] = tile[69 - TID];
}

SOUND(neighbouring_bytes, 2, 64) {
    ((char*)state)[GID] = in[GID];
    ((short*)out)[GID] = in[GID];
}

SOUND(same_shuffle_in_each_branch, 1, 32) {
    if (TID % 3 == 0) out[TID] = __shfl_xor_sync(FULL, in[TID], 1);
    else state[TID] = __shfl_xor_sync(FULL, -TID, 2);
}

SOUND(producer_and_consumer_warps, 1, 64) {
    __shared__ int slot[32];
    for (int round = 0; round < 4; round++) {
        if (TID < 32) {
            if (round > 0) asm volatile("bar.sync 2, 64;" ::: "memory");
            slot[TID] = in[round * 32 + TID];
            asm volatile("bar.arrive 1, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            out[round * 32 + TID - 32] = slot[63 - TID];
            if (round < 3) asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
}

SOUND(grid_wide_sync, 20, 64) {
    cg::grid_group grid = cg::this_grid();
    int value = in[GID];
    for (int round = 0; round < 3; round++) {
        state[GID] = value;
        grid.sync();
        value += state[(GID + 100) % grid.size()];
        grid.sync();
    }
    out[GID] = value;
}

SOUND(tiles_and_coalesced_groups, 2, 128) {
    __shared__ int tile[128];
    cg::thread_block block = cg::this_thread_block();
    auto eight = cg::tiled_partition<8>(block);
    tile[TID] = in[GID];
    eight.sync();
    int sum = cg::reduce(eight, tile[TID ^ 7], cg::plus<int>());
    out[GID] = sum + cg::reduce(cg::tiled_partition<64>(block), TID, cg::plus<int>());
    if (in[GID] % 3 == 0) {
        cg::coalesced_group active = cg::coalesced_threads();
        if (active.thread_rank() == 0) atomicAdd(state, active.size());
    }
}

SOUND(barrier_object_and_async_copy, 2, 64) {
    __shared__ alignas(16) int tile[256];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    cg::thread_block block = cg::this_thread_block();
    if (TID == 0) init(&barrier, block.size());
    block.sync();
    int sum = 0;
    for (int round = 0; round < 3; round++) {
        cuda::memcpy_async(block, tile, in + round * 256, cuda::aligned_size_t<16>(sizeof tile), barrier);
        barrier.arrive_and_wait();
        sum += tile[255 - TID * 3];
        barrier.arrive_and_wait();
    }
    out[GID] = sum;
}
