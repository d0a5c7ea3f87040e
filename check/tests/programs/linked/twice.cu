#include <cstdio>

static __device__ int offset = 1;
__device__ int shared = 20;

__device__ __noinline__ int twice(int value) {
  printf("twice ");
  printf("%d: ", value);
  return 2 * value + offset++;
}
