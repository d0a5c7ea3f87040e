// Initialisation, devices, contexts and the last error.
#include "behaviours.h"

GROUP(start) {
  int number = -1;
  unsigned flags = 9;
  CUdeviceptr address;
  CUcontext context = nullptr, again = nullptr, current = nullptr;
  CUstream stream;
  CUevent event;
  CUdevice device;
  size_t free_bytes, total;
  const char *text = "";
  show("count before init", {cuDeviceGetCount(&number)});
  show("current context before init", {cuCtxGetCurrent(&current)});
  show("allocate before init", {cuMemAlloc(&address, 4)});
  show("version before init", {cuDriverGetVersion(&number), number >= 12000});
  show("version to null", {cuDriverGetVersion(nullptr)});
  show("name of an unknown error", {cuGetErrorName((CUresult)12345, &text), text});
  show("text of an error", {cuGetErrorString(CUDA_ERROR_OUT_OF_MEMORY, &text), text});
  show("init with flags", {cuInit(1)});
  show("init twice", {cuInit(0), cuInit(0)});
  show("count to null", {cuDeviceGetCount(nullptr)});
  show("device out of range", {cuDeviceGet(&device, 99), cuDeviceGet(&device, -1)});
  show("unknown attribute", {cuDeviceGetAttribute(&number, (CUdevice_attribute)9999, 0)});
  show("attribute of no device", {cuDeviceGetAttribute(&number, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 99)});
  show("no context is current", {cuCtxGetCurrent(&current), current == nullptr});
  show("allocate with no context", {cuMemAlloc(&address, 4)});
  show("stream with no context", {cuStreamCreate(&stream, 0)});
  show("event with no context", {cuEventCreate(&event, 0)});
  show("synchronise with no context", {cuCtxSynchronize(), cuStreamSynchronize(nullptr)});
  show("device with no context", {cuCtxGetDevice(&device)});
  show("memory info with no context", {cuMemGetInfo(&free_bytes, &total)});
  show("free null with no context", {cuMemFree(0)});
  show("pop with no context", {cuCtxPopCurrent(&current)});
  show("push null", {cuCtxPushCurrent(nullptr)});
  show("primary starts inactive", {cuDevicePrimaryCtxGetState(0, &flags, &number), flags, number});
  show("release before retain", {cuDevicePrimaryCtxRelease(0)});
  show("retain on no device", {cuDevicePrimaryCtxRetain(&context, 99)});
  show("retain activates", {cuDevicePrimaryCtxRetain(&context, 0), cuDevicePrimaryCtxGetState(0, &flags, &number), number});
  show("retain does not make current", {cuCtxGetCurrent(&current), current == nullptr});
  show("retain twice", {cuDevicePrimaryCtxRetain(&again, 0), again == context});
  show("flags of an active primary", {cuDevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_BLOCKING_SYNC), cuDevicePrimaryCtxGetState(0, &flags, &number), flags});
  show("push and pop", {cuCtxPushCurrent(context), cuCtxPopCurrent(&current), current == context, cuCtxGetCurrent(&current), current == nullptr});
  show("set current", {cuCtxSetCurrent(context), cuCtxGetDevice(&device), device});
  std::thread([&] { show("a new thread has no context", {cuCtxGetCurrent(&current), current == nullptr}); }).join();
  show("destroy the primary", {cuCtxDestroy(context)});
  show("one release keeps it", {cuDevicePrimaryCtxRelease(0), cuDevicePrimaryCtxGetState(0, &flags, &number), number});
  show("the last release ends it", {cuDevicePrimaryCtxRelease(0), cuDevicePrimaryCtxGetState(0, &flags, &number), number});
  show("allocate after the last release", {cuMemAlloc(&address, 4)});
}

