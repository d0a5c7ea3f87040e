// Launch shapes, attributes, modules, libraries and linking.
#include "behaviours.h"

namespace {

__global__ void __launch_bounds__(64) bounded() {}

__global__ void tiled(int *out) {
  __shared__ int tile[256];
  tile[threadIdx.x] = threadIdx.x;
  __syncthreads();
  *out = tile[*out];
}

__global__ void count(int *threads) { atomicAdd(threads, 1); }
void host_function() {}

#define HEADER ".version 7.0\n.target sm_80\n.address_size 64\n"

const char STORE[] = HEADER R"(
.visible .global .align 4 .u32 base = 40;
.visible .entry store(.param .u64 out, .param .u32 more) {
  .reg .b32 %r<3>; .reg .b64 %rd<2>;
  ld.param.u64 %rd1, [out]; ld.param.u32 %r1, [more]; ld.global.u32 %r2, [base];
  add.u32 %r1, %r1, %r2; st.u32 [%rd1], %r1; ret;
})";

const char CALLER[] = HEADER R"(
.extern .func (.param .b32 result) answer();
.visible .entry ask(.param .u64 out) {
  .reg .b32 %r<2>; .reg .b64 %rd<2>;
  ld.param.u64 %rd1, [out];
  { .param .b32 got; call.uni (got), answer, (); ld.param.b32 %r1, [got]; }
  st.u32 [%rd1], %r1; ret;
})";

const char CALLEE[] = HEADER R"(
.visible .func (.param .b32 result) answer() {
  .reg .b32 %r<2>; mov.u32 %r1, 42; st.param.b32 [result], %r1; ret;
})";

CUresult launch(CUfunction function, void **parameters, void **extra = nullptr) {
  return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, parameters, extra);
}

cudaError_t shaped(dim3 grid, dim3 block, size_t shared = 0) {
  nothing<<<grid, block, shared>>>();
  return launched();
}

CUresult add(CUlinkState link, const char *ptx) {
  return cuLinkAddData(link, CU_JIT_INPUT_PTX, (void *)ptx, strlen(ptx) + 1, "input", 0, nullptr, nullptr);
}

} // namespace

GROUP(launches) {
  int *memory = zeros(), number = 0, grid = 0;
  count<<<dim3(2, 3, 2), dim3(4, 2, 3)>>>(memory);
  show("three dimensions", {launched(), fetch(memory)});
  show("empty grid", {shaped(0, 1)});
  show("empty block", {shaped(1, 0)});
  show("largest block", {shaped(1, 1024), shaped(1, 1025), shaped(1, dim3(32, 33))});
  show("deepest block", {shaped(1, dim3(1, 1, 64)), shaped(1, dim3(1, 1, 65))});
  show("too tall a grid", {shaped(dim3(1, 65536), 1)});
  show("most shared memory", {shaped(1, 1, 49152), shaped(1, 1, 49153)});
  show("opt in to shared memory", {cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536), shaped(1, 1, 65536), shaped(1, 1, 65537)});
  show("opt in to too much", {cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 20)});
  launched();
  tiled<<<1, 1, 49152>>>(memory);
  show("static shared memory counts", {launched()});
  bounded<<<1, 65>>>();
  show("past launch bounds", {launched()});
  cudaFuncAttributes is;
  show("attributes", {cudaFuncGetAttributes(&is, tiled), is.sharedSizeBytes, is.maxThreadsPerBlock, is.maxDynamicSharedSizeBytes, is.ptxVersion});
  show("attributes with launch bounds", {cudaFuncGetAttributes(&is, bounded), is.maxThreadsPerBlock});
  show("occupancy", {cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, count, 256, 0), number});
  show("occupancy of an empty block", {cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, count, 0, 0)});
  show("occupancy of too large a block", {cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, count, 2048, 0), number});
  show("best block", {cudaOccupancyMaxPotentialBlockSize(&grid, &number, count), number});
  void *parameters[] = {&memory};
  show("cooperative", {cudaLaunchCooperativeKernel((void *)count, 2, 32, parameters), fetch(memory)});
  show("too large to cooperate", {cudaLaunchCooperativeKernel((void *)count, 100000, 1024, parameters)});
  cudaLaunchConfig_t config = {dim3(2), dim3(4)};
  show("with a configuration", {cudaLaunchKernelEx(&config, count, memory), fetch(memory)});
  show("null function", {cudaLaunchKernel((void *)nullptr, 1, 1, nullptr, 0, nullptr)});
  show("attributes of a host function", {cudaFuncGetAttributes(&is, (void *)host_function)});
}

