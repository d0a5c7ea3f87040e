// Grids with more blocks than a GPU holds at once.
#include "gallery/gallery.cuh"

// A block may wait for those that started before it, but not for all.
TWINS(grid_barrier, Deadlock, 600, 1024) {
    __syncthreads();
    if (TID == 0) {
        int ticket = atomicAdd(state, 1);
        while (atomicAdd(state + !bug, 0) < (bug ? gridDim.x : ticket)) {}  // FOUND
        atomicAdd(state + 1, 1);
    }
    __syncthreads();
}
