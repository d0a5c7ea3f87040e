// Things that programs do around their CUDA calls. Each is sound, except `abrupt-exit` and the last two.
#include <csignal>
#include <cstdio>
#include <string>
#include <sys/mman.h>
#include <sys/stat.h>
#include <thread>
#include <unistd.h>

__global__ void set(int *x) { *x = 1; }

__attribute__((noinline)) void set_on(cudaStream_t stream, int *x) { set<<<1, 1, 0, stream>>>(x); }
__global__ void count() { for (volatile int i = 0; i < 1 << 20; i = i + 1); }
int main(int, char **arguments) {
  std::string habit = arguments[1];
  sigset_t all;
  sigfillset(&all);
  if (habit == "blocked-signals") sigprocmask(SIG_BLOCK, &all, nullptr);
  int *x, *pinned;
  cudaStream_t a, b;
  cudaMalloc(&x, 5000 * sizeof(int)), cudaMallocHost(&pinned, 4096), cudaStreamCreate(&a), cudaStreamCreate(&b);
  cudaMemset(x, 0, 5000 * sizeof(int));
  if (habit == "late-handler") signal(SIGSEGV, [](int) { _exit(3); });
  cudaMemcpyAsync(pinned, x, sizeof(int), cudaMemcpyDeviceToHost, a);
  pinned[1] = 1;
  if (stat("/", reinterpret_cast<struct stat *>(pinned + 64)) != 0) return 4;
  if (habit == "late-handler") raise(SIGSEGV);

  for (int i = 1; i < 5000; i++) {
    if (habit == "short-streams") {
      cudaStream_t stream;
      cudaStreamCreate(&stream), set_on(stream, x + i), cudaStreamDestroy(stream);
    }
    if (habit == "short-threads") std::thread(set_on, cudaStreamPerThread, x + i).join();
  }
  if (habit == "abrupt-exit") {
    set_on(a, x + 1);
    set_on(b, x + 1);
    _exit(0);
  }
  for (int i = 1; habit == "killed"; i++) set_on(a, x + 1), cudaDeviceSynchronize(), raise(i == 2000 ? SIGKILL : 0);
  if (habit == "timed-out") set_on(a, x + 1), set_on(a, x + 1), count<<<1 << 20, 32, 0, a>>>(), alarm(3), cudaDeviceSynchronize();
  if (habit == "ignored-query") {
    cudaStreamQuery(a);
    return pinned[0];
  }
  if (habit == "unmapped-source") {
    void *page = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cudaMemcpy(x, page, 4096, cudaMemcpyHostToDevice);
  }
  cudaFree(x), cudaFreeHost(pinned);
}
