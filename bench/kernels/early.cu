// Built for sm_90: `successor`, for a launch that starts early.

extern "C" __global__ void successor(const unsigned* x, unsigned* y) {
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
  y[threadIdx.x] = x[threadIdx.x] + 1;
}
