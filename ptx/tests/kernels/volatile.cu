// Updates of volatile global memory.
#include "gallery/gallery.cuh"

TWINS(lanes_add_to_a_volatile_total, Race, 1, 32) {
    ((volatile int*)state)[bug ? 0 : TID] += in[TID];  // FOUND
}

TWINS(blocks_add_to_a_volatile_total, Race, 4, 1) {
    while (!bug && atomicCAS(state, 0, 1) != 0) {}
    __threadfence();
    ((volatile int*)state)[1] += in[GID];  // FOUND
    __threadfence();
    if (!bug) atomicExch(state, 0);
}

SOUND(each_holder_advances_the_ticket, 4, 8) {
    volatile int* serving = state + 1;
    int ticket = atomicAdd(state, 1);
    while (*serving != ticket) {}
    __threadfence();
    state[2] += in[GID];
    __threadfence();
    *serving += 1;
}

SOUND(one_thread_counts_while_others_watch, 3, 32) {
    volatile int* progress = state;
    for (int i = 0; i < 3 && GID == 40; i++) *progress += 1;
    while (*progress < 3) {}
}
