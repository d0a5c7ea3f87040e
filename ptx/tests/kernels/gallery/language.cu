// Sound kernels that use much of the language. Their results are compared with a GPU's.
#include "gallery.cuh"
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <mma.h>

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

// Each call hands the next a pointer into its own frame.
__device__ __noinline__ int nested_frames(const int* outer, int depth) {
    int frame[4];
    for (int i = 0; i < 4; i++) frame[i] = outer[(i + depth) % 4] + depth;
    return (depth ? nested_frames(frame, depth - 1) : 0) + frame[depth % 4] * outer[0];
}

SOUND(recursion, 1, 64) {
    out[TID] = fibonacci(TID % 13);
    out[64 + TID] = nested_frames(in + TID, TID % 7);
}

struct Shape {
    int size;
    __device__ virtual int area() const = 0;
};
struct Square : Shape {
    __device__ int area() const override { return size * size; }
};
struct Triangle : Shape {
    __device__ int area() const override { return size * (size + 1) / 2; }
};
__device__ __noinline__ int twice(int x) { return 2 * x; }
__device__ int (*operations[2])(int) = {twice, fibonacci};

SOUND(indirect_calls, 1, 64) {
    Square square;
    Triangle triangle;
    Shape* shapes[2] = {&square, &triangle};
    shapes[in[TID] % 2]->size = TID;
    out[TID] = shapes[in[TID] % 2]->area() + operations[TID % 2](TID % 9);
}

struct Record {
    char tag;
    short counts[5];
    double weight;
};
__device__ __noinline__ Record bump(Record record, int which) {
    record.counts[which] += record.tag;
    record.weight *= record.counts[4 - which];
    return record;
}

SOUND(structs_by_value, 1, 32) {
    Record record = bump({char(TID - 9), {1, -2, 3, -4, short(in[TID])}, 0.5}, TID % 5);
    out[TID] = record.tag + record.counts[TID % 5] * 100 + int(record.weight * 1e4);
}

__constant__ float coefficients[2][3] = {{0.5f, -1.25f}, {3.0f, 4.0f, 5.5f}};
__device__ long long offsets[3] = {-1, 1ll << 40};
__device__ long long* chosen = &offsets[1];
__device__ const char* names[2] = {"left", "right"};

SOUND(module_variables, 1, 32) {
    out[TID] = coefficients[TID % 2][TID % 3] * 100 + (*chosen >> 38) + offsets[TID % 3] + names[TID % 2][TID % 4];
}

__device__ __noinline__ int through_generic(int* p, int value) {
    *p += value;
    return *p * 8 + __isShared(p) + 2 * __isLocal(p) + 4 * __isGlobal(p);
}

SOUND(generic_pointers, 1, 32) {
    __shared__ int shared[32];
    int local = TID;
    shared[TID] = 7;
    out[TID] = through_generic(TID % 3 == 0 ? &local : TID % 3 == 1 ? &shared[TID] : &state[TID], in[TID]);
}

SOUND(wide_integers, 1, 64) {
    unsigned __int128 big = (unsigned __int128)(in[TID] * 0x9e3779b97f4a7c15ull) * (~0ull - TID) + TID;
    big = big / (in[TID + 1] + 3) - (big >> TID);
    ((unsigned __int128*)out)[TID] = big;
    state[TID] = (long long)big % (TID - 70) + __vaddss4(big, big >> 32) + __vabsdiffu4(big, TID) + __vsadu2(big, TID);
}

SOUND(exact_mathematics, 1, 128) {
    double x = (in[TID] - 50) * 1.37, far = x * 1e12;
    ((double*)out)[TID] = sin(far);
    ((double*)out)[128 + TID] = exp(x / 9);
    ((float*)state)[TID] = cosf(float(far));
    ((float*)state)[128 + TID] = logf(in[TID] + 0.5f);
    ((float*)state)[256 + TID] = sqrtf(in[TID]) / (TID + 0.1f);
}

SOUND(small_floats, 1, 128) {
    float x = (in[TID] - 50) * 0.173f;
    __half2 h = __hfma2(__floats2half2_rn(x, -x), __float2half2_rn(1.7f), __floats2half2_rn(0.3f, x));
    __nv_bfloat162 b = __hmul2(__floats2bfloat162_rn(x, x * 9), __float2bfloat162_rn(x));
    ((__half2*)out)[TID] = __hmax2(h, __lowhigh2highlow(h));
    ((__nv_bfloat162*)out)[128 + TID] = b;
    ((float*)state)[TID] = float(__nv_fp8_e4m3(x));
    atomicAdd((__half*)&state[128] + TID % 3, __int2half_rn(TID % 4));
}

SOUND(block_votes, 2, 96) {
    out[GID] = __syncthreads_count(in[GID] > 40) + 1000 * __syncthreads_and(in[GID] >= 0) +
               2000 * __syncthreads_or(GID == 5);
}

SOUND(bitonic_sort, 2, 128) {
    extern __shared__ int keys[];
    keys[TID] = in[GID];
    for (int run = 2; run <= 128; run *= 2)
        for (int step = run / 2; step > 0; step /= 2) {
            __syncthreads();
            int other = TID ^ step, a = keys[TID], b = keys[other];
            __syncthreads();
            keys[TID] = (TID < other) == ((TID & run) == 0) ? min(a, b) : max(a, b);
        }
    out[GID] = keys[TID];
}

SOUND(tensor_core_product, 1, 32) {
    using namespace nvcuda::wmma;
    __shared__ alignas(32) __half a[16 * 32], b[32 * 16];
    for (int i = TID; i < 512; i += 32) {
        a[i] = __float2half((in[i] - 50) * 0.031f);
        b[i] = __float2half((in[i + 600] - 40) * 0.27f);
    }
    __syncwarp();
    fragment<matrix_a, 16, 16, 16, __half, row_major> left;
    fragment<matrix_b, 16, 16, 16, __half, col_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0.25f);
    for (int k = 0; k < 32; k += 16) {
        load_matrix_sync(left, a + k, 32);
        load_matrix_sync(right, b + k, 32);
        mma_sync(sum, left, right, sum);
    }
    store_matrix_sync((float*)out, sum, 16, mem_row_major);
}
