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

TWINS(tested_and_then_raised, Race, 4, 1) {
    int mine = 100 * in[GID] + 1;
    if (bug && mine > *(volatile int*)state) *(volatile int*)state = mine;  // FOUND
    if (!bug) atomicMax(state, mine);
}

// Blocks take their places from a counter, and each adds to the sum of the one before.
TWINS(look_back_without_fence, Race, 6, 1) {
    volatile int *ready = state + 32, *sums = state + 64;
    int place = atomicAdd(state, 1), before = 0;
    if (place > 0) {
        while (ready[place - 1] == 0) {}
        before = sums[place - 1];  // FOUND
    }
    sums[place] = before + in[place];
    if (!bug) __threadfence();
    ready[place] = 1;
}

TWINS(petersons_lock_without_fence, Race, 2, 1) {
    volatile int *wants = state, *turn = state + 2;
    int other = 1 - blockIdx.x;
    wants[blockIdx.x] = 1;
    if (!bug) __threadfence();
    *turn = other;
    if (!bug) __threadfence();
    while (wants[other] && *turn == other) {}  // FOUND
    atomicAdd(state + 3, 1);
    wants[blockIdx.x] = 0;
}

// Union-find races on purpose, and is right whichever parents it sees.
SOUND(components_are_merged, 8, 32) {
    volatile int* above = state;
    int ends[2] = {in[GID], in[GID + 500]};
    while (true) {
        for (int& node : ends)
            for (int next; (next = above[node]) != 0; node = next - 1)
                if (int further = above[next - 1]) above[node] = further;
        int low = min(ends[0], ends[1]), high = max(ends[0], ends[1]);
        if (low == high || atomicCAS(state + high, 0, low + 1) == 0) break;
    }
}

SOUND(search_stops_at_a_volatile_flag, 6, 32) {
    volatile int* found = state + 1;
    for (int item; !*found && (item = atomicAdd(state, 1)) < N;)
        if (in[item] == 100 && item > 3000) *found = 1;
}

SOUND(each_thread_waits_for_its_partner, 2, 96) {
    volatile int* ready = state;
    out[GID] = in[GID];
    __threadfence();
    ready[GID] = 1;
    while (ready[(GID + 96) % 192] == 0) {}
    __threadfence();
    state[200 + GID] = out[(GID + 96) % 192];
}
