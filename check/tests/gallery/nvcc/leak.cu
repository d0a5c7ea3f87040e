// warning[leak]: memory is never freed.
#include "gallery.h"

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x;
  cudaMalloc(&x, BYTES);  // FOUND
  if (!bug) cudaFree(x);
}
