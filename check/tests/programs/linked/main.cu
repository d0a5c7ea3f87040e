// Separate compilation: a kernel calls a function of another file, and each has its own `offset` and strings.
#include <cstdio>

static __device__ int offset = 100;
extern __device__ int shared;
__device__ int twice(int value);

__global__ void show() {
  printf("%d", twice(shared) + offset++);
  printf("\n");
}

int main() {
  show<<<1, 1>>>();
  return cudaDeviceSynchronize();
}
