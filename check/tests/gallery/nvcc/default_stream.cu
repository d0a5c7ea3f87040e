// error[race]: a blocking copy does not wait for a stream that is non-blocking.
#include "gallery.h"

__global__ void fill(int *x, int value) { x[threadIdx.x] = value; }  // FOUND

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x = zeros(), result[N];
  cudaStream_t stream = new_stream(bug ? cudaStreamNonBlocking : cudaStreamDefault);
  fill<<<1, N, 0, stream>>>(x, 1);  // FOUND
  cudaMemcpy(result, x, BYTES, cudaMemcpyDeviceToHost);  // FOUND
  cudaFree(x);
}
