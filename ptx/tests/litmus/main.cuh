// Runs each litmus test on a GPU, and prints its name, its trials and its wrong values.
// It fails if a sound test gave a wrong value, or never ran.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

struct Test {
  const char *kind, *name;
  void (*kernel)(PARAMETERS);
};
static std::vector<Test> tests;
#define REGISTER(kind, name) static bool has_##name = (tests.push_back({#kind, #name, name}), true);

constexpr double SECONDS = 16;
constexpr unsigned MOST_BLOCKS = 1024, PATIENCE = 2000, SCRATCH_INTS = 1 << 24;

// Crowds the paths to memory unevenly, so that one access can overtake another.
__global__ void stress(int* scratch, unsigned seed) {
  unsigned at = (blockIdx.x * blockDim.x + threadIdx.x) * 2654435761u + seed;
  unsigned lines = 1u << seed % 20;
  for (int turn = 0; turn < 24; turn++) {
    at = at * 1664525 + 1013904223;
    int* p = scratch + ((at >> 8) % lines + seed) * 32 % SCRATCH_INTS;
    if (seed & 32) atomicAdd(p, 1);
    else if (turn & 1) *(volatile int*)p = turn;
    else at += *(volatile int*)p & 1;
  }
}

static void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "litmus: %s\n", cudaGetErrorString(error));
  exit(2);
}

int main() {
  cudaDeviceProp device;
  check(cudaGetDeviceProperties(&device, 0));
  printf("# %s: name, trials, wrong values\n", device.name);
  int *cells, *scratch;
  unsigned* tally;
  cudaStream_t stream, beside;
  check(cudaMalloc(&cells, MOST_BLOCKS * 1024 * sizeof(int)));
  check(cudaMalloc(&scratch, SCRATCH_INTS * sizeof(int)));
  check(cudaMalloc(&tally, 2 * sizeof(unsigned)));
  check(cudaStreamCreate(&stream));
  check(cudaStreamCreate(&beside));

  int status = 0;
  for (const Test& test : tests) {
    using Clock = std::chrono::steady_clock;
    auto end = Clock::now() + std::chrono::duration<double>(SECONDS / tests.size());
    check(cudaMemset(tally, 0, 2 * sizeof(unsigned)));
    srand(1);
    do {
      unsigned blocks = MOST_BLOCKS >> rand() % 3;
      check(cudaMemsetAsync(cells, 0, blocks * 1024 * sizeof(int), stream));
      check(cudaStreamSynchronize(stream));
      if (rand() % 4) stress<<<device.multiProcessorCount, 32 << rand() % 3, 0, beside>>>(scratch, rand());
      test.kernel<<<blocks, 64, 0, stream>>>(cells, tally, rand(), PATIENCE);
      check(cudaGetLastError());
      check(cudaDeviceSynchronize());
    } while (Clock::now() < end);
    unsigned counts[2];
    check(cudaMemcpy(counts, tally, sizeof counts, cudaMemcpyDeviceToHost));
    printf("%-48s %9u %9u\n", test.name, counts[0], counts[1]);
    if (!strcmp(test.kind, "sound") && (counts[0] == 0 || counts[1] != 0)) {
      fprintf(stderr, "litmus: %s is sound, but gave a wrong value or never ran\n", test.name);
      status = 1;
    }
  }
  return status;
}
