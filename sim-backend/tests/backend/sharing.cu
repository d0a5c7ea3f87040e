// Kernels that share memory with other launches. Each takes two arrays and a number.

#define KERNEL(name) extern "C" __global__ void name(int* a, int* b, int n)
#define FLAG(at) (*(volatile int*)(at))

KERNEL(store) { a[n + threadIdx.x] = 1; }

KERNEL(store_column) { a[32 * threadIdx.x + n] = 1; }

KERNEL(load) { b[threadIdx.x] = a[n + threadIdx.x] + 1; }

KERNEL(count) { atomicAdd(a, n); }

KERNEL(produce) {
    b[0] = 42;
    if (n) __threadfence();
    FLAG(a) = 1;
}

KERNEL(produce_too_early) {
    __threadfence();
    FLAG(a) = 1;
    b[0] = 42;
}

KERNEL(consume) {
    while (FLAG(a) == 0) {}
    if (n) __threadfence();
    b[1] = b[0] + 1;
}

// It changes memory while it waits, so it never stands still.
KERNEL(consume_restlessly) {
    while (FLAG(a) == 0) FLAG(b + 2) = ++n;
    __threadfence();
    b[1] = b[0] + 1;
}

// Sides 0 and 1 take turns to add one to b[0].
KERNEL(take_turns) {
    for (int turn = n; turn < 20; turn += 2) {
        while (atomicCAS(a, turn, turn) != turn) {}
        __threadfence();
        b[0] += 1;
        __threadfence();
        atomicExch(a, turn + 1);
    }
}

KERNEL(wait_a_while) {
    int tries = 0;
    while (FLAG(a) == 0 && tries < n) tries++;
    b[0] = tries;
}

KERNEL(meet) {
    if (threadIdx.x == 0) atomicAdd(a, 1);
    while (FLAG(a) < gridDim.x) {}
}

KERNEL(follow) { b[0] = **(int**)a + 1; }

KERNEL(read_clock) { ((long long*)b)[n] = clock64(); }

KERNEL(mask) {
    if (threadIdx.x < n) b[threadIdx.x] = __activemask();
}

KERNEL(barrier_in_each_arm) {
    if (threadIdx.x < 32) {
        asm volatile("bar.sync 0; // one");
    } else {
        asm volatile("bar.sync 0; // two");
    }
    b[threadIdx.x] = n;
}

KERNEL(collide) { b[0] = threadIdx.x; }

__device__ int total = 5;
__constant__ int stride = 3;
__device__ int flag;

KERNEL(advance_total) { total += stride; }

KERNEL(read_total) { b[n] = total; }

KERNEL(publish_total) {
    total = n;
    __threadfence();
    FLAG(&flag) = 1;
    while (FLAG(&flag) != 2) {}
}

KERNEL(await_total) {
    while (FLAG(&flag) != 1) {}
    if (n) __threadfence();
    b[0] = total;
    FLAG(&flag) = 2;
}
