//! The baselines' side: plain driver calls. cudarc's wrappers only set up and own things.

use std::ffi::c_void;
use std::sync::Arc;
use std::{mem, ptr};

use anyhow::Result;
use greenroom_cuda::cudarc::driver::{CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, sys};
use greenroom_cuda::cudarc::nvrtc::Ptx;

pub struct Driver {
    pub stream: Arc<CudaStream>,
}

impl Driver {
    pub fn open() -> Result<Self> {
        let context = CudaContext::new(0)?;
        // SAFETY: all work goes to one stream.
        unsafe { context.disable_event_tracking() };
        Ok(Self { stream: context.new_stream()? })
    }

    pub fn kernel(&self, ptx: &str, name: &str) -> Result<CudaFunction> {
        Ok(self.stream.context().load_module(Ptx::from_src(ptx))?.load_function(name)?)
    }

    pub fn address<T>(&self, slice: &CudaSlice<T>) -> u64 {
        slice.device_ptr(&self.stream).0
    }

    /// Launches one block.
    ///
    /// # Safety
    /// The kernel may run with these arguments.
    #[inline]
    pub unsafe fn launch<const N: usize>(
        &self,
        kernel: &CudaFunction,
        threads: u32,
        mut arguments: [u64; N],
    ) -> Result<()> {
        let (mut pointers, stream) = (pointers_to(&mut arguments), self.stream.cu_stream());
        let (kernel, arguments) = (kernel.cu_function(), pointers.as_mut_ptr());
        // SAFETY: the caller's promise.
        Ok(unsafe {
            sys::cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, stream, arguments, ptr::null_mut())
        }
        .result()?)
    }

    #[inline]
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        Ok(unsafe { sys::cuStreamSynchronize(self.stream.cu_stream()) }.result()?)
    }

    /// The graph of what `work` adds to the stream.
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let mut graph = ptr::null_mut();
        self.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        let recorded = work();
        // SAFETY: the stream is capturing, and gives a new graph.
        unsafe {
            sys::cuStreamEndCapture(self.stream.cu_stream(), &mut graph).result()?;
            recorded.and_then(|()| Graph::instantiate(graph))
        }
    }

    /// A graph of one while node, whose body is one thread of `kernel`. That is given the two
    /// arguments and the handle of the condition, which starts out true.
    pub fn while_node(&self, kernel: &CudaFunction, [first, second]: [u64; 2]) -> Result<Graph> {
        let context = self.stream.context().cu_ctx();
        let (mut graph, mut node, mut handle) = (ptr::null_mut(), ptr::null_mut(), 0);
        // SAFETY: both structs are valid as zeros, and each handle comes from the call before.
        unsafe {
            sys::cuGraphCreate(&mut graph, 0).result()?;
            sys::cuGraphConditionalHandleCreate(
                &mut handle,
                graph,
                context,
                1,
                sys::CU_GRAPH_COND_ASSIGN_DEFAULT,
            )
            .result()?;
            let mut repeat: sys::CUgraphNodeParams = mem::zeroed();
            repeat.type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
            let type_ = sys::CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE;
            repeat.__bindgen_anon_1.conditional = sys::CUDA_CONDITIONAL_NODE_PARAMS {
                handle,
                type_,
                size: 1,
                phGraph_out: ptr::null_mut(),
                ctx: context,
            };
            sys::cuGraphAddNode_v2(&mut node, graph, ptr::null(), ptr::null(), 0, &mut repeat).result()?;

            let mut arguments = [first, second, handle];
            let mut pointers = pointers_to(&mut arguments);
            let mut step: sys::CUDA_KERNEL_NODE_PARAMS = mem::zeroed();
            (step.func, step.kernelParams) = (kernel.cu_function(), pointers.as_mut_ptr());
            [step.gridDimX, step.gridDimY, step.gridDimZ, step.blockDimX, step.blockDimY, step.blockDimZ] =
                [1; 6];
            let body = *repeat.__bindgen_anon_1.conditional.phGraph_out;
            sys::cuGraphAddKernelNode_v2(&mut node, body, ptr::null(), 0, &step).result()?;
            Graph::instantiate(graph)
        }
    }
}

fn pointers_to<const N: usize>(arguments: &mut [u64; N]) -> [*mut c_void; N] {
    arguments.each_mut().map(|argument| ptr::from_mut(argument).cast())
}

pub struct Graph {
    template: sys::CUgraph,
    exec: sys::CUgraphExec,
}

impl Graph {
    /// # Safety
    /// `template` is live, and nothing else destroys it.
    unsafe fn instantiate(template: sys::CUgraph) -> Result<Self> {
        let mut exec = ptr::null_mut();
        // SAFETY: the caller's promise.
        unsafe { sys::cuGraphInstantiateWithFlags(&mut exec, template, 0) }.result()?;
        Ok(Self { template, exec })
    }

    /// # Safety
    /// The graph's kernels and memory are live.
    #[inline]
    pub unsafe fn launch(&self, driver: &Driver) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe { sys::cuGraphLaunch(self.exec, driver.stream.cu_stream()) }.result()?)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: both are ours.
        unsafe {
            sys::cuGraphExecDestroy(self.exec);
            sys::cuGraphDestroy(self.template);
        }
    }
}
