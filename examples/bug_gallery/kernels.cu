// Each kernel reads `n` words from `in` and writes `n` to `out`. It has its bug unless `fixed` is set.

extern "C" __global__ void reverse(int* out, const int* in, unsigned n, unsigned fixed) {
    __shared__ int tile[64];
    unsigned i = threadIdx.x;
    if (i < n) tile[i] = in[i];
    if (fixed) __syncthreads();
    if (i < n) out[i] = tile[n - 1 - i];
}

extern "C" __global__ void twice(int* out, const int* in, unsigned n, unsigned fixed) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (fixed ? i >= n : i > n) return;
    out[i] = 2 * in[i];
}

extern "C" __global__ void count_parities(int* out, const int* in, unsigned n, unsigned fixed) {
    unsigned i = threadIdx.x;
    if (i < n) out[i] = 0;
    __syncthreads();
    if (i >= n) return;
    if (fixed) atomicAdd(&out[in[i] & 1], 1);
    else out[in[i] & 1] += 1;
}

extern "C" __global__ void running_maximum(int* out, const int* in, unsigned n, unsigned fixed) {
    unsigned i = threadIdx.x;
    if (i >= n) return;
    if (fixed) out[i] = in[0];
    for (unsigned j = 0; j <= i; j++) {
        if (in[j] > out[i]) out[i] = in[j];
    }
}

extern "C" __global__ void add_neighbour(int* out, const int* in, unsigned n, unsigned fixed) {
    unsigned i = threadIdx.x;
    unsigned lanes = __ballot_sync(~0u, i < n);
    if (i >= n) return;
    // The last lane has no neighbour to read from.
    int next = __shfl_sync(lanes, in[i], fixed ? min(i + 1, n - 1) : i + 1);
    out[i] = in[i] + next;
}
