// error[race]: the host reads a download before it has arrived. Other bytes of its page are free to use.
#include "gallery.h"

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x = zeros(), *result;
  cudaMallocHost(&result, 64);
  cudaStream_t stream = new_stream();
  cudaMemcpyAsync(result, x, 32, cudaMemcpyDeviceToHost, stream);  // FOUND
  result[8] = 1;
  FILE *source = fopen("/dev/zero", "r");
  setvbuf(source, nullptr, _IONBF, 0);
  if (fread(result + 9, 4, 7, source) != 7) return 1;
  if (!bug) cudaStreamSynchronize(stream);
  printf("%d\n", result[7]);  // FOUND
  cudaFree(x);
  cudaFreeHost(result);
}
