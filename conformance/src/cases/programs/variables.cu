// The kernels of the cases on module variables. Each runs as one thread, on one int.

__device__ int count = 10;
__device__ int table[4] = {1, 2, 3, 4};
__device__ unsigned char odd[7] = {1, 2, 3, 4, 5, 6, 7};
__device__ int unused[2];
__constant__ int weights[4] = {5, 6, 7, 8};

extern "C" __global__ void next(int *x) { *x = ++count; }

extern "C" __global__ void peek(int *x) { *x = count; }

extern "C" __global__ void look_up(int *x) { *x = table[*x & 3] + odd[*x & 3]; }

extern "C" __global__ void weigh(int *x) { *x = 100 * weights[0] + weights[*x & 3]; }

extern "C" __global__ void add_counter(int counter) { count += counter; }

extern "C" __global__ void drain(bool *more) { *more = --count > 0; }

// These read late, so that anything that fails to wait for them has time to get in first.
__device__ int count_after(long long cycles) {
    long long start = clock64();
    while (clock64() - start < cycles) {}
    return *(volatile int *)&count;
}

extern "C" __global__ void slow_next(int *x, long long cycles) { *x = count = count_after(cycles) + 1; }

extern "C" __global__ void slow_peek(int *x, long long cycles) { *x = count_after(cycles); }

// Initialisers that point at other variables.
__device__ int hidden[2] = {20, 30};
__device__ int *to_hidden = &hidden[1];
__device__ const int *to_weight = &weights[2];

extern "C" __global__ void next_hidden(int *x) { *x = ++*to_hidden; }

extern "C" __global__ void peek_weight(int *x) { *x = *to_weight; }

// And at functions.
__device__ int add_count(int x) { return x + count++; }
__device__ int negate(int x) { return -x; }
__device__ int (*operations[2])(int) = {add_count, negate};

extern "C" __global__ void operate(int *x) { *x = operations[*x & 1](*x); }

// An address that escapes, and a kernel that finds it in memory.
__device__ int lent = 40;

extern "C" __global__ void lend(int **address) { *address = &lent; }

extern "C" __global__ void peek_lent(int *x) { *x = lent; }

extern "C" __global__ void next_at(int *x, int *const *address) { *x = ++**address; }
