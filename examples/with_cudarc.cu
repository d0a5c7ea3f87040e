extern "C" __global__ void scale_and_add(unsigned* x, unsigned factor, unsigned addend, unsigned count) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) x[i] = x[i] * factor + addend;
}
