// How values get into and out of a kernel.
#include <cstdio>

extern "C" __global__ void print(double x) {
    printf("thread %d\n", threadIdx.x);
    __syncwarp();
    if (threadIdx.x != 0) return;
    printf("[%d] [%+5d] [%-5i] [%05d] [%5.3d] [%u] [%lld] [%#x] [%X] [%#o] [%hd]\n", -42, 42, 42, 42, 42, ~0u,
           -5000000000ll, 42, 42, 42, short(-1));
    printf("[%f] [%.1f] [%e] [%.2E] [%g] [%g] [%g] [%g] [%a] [%5f]\n", x, x, x, x, x, x * 1e6, 1e-4, 100.0, 1.5,
           x * -1e308);
    printf("[%s] [%.2s] [%6s] [%c] [%%] [%*d]\n", "text", "text", "text", 'x', 4, 7);
}

struct Settings {
    char tag;
    short table[8];
    double scale;
};

__device__ __noinline__ double apply(const Settings& settings, int index) {
    return settings.tag + settings.table[index] + settings.scale;
}

extern "C" __global__ void take_struct(char first, Settings settings, double* out) {
    out[threadIdx.x] = settings.tag + settings.table[first + threadIdx.x] + settings.scale;
}

extern "C" __global__ void take_constant_struct(char first, const __grid_constant__ Settings settings, double* out) {
    out[threadIdx.x] = apply(settings, first + threadIdx.x);
}
