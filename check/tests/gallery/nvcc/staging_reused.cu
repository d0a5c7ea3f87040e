// error[race]: the host refills a pinned buffer while its upload is under way.
#include "gallery.h"

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x = zeros(), *staging;
  cudaMallocHost(&staging, BYTES);
  cudaStream_t stream = new_stream();
  for (int batch = 0; batch < 2; batch++) {
    if (!bug) cudaStreamSynchronize(stream);
    for (int i = 0; i < N; i++) staging[i] = batch;  // FOUND
    cudaMemcpyAsync(x, staging, BYTES, cudaMemcpyHostToDevice, stream);  // FOUND
  }
  cudaFree(x);
  cudaFreeHost(staging);
}
