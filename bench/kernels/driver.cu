// The body of a hand-written while node, which sets its own condition.

extern "C" __global__ void count_up(unsigned* count, const unsigned* limit, cudaGraphConditionalHandle again) {
  cudaGraphSetConditional(again, ++*count < *limit);
}
