// The kernels of the command line's tests.

extern "C" __global__ void saxpy(int n, float a, const float *x, float *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

// Not `extern "C"`, so its name is mangled.
__global__ void copy_bytes(const char *from, char *to, int n) {
    for (int i = threadIdx.x; i < n; i += blockDim.x) to[i] = from[i];
}

// Free of races, and still different in each order of the blocks.
extern "C" __global__ void tickets(int *next, int *order) { order[blockIdx.x] = atomicAdd(next, 1); }

struct Scaling {
    short count;
    const float *from;
    float factor;
    float *to;
};

extern "C" __global__ void scale(Scaling job, float bias) {
    if (threadIdx.x < job.count) job.to[threadIdx.x] = job.factor * job.from[threadIdx.x] + bias;
}
