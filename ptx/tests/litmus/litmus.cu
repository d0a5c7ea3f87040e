// Litmus tests of the memory model, which run both on a GPU and on the interpreter.
//
// Two threads make a pair, and a launch holds many pairs. Each kernel is declared as one of these:
//   sound  PTX's memory model forbids a wrong value.
//   racy   It has a data race.
//   weak   Its accesses are all strong, so it has no data race, but the model allows a wrong value.
//
// With -DLITMUS_MAIN this is a program that prints gpu.txt.

// `cells` is zeroed, with 1024 ints for each block. `tally` counts trials and then wrong values.
// `seed` varies the placement and the delays. A spin gives up after `patience` turns, and is no trial.
#define PARAMETERS int *cells, unsigned *tally, unsigned seed, unsigned patience
#define INLINE __device__ __forceinline__

enum Between { BLOCKS, WARPS };
enum Access { PLAIN, VOLATILE, CG, ATOMIC };
// FENCE is `__threadfence`, which is `fence.sc`. LIGHT is `fence.acq_rel`.
// ORDERED is a release or an acquire on the access itself.
enum Order { NONE, FENCE_BLOCK, FENCE_DEVICE, LIGHT_DEVICE, ORDERED_BLOCK, ORDERED_DEVICE };

template <Order order> INLINE void fence() {
  if (order == FENCE_BLOCK) __threadfence_block();
  if (order == FENCE_DEVICE) __threadfence();
  if (order == LIGHT_DEVICE) asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

template <Access access, Order order = NONE> INLINE int load(int* p) {
  int v;
  if (order == ORDERED_BLOCK) asm volatile("ld.acquire.cta.s32 %0, [%1];" : "=r"(v) : "l"(p) : "memory");
  else if (order == ORDERED_DEVICE) asm volatile("ld.acquire.gpu.s32 %0, [%1];" : "=r"(v) : "l"(p) : "memory");
  else if (access == PLAIN) asm volatile("ld.s32 %0, [%1];" : "=r"(v) : "l"(p) : "memory");
  else if (access == CG) asm volatile("ld.cg.s32 %0, [%1];" : "=r"(v) : "l"(p) : "memory");
  else if (access == VOLATILE) v = *(volatile int*)p;
  else v = atomicAdd(p, 0);
  return v;
}

template <Access access, Order order = NONE> INLINE void store(int* p, int v) {
  if (order == ORDERED_BLOCK) asm volatile("st.release.cta.s32 [%0], %1;" ::"l"(p), "r"(v) : "memory");
  else if (order == ORDERED_DEVICE) asm volatile("st.release.gpu.s32 [%0], %1;" ::"l"(p), "r"(v) : "memory");
  else if (access == VOLATILE) *(volatile int*)p = v;
  else if (access == ATOMIC) atomicExch(p, v);
  else asm volatile("st.s32 [%0], %1;" ::"l"(p), "r"(v) : "memory");
}

template <Order order> INLINE bool try_lock(int* p) {
  int old;
  if (order == ORDERED_BLOCK) asm volatile("atom.acquire.cta.cas.b32 %0, [%1], 0, 1;" : "=r"(old) : "l"(p) : "memory");
  else if (order == ORDERED_DEVICE) asm volatile("atom.acquire.gpu.cas.b32 %0, [%1], 0, 1;" : "=r"(old) : "l"(p) : "memory");
  else old = atomicCAS(p, 0, 1);
  return old == 0;
}

template <Order order> INLINE int take_ticket(int* p) {
  int old;
  if (order == ORDERED_BLOCK) asm volatile("atom.acq_rel.cta.add.s32 %0, [%1], 1;" : "=r"(old) : "l"(p) : "memory");
  else if (order == ORDERED_DEVICE) asm volatile("atom.acq_rel.gpu.add.s32 %0, [%1], 1;" : "=r"(old) : "l"(p) : "memory");
  else old = atomicAdd(p, 1);
  return old;
}

// One thread's view of its pair. A launch has an even number of blocks, each of 64 threads.
template <Between between> struct Pair {
  int* cells;
  unsigned* tally;
  unsigned patience, side, stride, noise;

  INLINE Pair(PARAMETERS) : tally(tally), patience(patience) {
    unsigned half = gridDim.x / 2, pair = blockIdx.x;
    side = threadIdx.x / 32;
    if (between == BLOCKS) {
      side = seed & 1 ? blockIdx.x & 1 : blockIdx.x >= half;
      pair = seed & 1 ? blockIdx.x / 2 : blockIdx.x - side * half;
    }
    stride = 32 * (1 + (seed >> 1 & 7));
    this->cells = cells + pair * 4 * stride;
    noise = (seed + 2 * pair + side) * 2654435761u >> 24 >> (seed >> 4 & 7);
  }

  INLINE bool takes_part() { return (between == BLOCKS ? threadIdx.x : threadIdx.x % 32) == 0; }

  // One of four words, each in a cache line of its own.
  INLINE int* cell(unsigned index) { return cells + index * stride; }

  template <class Done> INLINE bool spin(Done done) {
#pragma unroll 1
    for (unsigned turn = 0; turn < patience; turn++)
      if (done()) return true;
    return false;
  }

  // Brings the lines of cells 0 and 1 into this thread's cache, waits for the other thread, and dawdles.
  // It orders no memory, and reads only words that nobody writes.
  INLINE bool start() {
    atomicAdd(cell(3), 1 + load<PLAIN>(cell(0) + 1) + load<PLAIN>(cell(1) + 1));
    bool met = spin([&] { return load<VOLATILE>(cell(3)) == 2; });
#pragma unroll 1
    for (unsigned turn = 0; turn < noise; turn++) asm volatile("{ .reg .b32 t; mov.u32 t, %clock; }");
    return met;
  }

  INLINE void count(bool wrong) {
    atomicAdd(tally, 1);
    if (wrong) atomicAdd(tally + 1, 1);
  }
};

// One thread writes data and then a flag. The other sees the flag, and must then see the data.
template <Between between, Access write, Order writer, Order reader, Access read>
INLINE void message_passing(PARAMETERS) {
  Pair<between> pair(cells, tally, seed, patience);
  if (!pair.takes_part() || !pair.start()) return;
  int *data = pair.cell(0), *flag = pair.cell(2);
  if (pair.side == 0) {
    store<write>(data, 42);
    fence<writer>();
    store<VOLATILE, writer>(flag, 1);
  } else if (pair.spin([&] { return load<VOLATILE, reader>(flag) != 0; })) {
    fence<reader>();
    pair.count(load<read>(data) != 42);
  }
}

// Each thread writes its own word and then reads the other's. At least one must see a write.
template <Between between, Access access, Order first, Order second = first>
INLINE void store_buffering(PARAMETERS) {
  Pair<between> pair(cells, tally, seed, patience);
  if (!pair.takes_part() || !pair.start()) return;
  int *mine = pair.cell(pair.side), *theirs = pair.cell(1 - pair.side);
  store<access, first>(mine, 1);
  if (first == second || pair.side == 0) fence<first>();
  else fence<second>();
  int seen = load<access, first>(theirs);
  int earlier = atomicAdd(pair.cell(2), 1 + seen);
  if (earlier != 0) pair.count(earlier == 1 && seen == 0);
}

// Both threads count under a lock. An atomic counter beside it says what each must read.
template <Between between, Order unlock, Order lock, Access access>
INLINE void spin_lock(PARAMETERS) {
  Pair<between> pair(cells, tally, seed, patience);
  if (!pair.takes_part() || !pair.start()) return;
  int *counter = pair.cell(0), *truth = pair.cell(1), *mutex = pair.cell(2);
#pragma unroll 1
  for (int round = 0; round < 4 && pair.spin([&] { return try_lock<lock>(mutex); }); round++) {
    fence<lock>();
    int seen = load<access>(counter), right = atomicAdd(truth, 1);
    store<access>(counter, right + 1);
    fence<unlock>();
    store<ATOMIC, unlock>(mutex, 0);
    pair.count(seen != right);
  }
}

// Each block writes its part and takes a ticket. In the last one, another warp adds up the parts.
template <Access write, Order writer, Order reader, Access read>
INLINE void last_block(PARAMETERS) {
  __shared__ bool is_last;
  Pair<BLOCKS> pair(cells, tally, seed, patience);
  if (pair.takes_part()) {
    pair.start();
    store<write>(pair.cell(pair.side), 1 + pair.side);
    fence<writer>();
    is_last = take_ticket<writer>(pair.cell(2)) == 1;
    fence<reader>();
  }
  __syncthreads();
  if (is_last && threadIdx.x == 32) pair.count(load<read>(pair.cell(0)) + load<read>(pair.cell(1)) != 3);
}

#ifdef LITMUS_MAIN
#include "main.cuh"
#else
#define REGISTER(kind, name)
#endif

#define LITMUS(kind, name, ...)                                                                \
  extern "C" __global__ void name(PARAMETERS) { __VA_ARGS__(cells, tally, seed, patience); } \
  REGISTER(kind, name)

// A name gives the writer's order, the reader's order, and how the data is read.
LITMUS(sound, mp_blocks_fence_fence_plain, message_passing<BLOCKS, PLAIN, FENCE_DEVICE, FENCE_DEVICE, PLAIN>)
LITMUS(sound, mp_blocks_fence_fence_volatile, message_passing<BLOCKS, PLAIN, FENCE_DEVICE, FENCE_DEVICE, VOLATILE>)
LITMUS(sound, mp_blocks_fence_fence_cg, message_passing<BLOCKS, PLAIN, FENCE_DEVICE, FENCE_DEVICE, CG>)
LITMUS(sound, mp_blocks_fence_fence_atomic, message_passing<BLOCKS, PLAIN, FENCE_DEVICE, FENCE_DEVICE, ATOMIC>)
LITMUS(racy, mp_blocks_fence_none_plain, message_passing<BLOCKS, PLAIN, FENCE_DEVICE, NONE, PLAIN>)
LITMUS(racy, mp_blocks_fence_none_volatile, message_passing<BLOCKS, PLAIN, FENCE_DEVICE, NONE, VOLATILE>)
LITMUS(racy, mp_blocks_fence_none_cg, message_passing<BLOCKS, PLAIN, FENCE_DEVICE, NONE, CG>)
LITMUS(racy, mp_blocks_fence_none_atomic, message_passing<BLOCKS, PLAIN, FENCE_DEVICE, NONE, ATOMIC>)
LITMUS(racy, mp_blocks_fence_blockfence_plain, message_passing<BLOCKS, PLAIN, FENCE_DEVICE, FENCE_BLOCK, PLAIN>)
LITMUS(racy, mp_blocks_fence_blockfence_volatile, message_passing<BLOCKS, PLAIN, FENCE_DEVICE, FENCE_BLOCK, VOLATILE>)
LITMUS(racy, mp_blocks_fence_blockfence_cg, message_passing<BLOCKS, PLAIN, FENCE_DEVICE, FENCE_BLOCK, CG>)
LITMUS(racy, mp_blocks_fence_blockfence_atomic, message_passing<BLOCKS, PLAIN, FENCE_DEVICE, FENCE_BLOCK, ATOMIC>)
LITMUS(racy, mp_blocks_none_none_plain, message_passing<BLOCKS, PLAIN, NONE, NONE, PLAIN>)
LITMUS(racy, mp_blocks_none_none_volatile, message_passing<BLOCKS, PLAIN, NONE, NONE, VOLATILE>)
LITMUS(racy, mp_blocks_none_none_cg, message_passing<BLOCKS, PLAIN, NONE, NONE, CG>)
LITMUS(racy, mp_blocks_none_none_atomic, message_passing<BLOCKS, PLAIN, NONE, NONE, ATOMIC>)
LITMUS(sound, mp_blocks_light_light_plain, message_passing<BLOCKS, PLAIN, LIGHT_DEVICE, LIGHT_DEVICE, PLAIN>)
LITMUS(sound, mp_blocks_release_acquire_plain, message_passing<BLOCKS, PLAIN, ORDERED_DEVICE, ORDERED_DEVICE, PLAIN>)
LITMUS(sound, mp_blocks_release_fence_plain, message_passing<BLOCKS, PLAIN, ORDERED_DEVICE, FENCE_DEVICE, PLAIN>)
LITMUS(sound, mp_blocks_fence_acquire_plain, message_passing<BLOCKS, PLAIN, FENCE_DEVICE, ORDERED_DEVICE, PLAIN>)
LITMUS(racy, mp_blocks_release_none_plain, message_passing<BLOCKS, PLAIN, ORDERED_DEVICE, NONE, PLAIN>)
LITMUS(racy, mp_blocks_fence_blockacquire_plain, message_passing<BLOCKS, PLAIN, FENCE_DEVICE, ORDERED_BLOCK, PLAIN>)
LITMUS(racy, mp_blocks_none_fence_plain, message_passing<BLOCKS, PLAIN, NONE, FENCE_DEVICE, PLAIN>)
LITMUS(racy, mp_blocks_none_acquire_plain, message_passing<BLOCKS, PLAIN, NONE, ORDERED_DEVICE, PLAIN>)
LITMUS(racy, mp_blocks_blockfence_fence_plain, message_passing<BLOCKS, PLAIN, FENCE_BLOCK, FENCE_DEVICE, PLAIN>)
LITMUS(racy, mp_blocks_blockrelease_acquire_plain, message_passing<BLOCKS, PLAIN, ORDERED_BLOCK, ORDERED_DEVICE, PLAIN>)
LITMUS(racy, mp_blocks_blockfence_blockfence_plain, message_passing<BLOCKS, PLAIN, FENCE_BLOCK, FENCE_BLOCK, PLAIN>)
LITMUS(sound, mp_blocks_fence_fence_all_volatile, message_passing<BLOCKS, VOLATILE, FENCE_DEVICE, FENCE_DEVICE, VOLATILE>)
LITMUS(weak, mp_blocks_fence_none_all_volatile, message_passing<BLOCKS, VOLATILE, FENCE_DEVICE, NONE, VOLATILE>)
LITMUS(weak, mp_blocks_none_fence_all_volatile, message_passing<BLOCKS, VOLATILE, NONE, FENCE_DEVICE, VOLATILE>)
LITMUS(weak, mp_blocks_blockfence_blockfence_all_volatile, message_passing<BLOCKS, VOLATILE, FENCE_BLOCK, FENCE_BLOCK, VOLATILE>)
LITMUS(weak, mp_blocks_none_none_all_volatile, message_passing<BLOCKS, VOLATILE, NONE, NONE, VOLATILE>)

LITMUS(sound, mp_warps_fence_fence_plain, message_passing<WARPS, PLAIN, FENCE_DEVICE, FENCE_DEVICE, PLAIN>)
LITMUS(sound, mp_warps_blockfence_blockfence_plain, message_passing<WARPS, PLAIN, FENCE_BLOCK, FENCE_BLOCK, PLAIN>)
LITMUS(sound, mp_warps_blockrelease_blockacquire_plain, message_passing<WARPS, PLAIN, ORDERED_BLOCK, ORDERED_BLOCK, PLAIN>)
LITMUS(racy, mp_warps_blockfence_none_plain, message_passing<WARPS, PLAIN, FENCE_BLOCK, NONE, PLAIN>)
LITMUS(racy, mp_warps_none_blockfence_plain, message_passing<WARPS, PLAIN, NONE, FENCE_BLOCK, PLAIN>)
LITMUS(racy, mp_warps_none_none_plain, message_passing<WARPS, PLAIN, NONE, NONE, PLAIN>)
LITMUS(racy, mp_warps_none_none_volatile, message_passing<WARPS, PLAIN, NONE, NONE, VOLATILE>)
LITMUS(racy, mp_warps_none_none_cg, message_passing<WARPS, PLAIN, NONE, NONE, CG>)
LITMUS(racy, mp_warps_none_none_atomic, message_passing<WARPS, PLAIN, NONE, NONE, ATOMIC>)
LITMUS(racy, mp_warps_blockfence_none_volatile, message_passing<WARPS, PLAIN, FENCE_BLOCK, NONE, VOLATILE>)
LITMUS(weak, mp_warps_none_none_all_volatile, message_passing<WARPS, VOLATILE, NONE, NONE, VOLATILE>)

LITMUS(racy, sb_blocks_none_none_plain, store_buffering<BLOCKS, PLAIN, NONE>)
LITMUS(weak, sb_blocks_none_none_volatile, store_buffering<BLOCKS, VOLATILE, NONE>)
LITMUS(racy, sb_blocks_none_none_cg, store_buffering<BLOCKS, CG, NONE>)
LITMUS(weak, sb_blocks_none_none_atomic, store_buffering<BLOCKS, ATOMIC, NONE>)
LITMUS(sound, sb_blocks_fence_fence_volatile, store_buffering<BLOCKS, VOLATILE, FENCE_DEVICE>)
LITMUS(weak, sb_blocks_light_light_volatile, store_buffering<BLOCKS, VOLATILE, LIGHT_DEVICE>)
LITMUS(weak, sb_blocks_blockfence_blockfence_volatile, store_buffering<BLOCKS, VOLATILE, FENCE_BLOCK>)
LITMUS(weak, sb_blocks_acqrel_acqrel_volatile, store_buffering<BLOCKS, VOLATILE, ORDERED_DEVICE>)
LITMUS(weak, sb_blocks_fence_none_volatile, store_buffering<BLOCKS, VOLATILE, FENCE_DEVICE, NONE>)
LITMUS(sound, sb_blocks_fence_fence_atomic, store_buffering<BLOCKS, ATOMIC, FENCE_DEVICE>)
LITMUS(racy, sb_blocks_fence_fence_plain, store_buffering<BLOCKS, PLAIN, FENCE_DEVICE>)
LITMUS(racy, sb_warps_none_none_plain, store_buffering<WARPS, PLAIN, NONE>)
LITMUS(weak, sb_warps_none_none_volatile, store_buffering<WARPS, VOLATILE, NONE>)
LITMUS(weak, sb_warps_none_none_atomic, store_buffering<WARPS, ATOMIC, NONE>)
LITMUS(weak, sb_warps_blockacqrel_blockacqrel_volatile, store_buffering<WARPS, VOLATILE, ORDERED_BLOCK>)
LITMUS(sound, sb_warps_blockfence_blockfence_volatile, store_buffering<WARPS, VOLATILE, FENCE_BLOCK>)
LITMUS(sound, sb_warps_fence_fence_volatile, store_buffering<WARPS, VOLATILE, FENCE_DEVICE>)

LITMUS(racy, lock_blocks_fence_none_plain, spin_lock<BLOCKS, FENCE_DEVICE, NONE, PLAIN>)
LITMUS(weak, lock_blocks_fence_none_volatile, spin_lock<BLOCKS, FENCE_DEVICE, NONE, VOLATILE>)
LITMUS(racy, lock_blocks_fence_none_cg, spin_lock<BLOCKS, FENCE_DEVICE, NONE, CG>)
LITMUS(weak, lock_blocks_fence_none_atomic, spin_lock<BLOCKS, FENCE_DEVICE, NONE, ATOMIC>)
LITMUS(racy, lock_blocks_none_none_plain, spin_lock<BLOCKS, NONE, NONE, PLAIN>)
LITMUS(weak, lock_blocks_none_none_volatile, spin_lock<BLOCKS, NONE, NONE, VOLATILE>)
LITMUS(racy, lock_blocks_none_none_cg, spin_lock<BLOCKS, NONE, NONE, CG>)
LITMUS(weak, lock_blocks_none_none_atomic, spin_lock<BLOCKS, NONE, NONE, ATOMIC>)
LITMUS(sound, lock_blocks_fence_fence_plain, spin_lock<BLOCKS, FENCE_DEVICE, FENCE_DEVICE, PLAIN>)
LITMUS(sound, lock_blocks_release_acquire_plain, spin_lock<BLOCKS, ORDERED_DEVICE, ORDERED_DEVICE, PLAIN>)
LITMUS(racy, lock_blocks_none_fence_plain, spin_lock<BLOCKS, NONE, FENCE_DEVICE, PLAIN>)
LITMUS(racy, lock_blocks_blockfence_blockfence_plain, spin_lock<BLOCKS, FENCE_BLOCK, FENCE_BLOCK, PLAIN>)
LITMUS(racy, lock_blocks_blockrelease_blockacquire_plain, spin_lock<BLOCKS, ORDERED_BLOCK, ORDERED_BLOCK, PLAIN>)
LITMUS(sound, lock_warps_blockfence_blockfence_plain, spin_lock<WARPS, FENCE_BLOCK, FENCE_BLOCK, PLAIN>)
LITMUS(sound, lock_warps_blockrelease_blockacquire_plain, spin_lock<WARPS, ORDERED_BLOCK, ORDERED_BLOCK, PLAIN>)
LITMUS(racy, lock_warps_blockfence_none_plain, spin_lock<WARPS, FENCE_BLOCK, NONE, PLAIN>)
LITMUS(racy, lock_warps_none_none_plain, spin_lock<WARPS, NONE, NONE, PLAIN>)

LITMUS(racy, last_block_fence_none_plain, last_block<PLAIN, FENCE_DEVICE, NONE, PLAIN>)
LITMUS(racy, last_block_fence_none_volatile, last_block<PLAIN, FENCE_DEVICE, NONE, VOLATILE>)
LITMUS(racy, last_block_fence_none_cg, last_block<PLAIN, FENCE_DEVICE, NONE, CG>)
LITMUS(racy, last_block_fence_none_atomic, last_block<PLAIN, FENCE_DEVICE, NONE, ATOMIC>)
LITMUS(racy, last_block_none_none_plain, last_block<PLAIN, NONE, NONE, PLAIN>)
LITMUS(racy, last_block_none_none_volatile, last_block<PLAIN, NONE, NONE, VOLATILE>)
LITMUS(racy, last_block_none_none_cg, last_block<PLAIN, NONE, NONE, CG>)
LITMUS(racy, last_block_none_none_atomic, last_block<PLAIN, NONE, NONE, ATOMIC>)
LITMUS(sound, last_block_fence_fence_plain, last_block<PLAIN, FENCE_DEVICE, FENCE_DEVICE, PLAIN>)
LITMUS(sound, last_block_acqrel_none_plain, last_block<PLAIN, ORDERED_DEVICE, NONE, PLAIN>)
LITMUS(racy, last_block_blockacqrel_none_plain, last_block<PLAIN, ORDERED_BLOCK, NONE, PLAIN>)
LITMUS(racy, last_block_fence_blockfence_plain, last_block<PLAIN, FENCE_DEVICE, FENCE_BLOCK, PLAIN>)
LITMUS(racy, last_block_blockfence_fence_plain, last_block<PLAIN, FENCE_BLOCK, FENCE_DEVICE, PLAIN>)
LITMUS(racy, last_block_none_fence_plain, last_block<PLAIN, NONE, FENCE_DEVICE, PLAIN>)
LITMUS(weak, last_block_fence_none_all_volatile, last_block<VOLATILE, FENCE_DEVICE, NONE, VOLATILE>)
LITMUS(weak, last_block_none_none_all_volatile, last_block<VOLATILE, NONE, NONE, VOLATILE>)
