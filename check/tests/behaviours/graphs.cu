// Capture, explicit graphs, updates, conditional nodes and allocation nodes.
#include "behaviours.h"

#include <functional>

namespace {

Value status(cudaStream_t stream) {
  cudaStreamCaptureStatus status;
  cudaError_t error = cudaStreamIsCapturing(stream, &status);
  return error ? Value(error) : Value(status == cudaStreamCaptureStatusNone ? "none" : status == cudaStreamCaptureStatusActive ? "active" : "invalidated");
}

std::string shape(cudaGraph_t graph) {
  size_t nodes = 0, edges = 0;
  if (!graph) return "no graph";
  cudaGraphGetNodes(graph, nullptr, &nodes);
  cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &edges);
  return std::to_string(nodes) + " nodes " + std::to_string(edges) + " edges";
}

// What a call returns during capture, and what becomes of the capture.
void show_captured(const char *name, std::function<cudaError_t(cudaStream_t)> call, cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal) {
  cudaStream_t stream = new_stream();
  cudaGraph_t graph = nullptr;
  cudaStreamBeginCapture(stream, mode);
  launched();
  show(name, {call(stream), status(stream), cudaStreamEndCapture(stream, &graph), shape(graph)});
  cudaStreamDestroy(stream);
}

cudaGraph_t capture(cudaStream_t stream, std::function<void()> work) {
  cudaGraph_t graph = nullptr;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  work();
  cudaStreamEndCapture(stream, &graph);
  return graph;
}

__global__ void count_to(int *count, int limit, cudaGraphConditionalHandle handle) {
  cudaGraphSetConditional(handle, ++*count < limit);
}

// Runs a conditional node whose body `i` appends the digit `i + 1`, or counts to 5 in a loop.
void show_conditional(const char *name, cudaGraphConditionalNodeType type, unsigned bodies, unsigned value) {
  int *memory = zeros();
  cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphExec_t exec;
  cudaGraphNodeParams parameters = {cudaGraphNodeTypeConditional};
  cudaGraphCreate(&graph, 0);
  cudaGraphConditionalHandleCreate(&parameters.conditional.handle, graph, value, cudaGraphCondAssignDefault);
  parameters.conditional.type = type;
  parameters.conditional.size = bodies;
  if (cudaError_t error = cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &parameters)) return show(name, {error});
  for (unsigned i = 0; i < bodies; i++) {
    cudaStreamBeginCaptureToGraph(stream, parameters.conditional.phGraph_out[i], nullptr, nullptr, 0, cudaStreamCaptureModeGlobal);
    if (type == cudaGraphCondTypeWhile) count_to<<<1, 1, 0, stream>>>(memory, 5, parameters.conditional.handle);
    else append<<<1, 1, 0, stream>>>(memory, i + 1);
    cudaStreamEndCapture(stream, nullptr);
  }
  if (cudaError_t error = cudaGraphInstantiate(&exec, graph)) return show(name, {error});
  show(name, {cudaGraphLaunch(exec, stream), fetch(memory), cudaGraphLaunch(exec, stream), fetch(memory)});
}

} // namespace

