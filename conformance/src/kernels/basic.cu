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
