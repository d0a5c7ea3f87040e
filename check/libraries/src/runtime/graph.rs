//! Graphs and capture. CUDA 13 gave the plain names to the forms that take the data of edges.

use super::copy::{self, directed, from_symbol, to_symbol};
use super::device::bind;
use super::registry::{function, stub_of};
use crate::driver::{
    self, AttributeValue, EdgeData, Fill, HostFunction, HostParameters, InstanceParameters, KernelParameters,
    Parameters, Request, Shape, UpdateResult, Work, add_node, update_exec_node, update_node,
};
use crate::pointer::{In, Out};
use crate::status::Result;

type Nodes<'a> = In<'a, u64>;
type Handle<'a> = Out<'a, u64>;
type Count<'a> = Out<'a, usize>;

/// `cudaKernelNodeParams` has the driver's layout, and the kernel's host function in the place of a handle.
fn kernel(mut request: Request<'_>) -> Result<Parameters<'_>> {
    request.function = function(request.function)?;
    Ok(Parameters::Kernel(KernelParameters { request, kernel: 0, context: 0 }))
}

fn tagged(it: Out<'_, u32>) -> Result<Parameters<'_>> {
    match Parameters::split(&it)? {
        (0, union) => kernel(union.cast().get()?),
        (1, union) => union.skip(2).cast::<copy::Parameters>().get()?.shape().map(Parameters::Copy),
        _ => Parameters::of(it),
    }
}

/// Defines the calls that add a kind of node, change one, and change one in an instance.
macro_rules! node_calls {
    ($($add:ident $set:ident $set_in_exec:ident ($($argument:ident: $type:ty),*) => $parameters:expr;)*) => {
        exports! {
            Result => u32, super::finish;
            $(
                fn $add(out: Handle<'_>, graph: u64, after: Nodes<'_>, count: usize, $($argument: $type),*) {
                    bind().and_then(|_| add_node(out, graph, after, count, $parameters))
                }

                fn $set(node: u64, $($argument: $type),*) {
                    bind().and_then(|_| update_node(node, $parameters))
                }

                fn $set_in_exec(exec: u64, node: u64, $($argument: $type),*) {
                    bind().and_then(|_| update_exec_node(exec, node, $parameters))
                }
            )*
        }
    };
}

node_calls! {
    cudaGraphAddKernelNode cudaGraphKernelNodeSetParams cudaGraphExecKernelNodeSetParams (it: In<'_, Request<'_>>) =>
        kernel(it.get()?)?;
    cudaGraphAddMemcpyNode cudaGraphMemcpyNodeSetParams cudaGraphExecMemcpyNodeSetParams (it: In<'_, copy::Parameters>) =>
        Parameters::Copy(it.get()?.shape()?);
    cudaGraphAddMemcpyNode1D cudaGraphMemcpyNodeSetParams1D cudaGraphExecMemcpyNodeSetParams1D
        (to: u64, from: u64, len: usize, direction: u32) => Parameters::Copy(directed(Shape::linear(to, from, len), direction)?);
    cudaGraphAddMemcpyNodeToSymbol cudaGraphMemcpyNodeSetParamsToSymbol cudaGraphExecMemcpyNodeSetParamsToSymbol
        (symbol: u64, from: u64, len: usize, offset: usize, direction: u32) =>
        Parameters::Copy(to_symbol(symbol, from, len, offset, direction)?);
    cudaGraphAddMemcpyNodeFromSymbol cudaGraphMemcpyNodeSetParamsFromSymbol cudaGraphExecMemcpyNodeSetParamsFromSymbol
        (to: u64, symbol: u64, len: usize, offset: usize, direction: u32) =>
        Parameters::Copy(from_symbol(to, symbol, len, offset, direction)?);
    cudaGraphAddMemsetNode cudaGraphMemsetNodeSetParams cudaGraphExecMemsetNodeSetParams (it: In<'_, Fill>) =>
        Parameters::Fill(it.get()?);
    cudaGraphAddHostNode cudaGraphHostNodeSetParams cudaGraphExecHostNodeSetParams (it: In<'_, HostParameters>) =>
        Parameters::Host(it.get()?);
    cudaGraphAddEventRecordNode cudaGraphEventRecordNodeSetEvent cudaGraphExecEventRecordNodeSetEvent (event: u64) =>
        Parameters::Record(event);
    cudaGraphAddEventWaitNode cudaGraphEventWaitNodeSetEvent cudaGraphExecEventWaitNodeSetEvent (event: u64) =>
        Parameters::Wait(event);
    cudaGraphAddNode_12 cudaGraphNodeSetParams cudaGraphExecNodeSetParams (it: Out<'_, u32>) => tagged(it)?;
}

forwards! {
    bind;
    cudaGraphCreate = cuGraphCreate(out: Handle<'_>, flags: u32);
    cudaGraphClone = cuGraphClone(out: Handle<'_>, graph: u64);
    cudaGraphDestroy = cuGraphDestroy(graph: u64);
    cudaGraphDestroyNode = cuGraphDestroyNode(node: u64);
    cudaGraphNodeFindInClone = cuGraphNodeFindInClone(out: Handle<'_>, node: u64, clone: u64);
    cudaGraphNodeGetType = cuGraphNodeGetType(node: u64, out: Out<'_, u32>);
    cudaGraphGetNodes = cuGraphGetNodes(graph: u64, out: Handle<'_>, count: Count<'_>);
    cudaGraphGetRootNodes = cuGraphGetRootNodes(graph: u64, out: Handle<'_>, count: Count<'_>);
    cudaGraphAddEmptyNode = cuGraphAddEmptyNode(out: Handle<'_>, graph: u64, after: Nodes<'_>, count: usize);
    cudaGraphAddChildGraphNode = cuGraphAddChildGraphNode(out: Handle<'_>, graph: u64, after: Nodes<'_>, count: usize, child: u64);
    cudaGraphAddMemAllocNode = cuGraphAddMemAllocNode(out: Handle<'_>, graph: u64, after: Nodes<'_>, count: usize, it: Out<'_, u8>);
    cudaGraphAddMemFreeNode = cuGraphAddMemFreeNode(out: Handle<'_>, graph: u64, after: Nodes<'_>, count: usize, address: u64);
    cudaGraphMemsetNodeGetParams = cuGraphMemsetNodeGetParams(node: u64, out: Out<'_, Fill>);
    cudaGraphHostNodeGetParams = cuGraphHostNodeGetParams(node: u64, out: Out<'_, HostParameters>);
    cudaGraphChildGraphNodeGetGraph = cuGraphChildGraphNodeGetGraph(node: u64, out: Handle<'_>);
    cudaGraphEventRecordNodeGetEvent = cuGraphEventRecordNodeGetEvent(node: u64, out: Handle<'_>);
    cudaGraphEventWaitNodeGetEvent = cuGraphEventWaitNodeGetEvent(node: u64, out: Handle<'_>);
    cudaGraphMemFreeNodeGetParams = cuGraphMemFreeNodeGetParams(node: u64, out: Handle<'_>);
    cudaGraphKernelNodeGetAttribute = cuGraphKernelNodeGetAttribute(node: u64, id: u32, out: Out<'_, AttributeValue>);
    cudaGraphKernelNodeSetAttribute = cuGraphKernelNodeSetAttribute(node: u64, id: u32, value: In<'_, AttributeValue>);

    cudaGraphAddDependencies_12 = cuGraphAddDependencies(graph: u64, from: Nodes<'_>, to: Nodes<'_>, count: usize);
    cudaGraphRemoveDependencies_12 = cuGraphRemoveDependencies(graph: u64, from: Nodes<'_>, to: Nodes<'_>, count: usize);
    cudaGraphGetEdges_12 = cuGraphGetEdges(graph: u64, from: Handle<'_>, to: Handle<'_>, count: Count<'_>);
    cudaGraphNodeGetDependencies_12 = cuGraphNodeGetDependencies(node: u64, out: Handle<'_>, count: Count<'_>);
    cudaGraphNodeGetDependentNodes_12 = cuGraphNodeGetDependentNodes(node: u64, out: Handle<'_>, count: Count<'_>);
    cudaStreamUpdateCaptureDependencies_12 = cuStreamUpdateCaptureDependencies(stream: u64, nodes: Nodes<'_>, count: usize, flags: u32);

    cudaGraphInstantiate = cuGraphInstantiateWithFlags(out: Handle<'_>, graph: u64, flags: u64);
    cudaGraphInstantiateWithFlags = cuGraphInstantiateWithFlags(out: Handle<'_>, graph: u64, flags: u64);
    cudaGraphInstantiateWithParams = cuGraphInstantiateWithParams(out: Handle<'_>, graph: u64, it: Out<'_, InstanceParameters>);
    cudaGraphExecGetFlags = cuGraphExecGetFlags(exec: u64, flags: Out<'_, u64>);
    cudaGraphExecChildGraphNodeSetParams = cuGraphExecChildGraphNodeSetParams(exec: u64, node: u64, child: u64);
    cudaGraphExecUpdate = cuGraphExecUpdate_v2(exec: u64, graph: u64, out: Out<'_, UpdateResult>);
    cudaGraphNodeSetEnabled = cuGraphNodeSetEnabled(exec: u64, node: u64, is_enabled: u32);
    cudaGraphNodeGetEnabled = cuGraphNodeGetEnabled(exec: u64, node: u64, is_enabled: Out<'_, u32>);
    cudaGraphUpload = cuGraphUpload(exec: u64, stream: u64);
    cudaGraphLaunch = cuGraphLaunch(exec: u64, stream: u64);
    cudaGraphExecDestroy = cuGraphExecDestroy(exec: u64);
    cudaDeviceGraphMemTrim = cuDeviceGraphMemTrim(device: i32);
    cudaDeviceGetGraphMemAttribute = cuDeviceGetGraphMemAttribute(device: i32, attribute: u32, value: Out<'_, u64>);

    cudaUserObjectCreate = cuUserObjectCreate(out: Handle<'_>, data: u64, destroy: HostFunction, count: u32, flags: u32);
    cudaUserObjectRetain = cuUserObjectRetain(object: u64, count: u32);
    cudaUserObjectRelease = cuUserObjectRelease(object: u64, count: u32);
    cudaGraphRetainUserObject = cuGraphRetainUserObject(graph: u64, object: u64, count: u32, flags: u32);
    cudaGraphReleaseUserObject = cuGraphReleaseUserObject(graph: u64, object: u64, count: u32);

    cudaStreamBeginCapture = cuStreamBeginCapture_v2(stream: u64, mode: u32);
    cudaStreamBeginCaptureToGraph =
        cuStreamBeginCaptureToGraph(stream: u64, graph: u64, nodes: Nodes<'_>, edges: In<'_, EdgeData>, count: usize, mode: u32);
    cudaStreamEndCapture = cuStreamEndCapture(stream: u64, graph: Handle<'_>);
    cudaStreamIsCapturing = cuStreamIsCapturing(stream: u64, status: Out<'_, u32>);
    cudaStreamGetCaptureInfo_12 = cuStreamGetCaptureInfo(stream: u64, status: Out<'_, u32>, id: Handle<'_>);
    cudaStreamGetCaptureInfo_v2 = cuStreamGetCaptureInfo_v2(
        stream: u64, status: Out<'_, u32>, id: Handle<'_>, graph: Handle<'_>, nodes: Out<'_, *const u64>, count: Count<'_>,
    );
    cudaThreadExchangeStreamCaptureMode = cuThreadExchangeStreamCaptureMode(mode: Out<'_, u32>);
}

/// Defines a function under its names in CUDA 13 and in CUDA 12.
macro_rules! renamed {
    ($($new:ident $old:ident = $target:ident $parameters:tt;)*) => {
        forwards! { bind; $($new = $target $parameters; $old = $target $parameters;)* }
    };
}

renamed! {
    cudaGraphAddDependencies cudaGraphAddDependencies_v2 =
        cuGraphAddDependencies_v2(graph: u64, from: Nodes<'_>, to: Nodes<'_>, edges: In<'_, EdgeData>, count: usize);
    cudaGraphRemoveDependencies cudaGraphRemoveDependencies_v2 =
        cuGraphRemoveDependencies_v2(graph: u64, from: Nodes<'_>, to: Nodes<'_>, edges: In<'_, EdgeData>, count: usize);
    cudaGraphGetEdges cudaGraphGetEdges_v2 =
        cuGraphGetEdges_v2(graph: u64, from: Handle<'_>, to: Handle<'_>, edges: Out<'_, EdgeData>, count: Count<'_>);
    cudaGraphNodeGetDependencies cudaGraphNodeGetDependencies_v2 =
        cuGraphNodeGetDependencies_v2(node: u64, out: Handle<'_>, edges: Out<'_, EdgeData>, count: Count<'_>);
    cudaGraphNodeGetDependentNodes cudaGraphNodeGetDependentNodes_v2 =
        cuGraphNodeGetDependentNodes_v2(node: u64, out: Handle<'_>, edges: Out<'_, EdgeData>, count: Count<'_>);
    cudaStreamUpdateCaptureDependencies cudaStreamUpdateCaptureDependencies_v2 =
        cuStreamUpdateCaptureDependencies_v2(stream: u64, nodes: Nodes<'_>, edges: In<'_, EdgeData>, count: usize, flags: u32);
    cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_v3 = cuStreamGetCaptureInfo_v3(
        stream: u64, status: Out<'_, u32>, id: Handle<'_>, graph: Handle<'_>, nodes: Out<'_, *const u64>,
        edges: Out<'_, *const EdgeData>, count: Count<'_>,
    );
}

exports! {
    Result => u32, super::finish;

    fn cudaGraphAddNode(out: Handle<'_>, graph: u64, after: Nodes<'_>, edges: In<'_, EdgeData>, count: usize, it: Out<'_, u32>) {
        driver::check_edges(edges, count).and_then(|()| cudaGraphAddNode_12(out, graph, after, count, it))
    }

    fn cudaGraphAddNode_v2(out: Handle<'_>, graph: u64, after: Nodes<'_>, edges: In<'_, EdgeData>, count: usize, it: Out<'_, u32>) {
        cudaGraphAddNode(out, graph, after, edges, count, it)
    }

    fn cudaGraphConditionalHandleCreate(out: Handle<'_>, graph: u64, value: u32, flags: u32) {
        driver::cuGraphConditionalHandleCreate(out, graph, bind()?, value, flags)
    }

    fn cudaGraphKernelNodeGetParams(node: u64, out: Out<'_, Request<'static>>) {
        let request = driver::read_kernel_node(node)?;
        out.set(Request { function: stub_of(request.function), ..request })
    }

    fn cudaGraphMemcpyNodeGetParams(node: u64, out: Out<'_, copy::Parameters>) {
        out.set(driver::read_node(node, |work| if let Work::Copy(it) = work { Some(it.shape.into()) } else { None })?)
    }
}
