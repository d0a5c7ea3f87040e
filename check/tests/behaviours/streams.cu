// Streams, events, implicit ordering, and which calls wait.
#include "behaviours.h"

#include <functional>

namespace {

// Far longer than any call that does not wait.
constexpr int PATIENCE_MS = 600;

// Whether `call` returns while `held` has pending work. Another thread opens the gate if not.
void show_wait(const char *name, cudaStream_t held, std::function<cudaError_t()> call) {
  Gate gate(held);
  std::atomic<bool> has_returned{false};
  std::thread opener([&] {
    for (int waited = 0; waited < PATIENCE_MS && !has_returned; waited++)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    gate.open();
  });
  cudaError_t error = call();
  bool has_waited = gate.is_open;
  has_returned = true;
  opener.join();
  show(name, {error, has_waited ? "waits" : "returns"});
}

void show_order(const char *name, cudaStream_t held, cudaStream_t later) {
  show_wait(name, held, [&] {
    nothing<<<1, 1, 0, later>>>();
    return cudaStreamSynchronize(later);
  });
}

__global__ void await_flag(volatile int *flag, int *out) {
  while (!*flag) {}
  *out = *flag;
}

} // namespace

GROUP(streams) {
  cudaStream_t stream = new_stream(), other = new_stream(cudaStreamNonBlocking), made;
  cudaEvent_t event = new_event(), later = new_event(), untimed = new_event(cudaEventDisableTiming), bad;
  int *memory = zeros(), number = 9, least, greatest;
  unsigned flags = 9;
  float time = -1;
  show("bad flags", {cudaStreamCreateWithFlags(&made, 8), cudaEventCreateWithFlags(&bad, 0x80)});
  show("flags", {cudaStreamGetFlags(other, &flags), flags, cudaStreamGetFlags(nullptr, &flags), flags, cudaStreamGetFlags(cudaStreamPerThread, &flags), flags});
  show("priority is clamped", {cudaDeviceGetStreamPriorityRange(&least, &greatest), least, cudaStreamCreateWithPriority(&made, 0, -100), cudaStreamGetPriority(made, &number), number == greatest});
  show("query an idle stream", {cudaStreamQuery(stream), cudaStreamQuery(nullptr)});
  show("an event never recorded", {cudaEventQuery(event), cudaEventSynchronize(event), cudaStreamWaitEvent(stream, event)});
  show("time of an event never recorded", {cudaEventElapsedTime(&time, event, later)});
  show("interprocess event with timing", {cudaEventCreateWithFlags(&bad, cudaEventInterprocess)});
  show("wait with bad flags", {cudaStreamWaitEvent(stream, event, 8)});
  cudaEventRecord(event, stream);
  cudaEventRecord(untimed, stream);
  cudaEventRecord(later, stream);
  show("time", {cudaEventSynchronize(later), cudaEventElapsedTime(&time, event, later), time >= 0});
  show("time without timing", {cudaEventElapsedTime(&time, event, untimed)});
  {
    Gate gate(stream);
    cudaEventRecord(later, stream);
    show("pending work", {cudaStreamQuery(stream), cudaEventQuery(later), cudaEventElapsedTime(&time, event, later)});
    show("query the legacy stream beside pending work", {cudaStreamQuery(nullptr)});
    show("query another stream beside pending work", {cudaStreamQuery(other)});
    append<<<1, 1, 0, stream>>>(memory, 1);
    cudaEventRecord(event, stream);
    cudaStreamWaitEvent(other, event);
    append<<<1, 1, 0, other>>>(memory, 2);
    show("a wait holds its stream", {cudaStreamQuery(other)});
    show("destroy a pending event", {cudaEventDestroy(later)});
  }
  show("an event orders streams", {fetch(memory)});
  append<<<1, 1, 0, stream>>>(memory, 3);
  append<<<1, 1>>>(memory, 4);
  append<<<1, 1, 0, made>>>(memory, 5);
  show("the legacy stream orders blocking streams", {fetch(memory)});
  int *pinned;
  cudaMallocHost(&pinned, 8);
  pinned[0] = pinned[1] = 0;
  await_flag<<<1, 1, 0, stream>>>(pinned, memory);
  show("a kernel polls a mapped flag", {cudaStreamQuery(stream), *(volatile int *)pinned = 6, fetch(memory)});
  cudaLaunchHostFunc(stream, [](void *value) { *(int *)value += 1; }, pinned);
  append<<<1, 1, 0, stream>>>(pinned, 8);
  show("a host function runs in order", {cudaStreamSynchronize(stream), *pinned});
  cudaStreamAddCallback(stream, [](cudaStream_t, cudaError_t status, void *value) { *(int *)value = status; }, pinned, 0);
  show("a callback gets the status", {cudaStreamSynchronize(stream), *pinned});
  show("write and await a value", {cuStreamWriteValue32(stream, (CUdeviceptr)memory, 3, 0), cuStreamWaitValue32(stream, (CUdeviceptr)memory, 3, CU_STREAM_WAIT_VALUE_EQ), fetch(memory)});
  cudaError_t inside = cudaSuccess;
  cudaLaunchHostFunc(stream, [](void *error) { void *memory; *(cudaError_t *)error = cudaMalloc(&memory, 4); }, &inside);
  show("allocate in a host function", {cudaStreamSynchronize(stream), inside});
  show("destroy a default stream", {cudaStreamDestroy(nullptr), cudaStreamDestroy(cudaStreamLegacy), cudaStreamDestroy(cudaStreamPerThread)});
  show("null event", {cudaEventRecord(nullptr, stream), cudaEventQuery(nullptr), cudaEventDestroy(nullptr)});
}

