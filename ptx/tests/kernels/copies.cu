// Copies of uninitialised bytes: results that were never set, and padding.
#include "gallery/gallery.cuh"

struct Mixed {
    char tag;
    double value;
    short extra;
};

struct alignas(32) Spaced {
    int value;
};

__device__ void set(Mixed& item, int value) {
    item.tag = 1;
    item.value = value;
    item.extra = 2;
}

TWINS(one_unset_element_is_copied, Uninitialised, 2, 64) {
    __shared__ int tile[64];
    if (!bug || TID != 20) tile[TID] = in[GID];
    __syncthreads();
    out[GID] = tile[63 - TID];  // FOUND
}

TWINS(unset_vectors_are_copied, Uninitialised, 1, 64) {
    __shared__ int4 tile[16];
    if (!bug || TID < 50) ((int*)tile)[TID] = in[TID];
    __syncthreads();
    if (TID < 16) ((int4*)out)[TID] = tile[TID];  // FOUND
}

TWINS(one_thread_copies_an_unset_tail, Uninitialised, 1, 64) {
    __shared__ int tile[64];
    if (!bug || TID < 40) tile[TID] = in[TID];
    __syncthreads();
    for (int i = 0; i < 64 && TID == 0; i++) out[i] = tile[i];  // FOUND
}

TWINS(unset_struct_is_copied, Uninitialised, 1, 16) {
    __shared__ Mixed items[16];
    if (!bug || TID != 3) set(items[TID], in[TID]);
    __syncthreads();
    ((Mixed*)out)[TID] = items[15 - TID];  // FOUND
}

TWINS(unset_value_is_copied_twice, Uninitialised, 1, 32) {
    __shared__ int first[32], second[32];
    if (!bug || TID != 7) first[TID] = in[TID];
    __syncthreads();
    second[TID] = first[TID ^ 1];  // FOUND
    __syncthreads();
    out[TID] = second[TID ^ 2];
}

TWINS(unset_copy_is_left_in_place, Uninitialised, 1, 32) {
    __shared__ int tile[32];
    if (TID < 20) tile[TID] = in[TID];
    __syncthreads();
    out[TID] = tile[TID ^ 1];  // FOUND
    __syncthreads();
    if (TID >= (bug ? 21 : 20)) out[TID] = 0;
}

SOUND(padding_fills_a_whole_store, 1, 16) {
    __shared__ Spaced items[16];
    items[TID].value = in[TID];
    __syncthreads();
    ((Spaced*)out)[TID] = items[15 - TID];
}

SOUND(padding_is_copied_by_bytes, 1, 16) {
    __shared__ Mixed items[16];
    set(items[TID], in[TID]);
    __syncthreads();
    for (int i = 0; i < sizeof(Mixed); i++) ((volatile char*)out)[TID * sizeof(Mixed) + i] = ((char*)&items[15 - TID])[i];
}

SOUND(padding_is_copied_before_its_field, 1, 16) {
    __shared__ Mixed items[16];
    set(items[TID], in[TID]);
    __syncthreads();
    for (int i = 5; i >= 0; i--) ((volatile int*)out)[TID * 6 + i] = ((int*)&items[15 - TID])[i];
}

SOUND(padding_is_copied_by_the_warp, 1, 32) {
    __shared__ Mixed items[32];
    set(items[TID], in[TID]);
    __syncthreads();
    for (int i = TID; i < sizeof items / 4; i += 32) out[i] = ((int*)items)[i];
}

TWINS(unset_byte_is_widened, Uninitialised, 1, 64) {
    __shared__ unsigned char tile[64];
    if (!bug || TID < 60) tile[TID] = in[TID];
    __syncthreads();
    out[TID] = tile[63 - TID];  // FOUND
}

// The upper lanes add what lies past the data, and their sums are dropped.
TWINS(unset_sums_stay_in_shared_memory, Uninitialised, 1, 32) {
    __shared__ int partial[48];
    partial[TID] = in[TID];
    for (int step = 16; step > 0; step /= 2) {
        __syncwarp();
        int sum = partial[TID] + partial[TID + step];  // FOUND
        __syncwarp();
        partial[TID] = sum;
    }
    if (TID == bug) out[0] = partial[TID];
}

struct Flags {
    unsigned low : 3, middle : 7, high : 9;
};

TWINS(bit_fields_are_set_one_by_one, Uninitialised, 1, 32) {
    __shared__ Flags flags[32];
    flags[TID].middle = in[TID];  // FOUND
    __syncthreads();
    flags[TID ^ 1].low = TID;
    __syncthreads();
    state[TID] = flags[TID ^ 2].low + (bug ? flags[TID ^ 2].high : flags[TID ^ 2].middle);
    ((Flags*)out)[TID].low = 1;
}
