// Results of cuBLAS and cuRAND. The declarations spare the tests their headers.
#include "require.h"

#include <cmath>
#include <vector>

using Handle = void *;
using Floats = std::vector<float>;

extern "C" {
int cublasCreate_v2(Handle *), cublasSetPointerMode_v2(Handle, int);
int cublasSgemm_v2(Handle, int, int, int, int, int, const float *, float *, int, float *, int, const float *, float *, int);
int cublasSgemv_v2(Handle, int, int, int, const float *, float *, int, float *, int, const float *, float *, int);
int cublasSaxpy_v2(Handle, int, const float *, float *, int, float *, int);
int cublasSdot_v2(Handle, int, float *, int, float *, int, float *), cublasIsamax_v2(Handle, int, float *, int, int *);
int curandCreateGenerator(Handle *, int), curandSetPseudoRandomGeneratorSeed(Handle, unsigned long long);
int curandSetGeneratorOffset(Handle, unsigned long long);
int curandGenerate(Handle, unsigned *, size_t), curandGenerateNormal(Handle, float *, size_t, float, float);
}

template <class T> T *upload(std::vector<T> values) {
  T *memory;
  cudaMalloc(&memory, values.size() * sizeof(T));
  cudaMemcpy(memory, values.data(), values.size() * sizeof(T), cudaMemcpyDefault);
  return memory;
}

template <class T> std::vector<T> download(T *memory, size_t count) {
  std::vector<T> values(count);
  cudaMemcpy(values.data(), memory, count * sizeof(T), cudaMemcpyDefault);
  return values;
}

int main() {
  Handle blas, random;
  const float one = 1, two = 2;
  // Two columns of two rows, with a spare row in each.
  float *a = upload<float>({1, 2, 99, 3, 4, 99}), *b = upload<float>({5, 6, 7, 8}), *c = upload<float>({1, 1, 1, 1}), dot;
  int largest;
  REQUIRE(cublasCreate_v2(&blas) == 0);
  cublasSgemm_v2(blas, 1, 0, 2, 2, 2, &two, a, 3, b, 2, &one, c, 2);
  REQUIRE(download(c, 4) == Floats({35, 79, 47, 107}));
  cublasSgemv_v2(blas, 0, 2, 2, &one, a, 3, b, -2, &one, c, 1);
  REQUIRE(download(c, 2) == Floats({57, 113}));
  REQUIRE(cublasSgemm_v2(blas, 0, 0, 2, 2, 2, &one, a, 1, b, 2, &one, c, 2) == 7);
  cublasSdot_v2(blas, 2, a, 3, b, 1, &dot);
  cublasIsamax_v2(blas, 6, a, 1, &largest);
  REQUIRE(dot == 23 && largest == 3);
  cublasSetPointerMode_v2(blas, 1);
  cublasSaxpy_v2(blas, 2, a + 1, a, 1, b, 2);
  REQUIRE(download(b, 4) == Floats({7, 6, 11, 8}));

  // The numbers are those of NVIDIA's generator on the host.
  unsigned *bits = upload(std::vector<unsigned>(5000));
  REQUIRE(curandCreateGenerator(&random, 100) == 0);
  curandSetPseudoRandomGeneratorSeed(random, 1234);
  curandGenerate(random, bits, 5000);
  std::vector<unsigned> got = download(bits, 5000);
  REQUIRE(got[0] == 624778773 && got[4999] == 1145497078);
  curandSetGeneratorOffset(random, 4999);
  curandGenerate(random, bits, 1);
  REQUIRE(download(bits, 1)[0] == got[4999]);
  curandSetGeneratorOffset(random, 0);
  curandGenerateNormal(random, c, 4, 0, 1);
  REQUIRE(fabs(download(c, 4)[3] - 0.5635466) < 1e-5);
  cudaDeviceReset();
}
