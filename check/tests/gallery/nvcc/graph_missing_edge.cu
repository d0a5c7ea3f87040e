// error[race]: two branches of a captured graph are not joined before their results meet.
#include "gallery.h"

__global__ void fill(int *x, int value) { x[threadIdx.x] = value; }  // FOUND
__global__ void add(int *sum, const int *x) { sum[threadIdx.x] += x[threadIdx.x]; }  // FOUND

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *x = zeros(), *sum = zeros();
  cudaStream_t trunk = new_stream(), branch = new_stream();
  cudaGraph_t graph;
  cudaGraphExec_t instance;
  cudaStreamBeginCapture(trunk, cudaStreamCaptureModeGlobal);
  order(trunk, branch);
  fill<<<1, N, 0, branch>>>(x, 1);  // FOUND
  if (!bug) order(branch, trunk);
  add<<<1, N, 0, trunk>>>(sum, x);  // FOUND
  order(branch, trunk);
  cudaStreamEndCapture(trunk, &graph);
  cudaGraphInstantiate(&instance, graph);
  cudaGraphLaunch(instance, trunk);
  cudaFree(x);
  cudaFree(sum);
}
