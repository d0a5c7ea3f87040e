// Copies, fills and symbols.
#include "behaviours.h"

__device__ int table[4] = {1, 2, 3, 4};
__constant__ int factor = 7;
static int not_a_symbol;

static __global__ void scale() { table[threadIdx.x] *= factor; }

GROUP(copies) {
  int *device = zeros(), *other = zeros(), host[128], back[128] = {};
  for (int i = 0; i < 128; i++) host[i] = i;
  CUdeviceptr address = (CUdeviceptr)device;
  show("there and back", {cudaMemcpy(device, host, 256, cudaMemcpyHostToDevice), cudaMemcpy(other, device, 256, cudaMemcpyDeviceToDevice), cudaMemcpy(back, other, 256, cudaMemcpyDeviceToHost), back[63]});
  show("host to host", {cudaMemcpy(back, host + 5, 4, cudaMemcpyHostToHost), back[0], cudaMemcpy(back, host + 6, 4, cudaMemcpyDefault), back[0]});
  show("no bytes", {cudaMemcpy(nullptr, nullptr, 0, cudaMemcpyHostToDevice), cuMemcpyHtoD(0, nullptr, 0), cuMemcpyDtoD(0, 0, 0)});
  show("to null", {cudaMemcpy(nullptr, host, 4, cudaMemcpyHostToDevice), cuMemcpyHtoD(0, host, 4)});
  show("from null", {cudaMemcpy(device, nullptr, 4, cudaMemcpyHostToDevice)});
  show("unknown direction", {cudaMemcpy(device, host, 4, (cudaMemcpyKind)9)});
  show("past the end", {cudaMemcpy(device, host, 260, cudaMemcpyHostToDevice), cudaMemcpy(back, device + 1, 256, cudaMemcpyDeviceToHost), cudaDeviceSynchronize()});
  show("to itself", {cudaMemcpy(device, device, 16, cudaMemcpyDeviceToDevice)});
  show("between peers on one device", {cudaMemcpyPeer(other, 0, device + 3, 0, 4), fetch(other)});
  show("fill uses the low byte", {cudaMemset(device, 0x102, 4), fetch(device)});
  show("fill no bytes", {cudaMemset(nullptr, 0, 0), cuMemsetD8(0, 0, 0)});
  show("fill past the end", {cudaMemset(device, 0, 257), cuMemsetD32(address, 0, 65)});
  show("fill pageable memory", {cudaMemset(back, 0, 4)});
  show("fill halves", {cuMemsetD16(address, 0x0102, 2), fetch(device)});
  show("fill misaligned", {cuMemsetD32(address + 2, 0, 1), cuMemsetD16(address + 1, 0, 1)});
  cudaMemset(device, 0, 256);
  show("rows", {cudaMemcpy2D(device, 32, host, 16, 8, 3, cudaMemcpyHostToDevice), fetch(device + 1), fetch(device + 2), fetch(device + 17)});
  show("rows wider than their pitch", {cudaMemcpy2D(device, 8, host, 16, 12, 3, cudaMemcpyHostToDevice)});
  show("no rows", {cudaMemcpy2D(device, 32, host, 16, 8, 0, cudaMemcpyHostToDevice)});
  show("rows past the end", {cudaMemcpy2D(device, 128, host, 16, 8, 3, cudaMemcpyHostToDevice)});
  show("the last row needs no padding", {cudaMemcpy2D(device, 124, host, 16, 8, 3, cudaMemcpyHostToDevice)});
  show("fill rows", {cudaMemset2D(device, 32, 1, 4, 2), fetch(device + 8), fetch(device + 9)});
  show("fill rows wider than their pitch", {cudaMemset2D(device, 4, 1, 8, 2)});
  cudaPitchedPtr box;
  cudaExtent extent = make_cudaExtent(16, 4, 2);
  show("allocate a box", {cudaMalloc3D(&box, extent), box.pitch, box.xsize, box.ysize, cudaMemset3D(box, 0, extent)});
  cudaMemcpy3DParms copy = {};
  copy.srcPtr = make_cudaPitchedPtr(host, 16, 16, 4);
  copy.srcPos = make_cudaPos(4, 1, 0);
  copy.dstPtr = box;
  copy.extent = make_cudaExtent(8, 2, 2);
  copy.kind = cudaMemcpyHostToDevice;
  show("part of a box", {cudaMemcpy3D(&copy), fetch((int *)box.ptr), fetch((int *)((char *)box.ptr + 5 * box.pitch) + 1)});
  copy.srcPos.x = 12;
  show("outside a box", {cudaMemcpy3D(&copy)});

  size_t size = 0;
  void *symbol = nullptr;
  show("initial value of a symbol", {cudaMemcpyFromSymbol(back, table, 4, 8), back[0]});
  cudaMemcpyToSymbol(factor, host + 5, 4);
  scale<<<1, 4>>>();
  show("address of a symbol", {cudaGetSymbolAddress(&symbol, table), fetch((int *)symbol + 3)});
  show("size of a symbol", {cudaGetSymbolSize(&size, table), size});
  show("past the end of a symbol", {cudaMemcpyToSymbol(table, host, 8, 12)});
  show("unknown symbol", {cudaMemcpyToSymbol(not_a_symbol, host, 4), cudaGetSymbolAddress(&symbol, not_a_symbol)});
  show("symbol in the wrong direction", {cudaMemcpyToSymbol(table, host, 4, 0, cudaMemcpyDeviceToHost)});
  show("free a symbol", {cudaGetSymbolAddress(&symbol, table), cudaFree(symbol)});
  cudaFree(other);
  show("to freed memory", {cudaMemcpy(other, host, 4, cudaMemcpyHostToDevice), cudaMemset(other, 0, 4)});
  show("device memory named as the host's", {cudaMemcpy(device, device + 8, 4, cudaMemcpyHostToDevice), cudaMemcpy(device, device + 8, 4, cudaMemcpyDeviceToHost)});
  show("pageable memory named as the device's", {cudaMemcpy(back, device, 4, cudaMemcpyDeviceToDevice), cudaMemcpy(back, host, 4, cudaMemcpyDeviceToHost)});
  show("swapped direction", {cudaMemcpy(back, device, 4, cudaMemcpyHostToDevice), cudaMemcpy(device, host, 4, cudaMemcpyDeviceToHost)});
}
