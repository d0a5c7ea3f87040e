// The kernel of the programs in Rust.
extern "C" __global__ void fill(float *x, int count) {
  if (threadIdx.x < count) x[threadIdx.x] = threadIdx.x;
}
