// error[race]: one stream uploads what another stream's host function fills.
#include "gallery.h"

void fill(void *staging) {
  *static_cast<int *>(staging) = 1;  // FOUND
}

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x = zeros(), *staging;
  cudaMallocHost(&staging, sizeof(int));
  *staging = 0;
  cudaStream_t filling = new_stream(), uploading = new_stream();
  cudaLaunchHostFunc(filling, fill, staging);
  if (!bug) order(filling, uploading);
  cudaMemcpyAsync(x, staging, sizeof(int), cudaMemcpyHostToDevice, uploading);  // FOUND
  cudaDeviceSynchronize();
  cudaFree(x);
  cudaFreeHost(staging);
}
