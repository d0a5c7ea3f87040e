// Allocation of every kind of memory, pointer attributes and pools.
#include "behaviours.h"

namespace {

constexpr size_t PAGE = 4096, TOO_MUCH = size_t(1) << 46;

void show_attributes(const std::string &kind, void *pointer) {
  cudaPointerAttributes is = {};
  show("runtime attributes of " + kind, {cudaPointerGetAttributes(&is, pointer), is.type, is.device, is.devicePointer == pointer, is.hostPointer == pointer});
  CUdeviceptr address = (CUdeviceptr)pointer, base = 0;
  unsigned type = 0, is_managed = 0;
  void *host = nullptr;
  size_t size = 0;
  show("driver attributes of " + kind, {cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address), type, cuPointerGetAttribute(&is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, address), is_managed, cuPointerGetAttribute(&host, CU_POINTER_ATTRIBUTE_HOST_POINTER, address)});
  CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  void *answer = &type;
  type = 9;
  show("list of attributes of " + kind, {cuPointerGetAttributes(1, &asked, &answer, address), type});
  show("range of " + kind, {cuMemGetAddressRange(&base, &size, address + 8), base == address, size});
}

} // namespace

GROUP(allocation) {
  void *memory = &memory, *other;
  CUdeviceptr address;
  size_t pitch, free_bytes, total;
  show("no bytes", {cudaMalloc(&memory, 0), memory == nullptr, cuMemAlloc(&address, 0)});
  show("to null", {cudaMalloc(nullptr, 4), cuMemAlloc(nullptr, 4)});
  show("too much", {cudaMalloc(&memory, TOO_MUCH), cuMemAlloc(&address, TOO_MUCH), cudaDeviceSynchronize()});
  show("alignment", {cudaMalloc(&memory, 1), cudaMalloc(&other, 100), (size_t)memory % 256, (size_t)other % 256});
  show("free null", {cudaFree(nullptr), cuMemFree(0), cudaFreeHost(nullptr), cuMemFreeHost(nullptr)});
  show("free the middle", {cudaFree((char *)other + 8)});
  show("free twice", {cudaFree(other), cudaFree(other), cuMemFree((CUdeviceptr)other)});
  show("free pageable memory", {cudaFree(&pitch), cudaFreeHost(&pitch)});
  show("free device memory as pinned", {cudaFreeHost(memory)});
  show("pitch", {cudaMallocPitch(&memory, &pitch, 100, 3), pitch});
  show("pitch with a bad element", {cuMemAllocPitch(&address, &pitch, 100, 3, 3)});
  show("memory info", {cudaMemGetInfo(&free_bytes, &total), free_bytes < total});
  show("no pinned bytes", {cudaMallocHost(&memory, 0), memory == nullptr, cuMemAllocHost(&memory, 0)});
  show("pinned with bad flags", {cudaHostAlloc(&memory, 4, 0x100)});
  unsigned flags = 0;
  show("pinned flags", {cudaHostAlloc(&memory, 64, cudaHostAllocPortable), cudaHostGetFlags(&flags, memory), flags});
  show("pinned is mapped in place", {cudaHostGetDevicePointer(&other, memory, 0), other == memory});
  show("device pointer with flags", {cudaHostGetDevicePointer(&other, memory, 1)});
  show("device pointer of pageable", {cudaHostGetDevicePointer(&other, &pitch, 0)});
  show("register pinned", {cudaHostRegister(memory, 64, 0)});
  show("unregister pinned", {cudaHostUnregister(memory)});
  show("free pinned as device memory", {cudaFree(memory)});
  show("free pinned twice", {cudaFreeHost(memory), cudaFreeHost(memory)});
  show("no managed bytes", {cudaMallocManaged(&memory, 0), cuMemAllocManaged(&address, 0, CU_MEM_ATTACH_GLOBAL)});
  show("managed with bad flags", {cudaMallocManaged(&memory, 4, 0), cudaMallocManaged(&memory, 4, cudaMemAttachSingle)});

  char *pages = (char *)aligned_alloc(PAGE, 4 * PAGE);
  show("register nothing", {cudaHostRegister(pages, 0, 0), cudaHostRegister(nullptr, PAGE, 0)});
  show("register twice", {cudaHostRegister(pages, 2 * PAGE, 0), cudaHostRegister(pages, 2 * PAGE, 0)});
  show("register an overlap", {cudaHostRegister(pages + PAGE, 2 * PAGE, 0)});
  show("unregister the middle", {cudaHostUnregister(pages + PAGE)});
  show("free registered as pinned", {cudaFreeHost(pages)});
  show("unregister twice", {cudaHostUnregister(pages), cudaHostUnregister(pages)});
  show("register two parts of a page", {cudaHostRegister(pages + 8, 100, 0), cudaHostRegister(pages + 200, 100, 0), cudaHostUnregister(pages + 8), cudaHostUnregister(pages + 200)});

  cudaMalloc(&memory, 1000);
  show_attributes("device memory", memory);
  cudaFree(memory);
  show_attributes("freed memory", memory);
  cudaMallocHost(&memory, 1000);
  show_attributes("pinned memory", memory);
  cudaMallocManaged(&memory, 1000);
  show_attributes("managed memory", memory);
  cudaMallocAsync(&memory, 1000, nullptr);
  cudaDeviceSynchronize();
  show_attributes("pool memory", memory);
  show_attributes("pageable memory", pages);
  cudaHostRegister(pages, PAGE, 0);
  show_attributes("registered memory", pages);
}

