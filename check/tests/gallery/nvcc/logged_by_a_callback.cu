// error[race]: a host function that only logs does not make the host wait for the download before it.
#include "gallery.h"

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x = zeros(), *result;
  cudaMallocHost(&result, BYTES);
  cudaStream_t stream = new_stream();
  cudaMemcpyAsync(result, x, BYTES, cudaMemcpyDeviceToHost, stream);  // FOUND
  static std::atomic<bool> has_arrived;
  cudaLaunchHostFunc(stream, [](void *) { has_arrived = true; }, nullptr);
  while (!bug && !has_arrived) continue;
  printf("%d\n", result[7]);  // FOUND
  cudaFree(x);
  cudaFreeHost(result);
}
