// error[race]: the host reads the first element of a registered vector before its download has arrived.
#include "gallery.h"

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x = zeros();
  std::vector<int> result(1 << 18);
  cudaHostRegister(result.data(), result.size() * sizeof(int), cudaHostRegisterDefault);
  cudaStream_t stream = new_stream();
  cudaMemcpyAsync(result.data(), x, BYTES, cudaMemcpyDeviceToHost, stream);  // FOUND
  while (!bug && cudaStreamQuery(stream) == cudaErrorNotReady) continue;
  printf("%d\n", result[0]);  // FOUND
  cudaHostUnregister(result.data());
  cudaFree(x);
}
