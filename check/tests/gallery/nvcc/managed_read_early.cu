// error[race]: the host reads managed memory with no wait for the kernel that writes it.
#include "gallery.h"

__global__ void fill(int *x, int value) { x[threadIdx.x] = value; }  // FOUND

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x;
  cudaMallocManaged(&x, BYTES);
  fill<<<1, N>>>(x, 7);  // FOUND
  if (!bug) cudaDeviceSynchronize();
  printf("%d\n", x[N - 1]);  // FOUND
  cudaFree(x);
}
