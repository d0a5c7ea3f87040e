// Textures and surfaces, against values worked out from the programming guide. An argument names a mistake to make.
#include <cmath>
#include <cuda_fp16.h>
#include <string>
#include <vector>

#include "require.h"

using Texture = cudaTextureObject_t;
__managed__ float answer;

template <typename F>
__global__ void evaluate(F f) { answer = f(); }

#define ON_DEVICE(...) (evaluate<<<1, 1>>>([=] __device__() { return __VA_ARGS__; }), cudaDeviceSynchronize(), answer)
#define GIVES(expected, ...) REQUIRE(std::abs(ON_DEVICE(__VA_ARGS__) - (expected)) < 1e-4f)

// Texel number n holds n.
template <typename T>
cudaResourceDesc counting(cudaExtent size, unsigned flags = 0) {
  cudaResourceDesc it = {};
  auto format = cudaCreateChannelDesc<T>();
  REQUIRE(!cudaMalloc3DArray(&it.res.array.array, &format, size, flags));
  size.height += !size.height, size.depth += !size.depth;
  std::vector<T> texels;
  while (texels.size() < size.width * size.height * size.depth) texels.push_back(texels.size());
  cudaMemcpy3DParms copy = {};
  copy.srcPtr = {texels.data(), size.width * sizeof(T), size.width, size.height};
  copy.dstArray = it.res.array.array, copy.extent = size, copy.kind = cudaMemcpyHostToDevice;
  REQUIRE(!cudaMemcpy3D(&copy));
  return it;
}

Texture texture(cudaResourceDesc of, bool linear = false, int mode = cudaAddressModeClamp, bool normalised = false,
                bool fractions = false) {
  cudaTextureDesc how = {};
  for (auto &it : how.addressMode) it = cudaTextureAddressMode(mode);
  how.filterMode = how.mipmapFilterMode = cudaTextureFilterMode(linear), how.readMode = cudaTextureReadMode(fractions);
  how.normalizedCoords = normalised, how.borderColor[0] = -5, how.maxMipmapLevelClamp = 9;
  Texture it;
  REQUIRE(!cudaCreateTextureObject(&it, &of, &how, nullptr));
  return it;
}

void filters_and_edges() {
  auto plane = counting<float>({4, 4, 0}, cudaArrayTextureGather);
  Texture point = texture(plane), linear = texture(plane, true), border = texture(plane, true, cudaAddressModeBorder);
  Texture wrap = texture(plane, false, cudaAddressModeWrap, true), mirror = texture(plane, false, cudaAddressModeMirror, true);
  GIVES(6, tex2D<float>(point, 2.9f, 1.0f));
  GIVES(12, tex2D<float>(point, -3.0f, 70.0f));
  GIVES(5 + 0.25f + 4 * 0.5f, tex2D<float>(linear, 1.75f, 2.0f));
  GIVES(85 / 256.0f, tex2D<float>(linear, 0.5f + 1 / 3.0f, 0.5f));
  GIVES((4 - 5) / 2.0f, tex2D<float>(border, 0.0f, 1.5f));
  GIVES(4 * 3 + 1, tex2D<float>(wrap, 1.3f, -0.1f));
  GIVES(4 * 0 + 2, tex2D<float>(mirror, 1.3f, -0.1f));
  GIVES(9, tex2Dgather<float4>(point, 2.0f, 2.0f).x);
  GIVES(6, tex2Dgather<float4>(point, 2.0f, 2.0f).z);
}

void shapes_and_formats() {
  Texture volume = texture(counting<float>({2, 3, 4}), true), layers = texture(counting<short>({2, 3, 4}, cudaArrayLayered));
  Texture cube = texture(counting<int>({2, 2, 6}, cudaArrayCubemap), false, cudaAddressModeClamp, true);
  Texture bytes = texture(counting<unsigned char>({200, 0, 0}), false, cudaAddressModeClamp, false, true);
  GIVES(0.5f + 2 * 1 + 6 * 1.5f, tex3D<float>(volume, 1.0f, 1.5f, 2.0f));
  GIVES(1 + 2 * 2 + 6 * 3, tex2DLayered<short>(layers, 1, 2, 3));
  GIVES(4 * 1 + 1, texCubemap<int>(cube, -1, 0.5f, 0.5f));
  GIVES(4 * 2 + 2, texCubemap<int>(cube, -0.5f, 1, 0.5f));
  GIVES(51 / 255.0f, tex1D<float>(bytes, 51.5f));

  cudaResourceDesc memory = {cudaResourceTypeLinear};
  const signed char values[] = {1, 2, 3, 4, 5, -6, 7, 8};
  cudaMalloc(&memory.res.linear.devPtr, 8), cudaMemcpy(memory.res.linear.devPtr, values, 8, cudaMemcpyDefault);
  memory.res.linear.desc = cudaCreateChannelDesc<char4>(), memory.res.linear.sizeInBytes = 8;
  Texture buffer = texture(memory);
  GIVES(-6, (signed char)tex1Dfetch<char4>(buffer, 1).y);
  GIVES(0, tex1Dfetch<char4>(buffer, 2).y);
}

void levels() {
  cudaResourceDesc it = {cudaResourceTypeMipmappedArray};
  auto format = cudaCreateChannelDescHalf();
  REQUIRE(!cudaMallocMipmappedArray(&it.res.mipmap.mipmap, &format, {4, 4, 0}, 3));
  for (int level = 0, side = 4; side; level++, side /= 2) {
    cudaArray_t array;
    std::vector<__half> texels(16, 8 * level);
    REQUIRE(!cudaGetMipmappedArrayLevel(&array, it.res.mipmap.mipmap, level));
    REQUIRE(!cudaMemcpy2DToArray(array, 0, 0, texels.data(), 2 * side, 2 * side, side, cudaMemcpyHostToDevice));
  }
  Texture pyramid = texture(it, true, cudaAddressModeClamp, true);
  GIVES(10, tex2DLod<float>(pyramid, 0.4f, 0.7f, 1.25f));
  GIVES(16, tex2DLod<float>(pyramid, 0.4f, 0.7f, 7));
  GIVES(8, tex2DGrad<float>(pyramid, 0.4f, 0.7f, {0.5f, 0}, {0, 0.5f}));
}

void surfaces(const std::string &mistake) {
  auto plane = counting<int>({4, 4, 0}, cudaArraySurfaceLoadStore);
  cudaSurfaceObject_t surface;
  REQUIRE(!cudaCreateSurfaceObject(&surface, &plane));
  Texture same = texture(plane);
  GIVES(7, surf2Dread<int>(surface, 400, 1, cudaBoundaryModeClamp));
  GIVES(0, surf2Dwrite(99, surface, 16, 1, cudaBoundaryModeZero), surf2Dread<int>(surface, 16, 1, cudaBoundaryModeZero));
  GIVES(8, surf2Dwrite(-1, surface, 4, 2), surf2Dread<int>(surface, 0, 2));
  GIVES(-1, tex2D<int>(same, 1, 2));
  if (mistake == "outside") ON_DEVICE(surf2Dread<int>(surface, 16, 1));
  if (mistake == "stale") ON_DEVICE(surf2Dwrite(3, surface, 4, 2), tex2D<int>(same, 1, 2));
  if (mistake == "freed") cudaFreeArray(plane.res.array.array), ON_DEVICE(tex2D<int>(same, 1, 2));
}

int main(int count, char **arguments) {
  filters_and_edges(), shapes_and_formats(), levels(), surfaces(count > 1 ? arguments[1] : "");
}
