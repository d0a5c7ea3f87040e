// A kernel launches another, and the host looks at no error.
__global__ void child() {}
__global__ void parent() { child<<<1, 1>>>(); }

int main() {
  parent<<<1, 1>>>();
  cudaDeviceSynchronize();
}
