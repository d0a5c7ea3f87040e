// error[use-after-free]: a graph is launched after the memory that it captured was freed.
#include "gallery.h"

__global__ void fill(int *x, int value) { x[threadIdx.x] = value; }  // FOUND

int main(int arguments, char **) {
  bool bug = arguments > 1;
  int *kept = zeros(), *x = zeros();
  cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  cudaGraphExec_t instance;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  fill<<<1, N, 0, stream>>>(x, 1);  // FOUND
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&instance, graph);
  if (bug) cudaFree(x);  // FOUND
  cudaGraphLaunch(instance, stream);
  if (!bug) cudaFree(x);
  cudaFree(kept);
}
