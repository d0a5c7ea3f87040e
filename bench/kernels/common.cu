// The kernels that greenroom and the plain driver both run.

extern "C" __global__ void increment(unsigned* x) { x[threadIdx.x] += 1; }

extern "C" __global__ void increment_first(unsigned* x, unsigned n) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] += 1;
}

extern "C" __global__ void successor(const unsigned* x, unsigned* y) { y[threadIdx.x] = x[threadIdx.x] + 1; }

extern "C" __global__ void count_up(unsigned* count, const unsigned* limit, bool* again) {
  *again = ++*count < *limit;
}

extern "C" __global__ void accumulate(float* sum, const float* row, float* sum_so_far) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  sum_so_far[i] = sum[i] += row[i];
}

extern "C" __global__ void add(const unsigned* x, const unsigned* y, unsigned* sum) {
  sum[threadIdx.x] = x[threadIdx.x] + y[threadIdx.x];
}
