// error[use-after-free]: a kernel reads a block of the device's heap after freeing it.
#include "gallery.h"

__global__ void make(int **block) { *(*block = (int *)malloc(64)) = 7; }

__global__ void take(int **block, int *out, bool frees_first) {
  if (frees_first) free(*block);
  *out = **block;  // FOUND
  if (!frees_first) free(*block);
}

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int **block = (int **)zeros(), *out = zeros();
  make<<<1, 1>>>(block);  // FOUND
  take<<<1, 1>>>(block, out, bug);  // FOUND
  cudaFree(block);
  cudaFree(out);
}