GROUP(capture) {
  int *memory = zeros(), pageable = 0;
  void *more;
  cudaStream_t side = new_stream(cudaStreamNonBlocking);
  cudaEvent_t event = new_event(), joined = new_event(), outside = new_event();
  cudaGraph_t graph;
  cudaEventRecord(outside, side);
  show("the legacy stream", {cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal)});
  show("the per-thread stream", {cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal), cudaStreamEndCapture(cudaStreamPerThread, &graph)});
  show("end without a beginning", {status(side), cudaStreamEndCapture(side, &graph)});
  show_captured("begin twice", [](auto stream) { return cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal); });
  show_captured("a chain", [&](auto stream) {
    cudaMemsetAsync(memory, 1, 4, stream);
    append<<<1, 1, 0, stream>>>(memory, 1);
    return cudaMemcpyAsync(memory + 1, memory, 4, cudaMemcpyDefault, stream);
  });
  show("nothing runs", {fetch(memory)});
  show_captured("a pageable copy", [&](auto stream) { return cudaMemcpyAsync(&pageable, memory, 4, cudaMemcpyDefault, stream); });
  show_captured("an empty copy", [&](auto stream) { return cudaMemcpyAsync(memory + 1, memory, 0, cudaMemcpyDefault, stream); });
  show_captured("a bad launch", [](auto stream) { return nothing<<<0, 1, 0, stream>>>(), launched(); });
  show_captured("synchronise the stream", [](auto stream) { return cudaStreamSynchronize(stream); });
  show_captured("query the stream", [](auto stream) { return cudaStreamQuery(stream); });
  show_captured("synchronise the device", [](auto) { return cudaDeviceSynchronize(); });
  show_captured("synchronise another stream", [&](auto) { return cudaStreamSynchronize(side); });
  show_captured("launch on another stream", [&](auto) { return nothing<<<1, 1, 0, side>>>(), launched(); });
  show_captured("launch on the legacy stream", [](auto) { return nothing<<<1, 1>>>(), launched(); });
  show_captured("a blocking copy", [&](auto) { return cudaMemcpy(&pageable, memory, 4, cudaMemcpyDefault); });
  show_captured("allocate", [&](auto) { return cudaMalloc(&more, 4); });
  show_captured("allocate when relaxed", [&](auto) { return cudaMalloc(&more, 4); }, cudaStreamCaptureModeRelaxed);
  show_captured("free", [&](auto) { return cudaFree(more); });
  show_captured("launch once invalidated", [](auto stream) { return cudaStreamQuery(stream), nothing<<<1, 1, 0, stream>>>(), launched(); });
  show_captured("query a captured event", [&](auto stream) { return cudaEventRecord(event, stream), cudaEventQuery(event); });
  show_captured("wait for an event from outside", [&](auto stream) { return cudaStreamWaitEvent(stream, outside); });
  show_captured("wait for an external event", [&](auto stream) { return cudaStreamWaitEvent(stream, outside, cudaEventWaitExternal); });
  auto fork = [&](cudaStream_t stream) {
    nothing<<<1, 1, 0, stream>>>();
    cudaEventRecord(event, stream);
    cudaStreamWaitEvent(side, event);
    nothing<<<1, 1, 0, side>>>();
    nothing<<<1, 1, 0, stream>>>();
    return launched();
  };
  show_captured("fork and join", [&](auto stream) {
    fork(stream);
    cudaEventRecord(joined, side);
    cudaStreamWaitEvent(stream, joined);
    return nothing<<<1, 1, 0, stream>>>(), launched();
  });
  show("an event of a finished capture", {cudaEventQuery(joined), cudaStreamWaitEvent(side, joined)});
  show_captured("fork and no join", fork);
  show("the fork ends too", {status(side)});
  side = new_stream(cudaStreamNonBlocking);
  show_captured("end on the fork", [&](auto stream) { return fork(stream), cudaStreamEndCapture(side, &graph); });
}

