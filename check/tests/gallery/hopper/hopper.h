// Bugs in the use of Hopper's asynchronous units. As in `../nvcc`, an argument turns the bug on, the first line
// names the finding, and it must show the lines that are marked FOUND.
// Build with -gencode=arch=compute_90a,code=sm_90a -lcuda.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cuda.h>
#include <cuda_fp16.h>

// A tile is a square of halves, whose rows span one 128-byte swizzle. The input is two tiles, one above the other.
constexpr int SIDE = 64, TILE_BYTES = SIDE * SIDE * 2, THREADS = 128;
struct alignas(1024) Tile {
  __half at[SIDE * SIDE];
};

// Those of every kernel here.
#define PARAMETERS const __grid_constant__ CUtensorMap map, float *out, bool bug
#define INLINE __device__ __forceinline__

__host__ INLINE int input(int row, int column) { return (row * 3 + column * 5 + row * column) % 7 - 3; }
INLINE int swizzled(int row, int column) { return row * SIDE + (column ^ row % 8 * 8); }
INLINE uint32_t shared(const void *pointer) { return __cvta_generic_to_shared(pointer); }

INLINE void proxy_fence() { asm volatile("fence.proxy.async;" ::: "memory"); }
INLINE void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// Each thread's share of storing tile `nth` of the input.
INLINE void fill(Tile &tile, int nth) {
  for (int i = threadIdx.x; i < SIDE * SIDE; i += THREADS)
    tile.at[swizzled(i / SIDE, i % SIDE)] = input(nth * SIDE + i / SIDE, i % SIDE);
}

struct Barrier {
  uint64_t state;

  INLINE void init(int count = 1) {
    if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared(this)), "r"(count) : "memory");
    proxy_fence();
    __syncthreads();
  }
  INLINE void expect(int bytes = TILE_BYTES) {
    if (threadIdx.x == 0)
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared(this)), "r"(bytes) : "memory");
  }
  INLINE void wait(int parity) {
    for (int done = 0; !done;)
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                   : "=r"(done) : "r"(shared(this)), "r"(parity) : "memory");
  }
};

INLINE void load(Tile &tile, const CUtensorMap &map, int nth, Barrier &full) {
  if (threadIdx.x == 0)
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, %2}], [%3];"
                 ::"r"(shared(&tile)), "l"(&map), "r"(nth * SIDE), "r"(shared(&full)) : "memory");
}

// To both blocks of a cluster.
INLINE void multicast(Tile &tile, const CUtensorMap &map, int nth, Barrier &full) {
  if (threadIdx.x == 0 && blockIdx.x == 0)
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
                 "[%0], [%1, {0, %2}], [%3], 3;"
                 ::"r"(shared(&tile)), "l"(&map), "r"(nth * SIDE), "r"(shared(&full)) : "memory");
}

INLINE void store(float *to, const float *from) {
  if (threadIdx.x == 0)
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 512; cp.async.bulk.commit_group;"
                 ::"l"(to), "r"(shared(from)) : "memory");
}
INLINE void wait_for_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// The product of a tile's first 16 columns with their first 8 rows, transposed.
struct Product {
  float d[4] = {};

  INLINE void fence() { asm volatile("wgmma.fence.sync.aligned;" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])); }
  // A swizzle of 1 spans 128 bytes, and one of 2 spans 64.
  INLINE void add(const Tile &tile, uint64_t swizzle = 1) {
    uint64_t descriptor = shared(&tile) >> 4 & 0x3fff | 1 << 16 | 64ull << 32 | swizzle << 62;
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
                 "wgmma.commit_group.sync.aligned;"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(descriptor) : "memory");
  }
  INLINE void start(const Tile &tile, uint64_t swizzle = 1) { fence(), add(tile, swizzle); }
  template <int PENDING = 0>
  INLINE void wait() {
    asm volatile("wgmma.wait_group.sync.aligned %4;" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "n"(PENDING) : "memory");
  }
};

// What `Product::d[0]` gains in a thread from tile `nth`.
inline float product(int thread, int nth) {
  int row = thread / 32 * 16 + thread % 32 / 4, column = thread % 4 * 2, sum = 0;
  for (int k = 0; k < 16; k++) sum += input(nth * SIDE + row, k) * input(nth * SIDE + column, k);
  return sum;
}

// Runs a kernel, each of whose threads must give `expected(thread)`. The status is 3 if one does not.
template <typename Kernel, typename Expected>
int run(int arguments, Kernel kernel, int blocks, Expected expected) {
  __half tiles[2 * SIDE * SIDE], *memory;
  for (int i = 0; i < 2 * SIDE * SIDE; i++) tiles[i] = input(i / SIDE, i % SIDE);
  float results[2 * THREADS], *out;
  cudaMalloc(&memory, sizeof tiles), cudaMalloc(&out, blocks * THREADS * sizeof(float));
  cudaMemcpy(memory, tiles, sizeof tiles, cudaMemcpyDefault);
  cudaMemset(out, 0, blocks * THREADS * sizeof(float));
  CUtensorMap map;
  cuuint64_t sizes[] = {SIDE, 2 * SIDE}, strides[] = {2 * SIDE};
  cuuint32_t box[] = {SIDE, SIDE}, steps[] = {1, 1};
  cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, memory, sizes, strides, box, steps,
                         CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                         CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  kernel<<<blocks, THREADS>>>(map, out, arguments > 1);
  bool is_right = cudaMemcpy(results, out, blocks * THREADS * sizeof(float), cudaMemcpyDefault) == cudaSuccess;
  for (int i = 0; i < blocks * THREADS; i++) is_right = is_right && results[i] == expected(i);
  cudaFree(memory), cudaFree(out);
  return is_right ? 0 : 3;
}