__managed__ int managed_variable = 3;

GROUP(managed) {
  int *memory, *pinned, *device = zeros(), value = -1;
  cudaStream_t stream = new_stream();
  cudaMallocManaged(&memory, PAGE);
  *memory = 1;
  append<<<1, 1>>>(memory, 2);
  show("host and kernel share it", {cudaDeviceSynchronize(), *memory});
  managed_variable += 1;
  show("variable", {cudaMemcpyFromSymbol(&value, managed_variable, 4), value});
  cudaMemLocation gpu = {cudaMemLocationTypeDevice, 0}, host = {cudaMemLocationTypeHost, 0}, none = {cudaMemLocationTypeDevice, 99};
  show("prefetch", {cudaMemPrefetchAsync(memory, PAGE, gpu, 0, stream), cudaMemPrefetchAsync(memory, PAGE, host, 0, stream), cudaStreamSynchronize(stream), *memory});
  show("prefetch to no device", {cudaMemPrefetchAsync(memory, PAGE, none, 0, stream)});
  show("prefetch device memory", {cudaMemPrefetchAsync(device, 4, gpu, 0, stream)});
  show("advise", {cudaMemAdvise(memory, PAGE, cudaMemAdviseSetReadMostly, gpu), cudaMemRangeGetAttribute(&value, 4, cudaMemRangeAttributeReadMostly, memory, PAGE), value});
  show("advise device memory", {cudaMemAdvise(device, 4, cudaMemAdviseSetReadMostly, gpu)});
  show("attach", {cudaStreamAttachMemAsync(stream, memory, 0, cudaMemAttachSingle), cudaStreamSynchronize(stream)});
  show("attach to the legacy stream alone", {cudaStreamAttachMemAsync(nullptr, memory, 0, cudaMemAttachSingle)});
  show("fill", {cudaMemset(memory, 1, 4), cudaDeviceSynchronize(), *memory});
  show("free as pinned", {cudaFreeHost(memory), cudaFree(memory)});
  cudaMallocHost(&pinned, 4);
  *pinned = 5;
  append<<<1, 1>>>(pinned, 6);
  show("a kernel uses pinned memory", {cudaDeviceSynchronize(), *pinned});
  int *heap = (int *)calloc(10, 4), *mapped = nullptr;
  cudaHostRegister(heap, 40, cudaHostRegisterMapped);
  cudaHostGetDevicePointer(&mapped, heap, 0);
  append<<<1, 1>>>(mapped + 9, 7);
  show("a kernel uses registered memory", {cudaDeviceSynchronize(), heap[9]});
}

GROUP(pools) {
  cudaStream_t stream = new_stream();
  cudaMemPool_t standard, current, pool;
  void *memory = &memory;
  unsigned long long amount = 9;
  show("the default is current", {cudaDeviceGetDefaultMemPool(&standard, 0), cudaDeviceGetMemPool(&current, 0), standard == current});
  show("release threshold", {cudaMemPoolGetAttribute(standard, cudaMemPoolAttrReleaseThreshold, &amount), amount});
  show("destroy the default", {cudaMemPoolDestroy(standard)});
  show("no bytes", {cudaMallocAsync(&memory, 0, stream), memory == nullptr});
  CUdeviceptr address = 1;
  show("no bytes from the driver", {cuMemAllocAsync(&address, 0, stream), address == 0});
  show("free null", {cudaFreeAsync(nullptr, stream), cuMemFreeAsync(0, stream)});
  show("too much", {cudaMallocAsync(&memory, TOO_MUCH, stream)});
  show("free at once", {cudaMallocAsync(&memory, 64, stream), cudaStreamSynchronize(stream), cudaFree(memory)});
  show("free plain memory in order", {cudaMalloc(&memory, 64), cudaFreeAsync(memory, stream), cudaStreamSynchronize(stream)});
  cudaMemPoolProps properties = {};
  show("create with no type", {cudaMemPoolCreate(&pool, &properties)});
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, 0};
  show("create", {cudaMemPoolCreate(&pool, &properties)});
  show("bytes in use", {cudaMallocFromPoolAsync(&memory, 1024, pool, stream), cudaStreamSynchronize(stream), cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &amount), amount});
  show("pool of a pointer", {cuPointerGetAttribute(&current, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, (CUdeviceptr)memory), current == pool});
  show("bytes in use after a free", {cudaFreeAsync(memory, stream), cudaStreamSynchronize(stream), cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &amount), amount, cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &amount), amount});
  show("set bytes in use", {cudaMemPoolSetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &amount)});
  show("trim", {cudaMemPoolTrimTo(pool, 0), cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &amount), amount});
  show("destroying the current restores the default", {cudaDeviceSetMemPool(0, pool), cudaMemPoolDestroy(pool), cudaDeviceGetMemPool(&current, 0), current == standard});
  show("free twice", {cudaMallocAsync(&memory, 64, stream), cudaFreeAsync(memory, stream), cudaStreamSynchronize(stream), cudaFreeAsync(memory, stream)});
}