GROUP(order) {
  cudaStream_t blocking = new_stream(), second = new_stream(), apart = new_stream(cudaStreamNonBlocking);
  show_order("legacy after blocking", blocking, nullptr);
  show_order("blocking after legacy", nullptr, blocking);
  show_order("blocking after blocking", blocking, second);
  show_order("legacy after non-blocking", apart, nullptr);
  show_order("non-blocking after legacy", nullptr, apart);
  show_order("per-thread after legacy", nullptr, cudaStreamPerThread);
  show_order("legacy after per-thread", cudaStreamPerThread, nullptr);
  show_order("per-thread after blocking", blocking, cudaStreamPerThread);
  show_wait("synchronise the idle legacy stream", blocking, [] { return cudaStreamSynchronize(nullptr); });
  show_wait("synchronise the device", apart, [] { return cudaDeviceSynchronize(); });
  cudaEvent_t event = new_event();
  show_wait("an event on the legacy stream", blocking, [&] { return cudaEventRecord(event), cudaEventSynchronize(event); });
  show_wait("destroy a busy stream", second, [&] { return cudaStreamDestroy(second); });
}

GROUP(copy_waits) {
  int *device = zeros(), *pinned, *managed, pageable[2] = {};
  cudaMallocHost(&pinned, 8);
  cudaMallocManaged(&managed, 8);
  *pinned = *managed = 0;
  cudaStream_t stream = new_stream(), apart = new_stream(cudaStreamNonBlocking);
  struct { const char *name; void *to, *from; } copies[] = {
      {"pageable to device", device, pageable}, {"pinned to device", device, pinned},
      {"device to pageable", pageable, device}, {"device to pinned", pinned, device},
      {"device to device", device + 1, device}, {"pinned to pinned", pinned + 1, pinned},
      {"pageable to pageable", pageable + 1, pageable}, {"device to managed", managed, device}};
  for (auto copy : copies) {
    show_wait(copy.name, nullptr, [&] { return cudaMemcpy(copy.to, copy.from, 4, cudaMemcpyDefault); });
    show_wait((copy.name + std::string(" on a stream")).c_str(), stream, [&] { return cudaMemcpyAsync(copy.to, copy.from, 4, cudaMemcpyDefault, stream); });
  }
  show_wait("beside a non-blocking stream", apart, [&] { return cudaMemcpy(pageable, device, 4, cudaMemcpyDefault); });
}

GROUP(memory_waits) {
  int *device = zeros(), *pinned, *managed, *more, *pooled;
  cudaMallocHost(&pinned, 8);
  cudaMallocManaged(&managed, 8);
  cudaStream_t apart = new_stream(cudaStreamNonBlocking);
  cudaMallocAsync(&pooled, 8, apart);
  cudaDeviceSynchronize();
  void *page = aligned_alloc(4096, 4096);
  show_wait("fill device memory", nullptr, [&] { return cudaMemset(device, 0, 4); });
  show_wait("fill pinned memory", nullptr, [&] { return cudaMemset(pinned, 0, 4); });
  show_wait("fill managed memory", nullptr, [&] { return cudaMemset(managed, 0, 4); });
  show_wait("allocate", apart, [&] { return cudaMalloc(&more, 4); });
  show_wait("free", apart, [&] { return cudaFree(more); });
  show_wait("free null", apart, [&] { return cudaFree(nullptr); });
  show_wait("allocate pinned", apart, [&] { return cudaMallocHost(&more, 4); });
  show_wait("free pinned", apart, [&] { return cudaFreeHost(more); });
  show_wait("free managed", apart, [&] { return cudaFree(managed); });
  show_wait("register", apart, [&] { return cudaHostRegister(page, 4096, 0); });
  show_wait("unregister", apart, [&] { return cudaHostUnregister(page); });
  show_wait("allocate in order", apart, [&] { return cudaMallocAsync(&more, 4, apart); });
  show_wait("free in order", apart, [&] { return cudaFreeAsync(more, apart); });
  show_wait("free pool memory at once", apart, [&] { return cudaFree(pooled); });
}
