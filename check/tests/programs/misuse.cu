// One mistake for each name that it is given, and then sound work, whose status it prints.
#include <cassert>
#include <cstdio>
#include <string>
#include <thread>
#include <unistd.h>

__global__ void store(int *address) { *address = 1; }
__global__ void require(bool holds) { assert(holds); }

void make(std::string mistake, int *memory) {
  if (mistake == "overrun") store<<<1, 1>>>(memory + 1);
  if (mistake == "null") store<<<1, 1>>>(nullptr);
  if (mistake == "assertion") require<<<1, 1>>>(false);
  if (mistake == "threads") {
    for (int nth = 0; nth < 2; nth++) std::thread([=] { store<<<1, 1, 0, cudaStreamPerThread>>>(memory); }).join();
  }
  if (mistake == "peer") {
    cudaSetDevice(1);
    store<<<1, 1>>>(memory);
  }
  if (mistake == "freed-pinned") {
    volatile int *pinned;
    cudaMallocHost((void **)&pinned, 4);
    cudaFreeHost((void *)pinned);
    *pinned = 1;
  }
  if (mistake == "system-call") {
    int *pinned;
    cudaMallocHost(&pinned, 4);
    cudaMemset(memory, '.', 4);
    cudaMemcpyAsync(pinned, memory, 4, cudaMemcpyDefault);
    write(1, pinned, 4);
    cudaFreeHost(pinned);
  }
  if (mistake == "texture") {
    cudaArray_t array;
    cudaChannelFormatDesc format = {32, 0, 0, 0, cudaChannelFormatKindFloat};
    cudaMallocArray(&array, &format, 4, 4, cudaArraySparse);
  }
}

int main(int count, char **arguments) {
  int *memory;
  cudaMalloc(&memory, 4);
  for (int round = 0; round < 3; round++)
    for (int at = 1; at < count; at++) make(arguments[at], memory), cudaDeviceSynchronize();
  store<<<1, 1>>>(memory);
  printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
  cudaFree(memory);
}
