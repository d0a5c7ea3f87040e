// error[out-of-bounds]: the host reads device memory as if it were its own.
#include "gallery.h"

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x = zeros(), first;
  cudaMemcpy(&first, x, sizeof first, cudaMemcpyDeviceToHost);
  printf("%d\n", bug ? *x : first);  // FOUND
  cudaFree(x);
}
