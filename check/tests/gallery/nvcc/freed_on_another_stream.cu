// error[use-after-free]: memory is freed in the order of a stream that does not follow its last use.
#include "gallery.h"

__global__ void fill(int *x, int value) { x[threadIdx.x] = value; }  // FOUND

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x;
  cudaStream_t owner = new_stream(), user = new_stream();
  cudaMallocAsync(&x, BYTES, owner);
  order(owner, user);
  fill<<<1, N, 0, user>>>(x, 1);  // FOUND
  if (!bug) order(user, owner);
  cudaFreeAsync(x, owner);  // FOUND
  cudaDeviceSynchronize();
}
