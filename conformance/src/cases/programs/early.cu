// Built for sm_90, which has programmatic dependent launch.

__device__ void let_next_start() { asm volatile("griddepcontrol.launch_dependents;"); }
__device__ void wait_for_earlier() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// Long enough that on a GPU the kernels after this one start before it stores anything.
__device__ void dawdle() { __nanosleep(20000); }

// Reads `before` ahead of the wait, and `after` behind it.
extern "C" __global__ void add_early(const int* before, const int* after, int* sum) {
  let_next_start();
  int first = *before;
  wait_for_earlier();
  dawdle();
  *sum = first + *after;
}

extern "C" __global__ void store_early(int* to) {
  *to = 7;
  wait_for_earlier();
}

extern "C" __global__ void copy_non_coherent(const int* from, int* to) {
  wait_for_earlier();
  *to = __ldg(from);
}

extern "C" __global__ void copy_without_waiting(const int* from, int* to) { *to = *from; }