GROUP(contexts) {
  CUcontext primary, made, current;
  CUdeviceptr address;
  int number = -1;
  size_t limit = 0;
  unsigned flags;
  show("set device makes the primary current", {cudaSetDevice(0), cuCtxGetCurrent(&current), cuDevicePrimaryCtxRetain(&primary, 0), current == primary});
  show("set device out of range", {cudaSetDevice(99), cudaSetDevice(-1), cudaGetDevice(&number), number});
  show("peer of itself", {cudaDeviceCanAccessPeer(&number, 0, 0), number});
  show("enable itself as a peer", {cudaDeviceEnablePeerAccess(0, 0), cuCtxEnablePeerAccess(primary, 0)});
  show("disable itself as a peer", {cudaDeviceDisablePeerAccess(0)});
  show("enable no device as a peer", {cudaDeviceEnablePeerAccess(99, 0)});
  show("heap limit", {cudaDeviceGetLimit(&limit, cudaLimitMallocHeapSize), limit});
  show("stack limit", {cudaDeviceGetLimit(&limit, cudaLimitStackSize), limit});
  show("set the stack limit", {cudaDeviceSetLimit(cudaLimitStackSize, 2048), cudaDeviceGetLimit(&limit, cudaLimitStackSize), limit});
  show("unknown limit", {cudaDeviceGetLimit(&limit, (cudaLimit)99), cuCtxGetLimit(&limit, (CUlimit)99)});
  show("device flags", {cudaGetDeviceFlags(&flags), flags});
  cudaDeviceProp device;
  show("limits of a launch", {cudaGetDeviceProperties(&device, 0), device.warpSize, device.maxThreadsPerBlock, device.maxThreadsDim[2], device.maxGridSize[0], device.maxGridSize[1], device.sharedMemPerBlock, device.totalConstMem});
  show("properties of no device", {cudaGetDeviceProperties(&device, 99)});
  show("unknown attribute", {cudaDeviceGetAttribute(&number, (cudaDeviceAttr)9999, 0)});
  show("create makes current", {cuCtxCreate(&made, nullptr, 0, 0), cuCtxGetCurrent(&current), current == made});
  show("the runtime uses the current context", {cudaMalloc((void **)&address, 4), cuPointerGetAttribute(&current, CU_POINTER_ATTRIBUTE_CONTEXT, address), current == made});
  show("destroy pops", {cuCtxDestroy(made), cuCtxGetCurrent(&current), current == primary});
  show("destroy frees memory", {cuPointerGetAttribute(&current, CU_POINTER_ATTRIBUTE_CONTEXT, address)});
  int *memory = zeros();
  show("reset frees memory", {cudaDeviceReset(), cudaFree(memory)});
  memory = zeros();
  append<<<1, 1>>>(memory, 4);
  show("launch after a reset", {fetch(memory)});
}

GROUP(last_error) {
  void *memory;
  CUdeviceptr address;
  show("starts clear", {cudaGetLastError()});
  show("peek keeps and get clears", {cudaSetDevice(99), cudaPeekAtLastError(), cudaGetLastError(), cudaGetLastError()});
  show("outlives a success", {cudaSetDevice(99), cudaMalloc(&memory, 4), cudaGetLastError()});
  show("is the latest", {cudaSetDevice(99), cudaMalloc(nullptr, 4), cudaGetLastError()});
  show("ignores the driver", {cuMemAlloc(&address, 0), cudaGetLastError()});
  cudaSetDevice(99);
  std::thread([] { show("belongs to a thread", {cudaGetLastError()}); }).join();
  cudaGetLastError();
  {
    cudaStream_t stream = new_stream();
    Gate gate(stream);
    show("ignores not ready", {cudaStreamQuery(stream), cudaGetLastError()});
  }
  nothing<<<0, 1>>>();
  show("a bad launch does not fail a wait", {cudaDeviceSynchronize(), cudaGetLastError()});
  show("texts", {cudaGetErrorString(cudaSuccess), "/", cudaGetErrorString(cudaErrorInvalidValue), "/", cudaGetErrorString(cudaErrorIllegalAddress)});
  show("an unknown error", {cudaGetErrorName((cudaError_t)12345), "/", cudaGetErrorString((cudaError_t)12345)});
}