GROUP(modules) {
  int *memory = zeros(), more = 2, number = 0;
  CUmodule module, second;
  CUfunction function, other;
  CUdeviceptr address, elsewhere;
  size_t size = 0, offset = 0;
  void *parameters[] = {&memory, &more};
  show("load", {cuModuleLoadData(&module, STORE), cuModuleGetFunction(&function, module, "store"), launch(function, parameters), fetch(memory)});
  show("one handle for a function", {cuModuleGetFunction(&other, module, "store"), other == function});
  show("unknown function", {cuModuleGetFunction(&other, module, "absent")});
  show("unknown variable", {cuModuleGetGlobal(&address, &size, module, "absent")});
  show("variable", {cuModuleGetGlobal(&address, &size, module, "base"), size, fetch((int *)address)});
  show("size of a variable alone", {cuModuleGetGlobal(nullptr, &size, module, "base")});
  show("each load has its own variables", {cuModuleLoadData(&second, STORE), cuModuleGetGlobal(&elsewhere, nullptr, second, "base"), cuMemsetD32(address, 10, 1), fetch((int *)elsewhere), launch(function, parameters), fetch(memory)});
  struct { int *out; int more; } packed = {memory, 5};
  size = 12;
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  show("packed parameters", {launch(function, nullptr, extra), fetch(memory)});
  show("parameters both ways", {launch(function, parameters, extra)});
  size = 16;
  show("packed parameters with padding", {launch(function, nullptr, extra)});
  show("no parameters", {launch(function, nullptr)});
  show("empty grid", {cuLaunchKernel(function, 0, 1, 1, 1, 1, 1, 0, nullptr, parameters, nullptr)});
  show("too large a block", {cuLaunchKernel(function, 1, 1, 1, 1025, 1, 1, 0, nullptr, parameters, nullptr)});
  show("too much shared memory", {cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 49153, nullptr, parameters, nullptr)});
  show("null function", {launch(nullptr, parameters)});
  show("layout of parameters", {cuFuncGetParamInfo(function, 1, &offset, &size), offset, size, cuFuncGetParamInfo(function, 2, &offset, &size)});
  show("set a fixed attribute", {cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NUM_REGS, 8)});
  show("unload", {cuModuleUnload(second), cuModuleUnload(nullptr)});
  show("null image", {cuModuleLoadData(&second, nullptr)});
  show("not an image", {cuModuleLoadData(&second, "this is neither PTX nor a binary")});
  show("bad PTX", {cuModuleLoadData(&second, HEADER ".entry broken( {")});
  show("PTX from the future", {cuModuleLoadData(&second, ".version 99.0\n.target sm_80\n.address_size 64\n")});
  show("unresolved function", {cuModuleLoadData(&second, CALLER)});
  show("missing file", {cuModuleLoad(&second, "absent.ptx")});
  char log[512] = "";
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, (void *)sizeof log};
  show("bad PTX is logged", {cuModuleLoadDataEx(&second, HEADER ".entry broken( {", 2, options, values), log[0] != 0});

  CUlibrary library;
  CUkernel kernel, absent;
  const char *name = nullptr;
  show("library", {cuLibraryLoadData(&library, STORE, nullptr, nullptr, 0, nullptr, nullptr, 0), cuLibraryGetKernel(&kernel, library, "store"), launch((CUfunction)kernel, parameters), fetch(memory)});
  show("unknown kernel", {cuLibraryGetKernel(&absent, library, "absent")});
  show("kernel", {cuKernelGetName(&name, kernel), name, cuKernelGetAttribute(&number, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kernel, 0), number});
  show("function of a kernel", {cuKernelGetFunction(&function, kernel), cuLibraryGetModule(&module, library), cuModuleGetFunction(&other, module, "store"), other == function});
  show("variable of a library", {cuLibraryGetGlobal(&address, &size, library, "base"), fetch((int *)address)});
  show("unload the module of a library", {cuModuleUnload(module), cuLibraryUnload(library)});

  void *entry = &entry;
  CUdriverProcAddressQueryResult found;
  show("unknown entry point", {cuGetProcAddress("cuAbsent", &entry, 12000, 0, &found), entry == nullptr, found});
  show("entry point of a later version", {cuGetProcAddress("cuMemAllocAsync", &entry, 10000, 0, &found), entry == nullptr, found});

  CUlinkState link;
  void *image = nullptr;
  show("link an unresolved function", {cuLinkCreate(0, nullptr, nullptr, &link), add(link, CALLER), cuLinkComplete(link, &image, &size), cuLinkDestroy(link)});
  show("link bad PTX", {cuLinkCreate(0, nullptr, nullptr, &link), add(link, HEADER ".entry broken( {"), cuLinkDestroy(link)});
  show("link two inputs", {cuLinkCreate(0, nullptr, nullptr, &link), add(link, CALLER), add(link, CALLEE), cuLinkComplete(link, &image, &size)});
  show("run what was linked", {cuModuleLoadData(&module, image), cuLinkDestroy(link), cuModuleGetFunction(&function, module, "ask"), launch(function, parameters), fetch(memory)});
}
