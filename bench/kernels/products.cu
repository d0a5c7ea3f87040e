// One product, a times the transpose of b, in plain floats and on tensor cores. The side is a multiple of 128, and each
// block of 256 threads makes 128 by 128 results.

extern "C" __global__ void plain(const float* a, const float* b, float* c, int n) {
    __shared__ alignas(16) float left[8][128], right[8][128];
    int t = threadIdx.x, row = t / 16 * 8, column = t % 16 * 8, line = t / 2, depth = t % 2 * 4;
    float sums[8][8] = {};
    for (int start = 0; start < n; start += 8) {
        float4 x = *(const float4*)&a[(blockIdx.y * 128 + line) * n + start + depth];
        float4 y = *(const float4*)&b[(blockIdx.x * 128 + line) * n + start + depth];
        for (int k = 0; k < 4; k++) left[depth + k][line] = (&x.x)[k], right[depth + k][line] = (&y.x)[k];
        __syncthreads();
#pragma unroll 1
        for (int k = 0; k < 8; k++)
            for (int i = 0; i < 8; i++)
                for (int j = 0; j < 8; j++) sums[i][j] += left[k][row + i] * right[k][column + j];
        __syncthreads();
    }
    for (int i = 0; i < 8; i++)
        for (int j = 0; j < 8; j += 4)
            *(float4*)&c[(blockIdx.y * 128 + row + i) * n + blockIdx.x * 128 + column + j] =
                {sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]};
}

__device__ void load_matrices(unsigned* to, const uint4* from) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"((unsigned)__cvta_generic_to_shared(from)) : "memory");
}

#define MMA(form) asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
    : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[2]))

// Each warp makes 64 by 32 results, from 64 bytes of each row at a time.
template <int ELEMENT_BYTES>
__device__ void on_tensor_cores(const uint4* a, const uint4* b, float* c, int n) {
    __shared__ uint4 left[128][5], right[128][5];
    int t = threadIdx.x, lane = t % 32, row = t / 128 * 64, column = t / 32 % 4 * 32, pitch = n * ELEMENT_BYTES / 16;
    float sums[4][4][4] = {};
    for (int start = 0; start < pitch; start += 4) {
        for (int line = t / 4; line < t / 4 + 128; line += 64) {
            left[line][t % 4] = a[(blockIdx.y * 128 + line) * pitch + start + t % 4];
            right[line][t % 4] = b[(blockIdx.x * 128 + line) * pitch + start + t % 4];
        }
        __syncthreads();
#pragma unroll 1
        for (int k = 0; k < 4; k += 2) {
            unsigned xs[4][4], ys[2][4];
            for (int i = 0; i < 4; i++) load_matrices(xs[i], &left[row + 16 * i + lane % 16][k + lane / 16]);
            for (int j = 0; j < 2; j++) load_matrices(ys[j], &right[column + 16 * j + lane % 16][k + lane / 16]);
#pragma unroll
            for (int at = 0; at < 16; at++) {
                float* d = sums[at / 4][at % 4];
                unsigned *x = xs[at / 4], *y = ys[at % 4 / 2] + at % 2;
                if (ELEMENT_BYTES == 2) MMA("m16n8k16.row.col.f32.f16.f16.f32");
                else MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
            }
        }
        __syncthreads();
    }
    c += (blockIdx.y * 128 + row + lane / 4) * n + blockIdx.x * 128 + column + lane % 4 * 2;
#pragma unroll
    for (int at = 0; at < 32; at++) {
        float* d = sums[at / 8][at / 2 % 4] + at % 2 * 2;
        *(float2*)&c[(at / 8 * 16 + at % 2 * 8) * n + at / 2 % 4 * 8] = {d[0], d[1]};
    }
}

extern "C" __global__ void f16(const uint4* a, const uint4* b, float* c, int n) { on_tensor_cores<2>(a, b, c, n); }
extern "C" __global__ void tf32(const uint4* a, const uint4* b, float* c, int n) { on_tensor_cores<4>(a, b, c, n); }
