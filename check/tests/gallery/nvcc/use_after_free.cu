// error[use-after-free]: a kernel is given memory that has been freed.
#include "gallery.h"

__global__ void fill(int *x, int value) { x[threadIdx.x] = value; }  // FOUND

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *kept = zeros(), *x = zeros();
  if (bug) cudaFree(x);  // FOUND
  fill<<<1, N>>>(x, 1);  // FOUND
  if (!bug) cudaFree(x);
  cudaFree(kept);
}
