// Built for sm_90, which has programmatic dependent launch.

extern "C" __global__ void weigh(const float* weights, const float* x, float* y) {
  int i = threadIdx.x;
  asm volatile("griddepcontrol.launch_dependents;");
  float w = weights[i];
  asm volatile("griddepcontrol.wait;" ::: "memory");
  y[i] = w * x[i];
}

// One thread marks a row of the cache and a row of logits with the position, and advances it.
extern "C" __global__ void decode(int* row, int* out, int* position) {
  row[0] = *position;
  out[0] = -*position;
  *position += 1;
}

__constant__ float gain = 1;
__device__ unsigned clipped;

extern "C" __global__ void amplify(float* x) {
  float y = gain * x[threadIdx.x];
  if (y > 1) atomicAdd(&clipped, 1);
  x[threadIdx.x] = fminf(y, 1);
}
