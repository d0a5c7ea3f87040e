// error[race]: the host reads pinned memory that a kernel reaches through a table on the device.
#include "gallery.h"

__global__ void answer(int **table) { *table[0] = 42; }  // FOUND

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *result, **table;
  cudaMallocHost(&result, sizeof(int));
  cudaMalloc(&table, sizeof result);
  cudaMemcpy(table, &result, sizeof result, cudaMemcpyHostToDevice);
  answer<<<1, 1>>>(table);  // FOUND
  if (!bug) cudaDeviceSynchronize();
  printf("%d\n", *result);  // FOUND
  cudaFree(table);
  cudaFreeHost(result);
}
