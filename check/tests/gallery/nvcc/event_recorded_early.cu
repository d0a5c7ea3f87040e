// error[race]: the event is recorded before the work that it should follow.
#include "gallery.h"

__global__ void fill(int *x, int value) { x[threadIdx.x] = value; }  // FOUND

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x = zeros(), *copy = zeros();
  cudaStream_t producer = new_stream(), consumer = new_stream();
  if (bug) order(producer, consumer);
  fill<<<1, N, 0, producer>>>(x, 1);  // FOUND
  if (!bug) order(producer, consumer);
  cudaMemcpyAsync(copy, x, BYTES, cudaMemcpyDeviceToDevice, consumer);  // FOUND
  cudaFree(x);
  cudaFree(copy);
}
