// The kernels of the buffer, transfer, event and execution cases. All are deterministic.

__device__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void add(unsigned *sum, const unsigned *a, const unsigned *b, unsigned n) {
    unsigned i = thread_index();
    if (i < n) sum[i] = a[i] + b[i];
}

// Tripling first makes the result depend on the order of calls.
extern "C" __global__ void mix(unsigned *state, const unsigned *input, unsigned n) {
    unsigned i = thread_index();
    if (i < n) state[i] = 3 * state[i] + input[i];
}

extern "C" __global__ void increase(unsigned *x, unsigned by, unsigned n) {
    unsigned i = thread_index();
    if (i < n) x[i] += by;
}

// Reads late, so that anything that fails to wait for it has time to get in first.
extern "C" __global__ void slow_copy(unsigned *to, const volatile unsigned *from, unsigned n, long long cycles) {
    long long start = clock64();
    while (clock64() - start < cycles) {}
    unsigned i = thread_index();
    if (i < n) to[i] = from[i];
}

extern "C" __global__ void crash(unsigned *x) {
    x[0] = 1;
    __trap();
}

// The first term counts `weight` times.
extern "C" __global__ void sum_table(unsigned *sum, const unsigned *const *terms, unsigned count, unsigned weight,
                                     unsigned n) {
    unsigned i = thread_index(), total = 0;
    if (i >= n) return;
    for (unsigned term = 0; term < count; term++) total += terms[term][i] * (term ? 1 : weight);
    sum[i] = total;
}

// Adds to each array its place in the table, counted from 1.
extern "C" __global__ void increase_table(unsigned *const *arrays, unsigned n) {
    if (threadIdx.x < n) arrays[blockIdx.x][threadIdx.x] += blockIdx.x + 1;
}

struct Ramp {
    unsigned start, step;
};

// Goes through dynamic shared memory, of which it needs a word for each thread.
extern "C" __global__ void reversed_ramp(unsigned *to, Ramp ramp) {
    extern __shared__ unsigned values[];
    values[threadIdx.x] = ramp.start + ramp.step * threadIdx.x;
    __syncthreads();
    to[threadIdx.x] = values[blockDim.x - 1 - threadIdx.x];
}
