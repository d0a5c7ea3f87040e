// error[race]: a consumer on one stream does not wait for the producer on another.
#include "gallery.h"

__global__ void fill(int *x, int value) { x[threadIdx.x] = value; }  // FOUND
__global__ void add(int *sum, const int *x) { sum[threadIdx.x] += x[threadIdx.x]; }  // FOUND

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x = zeros(), *sum = zeros();
  cudaStream_t producer = new_stream(), consumer = new_stream();
  fill<<<1, N, 0, producer>>>(x, 1);  // FOUND
  if (!bug) order(producer, consumer);
  add<<<1, N, 0, consumer>>>(sum, x);  // FOUND
  cudaFree(x);
  cudaFree(sum);
}