GROUP(graphs) {
  int *memory = zeros(), digit = 1;
  cudaStream_t stream = new_stream();
  cudaGraph_t graph, clone;
  cudaGraphExec_t exec, second;
  cudaGraphNode_t first, last, found;
  cudaGraphNodeType type;
  show("create with flags", {cudaGraphCreate(&graph, 1)});
  show("empty", {cudaGraphCreate(&graph, 0), cudaGraphInstantiate(&exec, graph), cudaGraphLaunch(exec, stream)});
  void *arguments[] = {&memory, &digit};
  cudaKernelNodeParams kernel = {(void *)append, dim3(1), dim3(1), 0, arguments};
  cudaGraphAddKernelNode(&first, graph, nullptr, 0, &kernel);
  digit = 2;
  show("add nodes", {cudaGraphAddKernelNode(&last, graph, &first, 1, &kernel), shape(graph), cudaGraphNodeGetType(last, &type), type});
  show("launch twice", {cudaGraphInstantiate(&exec, graph), cudaGraphLaunch(exec, stream), cudaGraphLaunch(exec, stream), fetch(memory)});
  show("an edge twice", {cudaGraphAddDependencies(graph, &first, &last, nullptr, 1)});
  show("an edge to itself", {cudaGraphAddDependencies(graph, &first, &first, nullptr, 1)});
  show("remove an absent edge", {cudaGraphRemoveDependencies(graph, &last, &first, nullptr, 1)});
  show("a cycle", {cudaGraphAddDependencies(graph, &last, &first, nullptr, 1), cudaGraphInstantiate(&second, graph), cudaGraphRemoveDependencies(graph, &last, &first, nullptr, 1)});
  show("clone", {cudaGraphClone(&clone, graph), cudaGraphNodeFindInClone(&found, last, clone), cudaGraphDestroyNode(found), shape(clone), shape(graph)});
  show("depend on another graph", {cudaGraphAddEmptyNode(&found, clone, &first, 1)});
  auto replay = [&] { return cudaMemsetAsync(memory, 0, 4, stream), cudaGraphLaunch(exec, stream), fetch(memory); };
  digit = 3;
  show("editing a graph leaves its instance", {cudaGraphKernelNodeSetParams(last, &kernel), replay()});
  cudaGraphExecUpdateResultInfo update;
  show("update", {cudaGraphExecUpdate(exec, graph, &update), update.result, replay()});
  digit = 4;
  show("update one node", {cudaGraphExecKernelNodeSetParams(exec, first, &kernel), replay()});
  show("disable a node", {cudaGraphNodeSetEnabled(exec, first, 0), replay(), cudaGraphNodeSetEnabled(exec, first, 1), replay()});
  show("update with another shape", {cudaGraphExecUpdate(exec, clone, &update), update.result, replay()});
  cudaGraph_t other = capture(stream, [&] { append<<<1, 1, 0, stream>>>(memory, 1), cudaMemsetAsync(memory, 0, 4, stream); });
  show("update with another type", {cudaGraphExecUpdate(exec, other, &update), update.result});
  other = capture(stream, [&] { append<<<1, 1, 0, stream>>>(memory, 9), nothing<<<1, 1, 0, stream>>>(); });
  show("update with another kernel", {cudaGraphExecUpdate(exec, other, &update), update.result, replay()});
  show("child graph", {cudaGraphAddChildGraphNode(&found, graph, &last, 1, clone), cudaGraphInstantiate(&exec, graph), replay()});
  kernel.blockDim = dim3(2000);
  show("a node with a bad shape", {cudaGraphAddKernelNode(&found, graph, nullptr, 0, &kernel)});
  show("an instance outlives its graph", {cudaGraphDestroy(graph), replay()});
  show("destroy a launched instance", {cudaGraphLaunch(exec, stream), cudaGraphExecDestroy(exec), fetch(memory)});
  int *pinned;
  cudaMallocHost(&pinned, 4);
  graph = capture(stream, [&] {
    cudaLaunchHostFunc(stream, [](void *value) { *(int *)value += 1; }, pinned);
    cudaMemcpyAsync(memory, pinned, 4, cudaMemcpyDefault, stream);
  });
  *pinned = 20;
  show("host memory is read at each launch", {cudaGraphInstantiate(&exec, graph), replay(), replay()});

  int *inner;
  graph = capture(stream, [&] {
    cudaMallocAsync(&inner, 4, stream);
    cudaMemsetAsync(inner, 0, 4, stream);
    append<<<1, 1, 0, stream>>>(inner, 6);
    cudaMemcpyAsync(memory, inner, 4, cudaMemcpyDefault, stream);
    cudaFreeAsync(inner, stream);
  });
  show("allocate and free inside", {shape(graph), cudaGraphInstantiate(&exec, graph), replay(), replay()});
  show("two instances that allocate", {cudaGraphInstantiate(&second, graph)});
  show("clone a graph that allocates", {cudaGraphClone(&clone, graph)});
  auto allocate = [&] { cudaMallocAsync(&inner, 4, stream), cudaMemsetAsync(inner, 1, 4, stream); };
  graph = capture(stream, allocate);
  show("an allocation outlives its launch", {cudaGraphInstantiate(&exec, graph), cudaGraphLaunch(exec, stream), fetch(inner)});
  show("launch again before a free", {cudaGraphLaunch(exec, stream)});
  show("launch again after a free", {cudaFreeAsync(inner, stream), cudaGraphLaunch(exec, stream), fetch(inner), cudaFree(inner)});
  graph = capture(stream, allocate);
  show("free on launch", {cudaGraphInstantiate(&exec, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch), cudaGraphLaunch(exec, stream), cudaGraphLaunch(exec, stream), fetch(inner)});

  show_conditional("if true", cudaGraphCondTypeIf, 1, 1);
  show_conditional("if false", cudaGraphCondTypeIf, 1, 0);
  show_conditional("else", cudaGraphCondTypeIf, 2, 0);
  show_conditional("while", cudaGraphCondTypeWhile, 1, 1);
  show_conditional("while with two bodies", cudaGraphCondTypeWhile, 2, 1);
  show_conditional("switch", cudaGraphCondTypeSwitch, 3, 2);
  show_conditional("switch out of range", cudaGraphCondTypeSwitch, 3, 7);
}
