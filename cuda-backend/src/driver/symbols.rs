//! Every driver function that this crate calls.
//!
//! cudarc panics on its first call of a missing function, so all are looked up beforehand. A call
//! of a function that is not listed here does not compile.

use cudarc::driver::sys;

use super::Version;

macro_rules! symbols {
    ($($since:expr => [$($name:ident)+])+) => {
        #[allow(non_camel_case_types, clippy::enum_variant_names)]
        #[derive(Clone, Copy, Debug)]
        pub(crate) enum Symbol { $($($name,)+)+ }

        const ALL: &[(Version, Symbol)] = &[$($(($since, Symbol::$name),)+)+];
    };
}

symbols! {
    Version(0, 0) => [cuDriverGetVersion cuGetErrorName cuGetErrorString]
    Version::OLDEST => [
        cuInit cuDeviceGet cuDeviceGetAttribute cuDeviceGetCount cuDeviceGetName cuDeviceGetPCIBusId cuDeviceTotalMem_v2
        cuDevicePrimaryCtxRetain cuCtxGetCurrent cuCtxGetId cuCtxSetCurrent cuCtxGetStreamPriorityRange

        cuMemPoolCreate cuMemPoolDestroy cuMemPoolSetAttribute cuMemPoolTrimTo
        cuMemAllocFromPoolAsync cuMemFreeAsync cuMemAlloc_v2 cuMemFree_v2 cuMemHostAlloc cuMemFreeHost
        cuMemcpyAsync cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async

        cuStreamCreateWithPriority cuStreamDestroy_v2 cuStreamSynchronize cuStreamWaitEvent
        cuStreamQuery cuStreamBeginCapture_v2 cuStreamEndCapture
        cuEventCreate cuEventDestroy_v2 cuEventElapsedTime cuEventQuery cuEventRecord cuEventSynchronize

        cuModuleLoadDataEx cuModuleUnload cuModuleGetFunction cuFuncGetAttribute cuFuncSetAttribute
        cuOccupancyMaxActiveBlocksPerMultiprocessor cuLaunchKernel cuLaunchCooperativeKernel

        cuGraphCreate cuGraphDestroy cuGraphAddKernelNode_v2 cuGraphAddChildGraphNode cuGraphAddEmptyNode
        cuGraphKernelNodeSetAttribute cuGraphInstantiateWithFlags cuGraphLaunch cuGraphNodeSetEnabled
        cuGraphGetNodes cuGraphNodeGetType cuGraphHostNodeGetParams cuGraphHostNodeSetParams
        cuUserObjectCreate cuGraphRetainUserObject
        cuGraphExecDestroy cuGraphExecKernelNodeSetParams_v2 cuGraphExecChildGraphNodeSetParams
    ]
    Version::CONDITIONAL_NODES => [cuGraphConditionalHandleCreate cuGraphAddNode_v2]
    Version::EDGE_DATA => [cuGraphAddDependencies_v2]
    Version::PARAMETER_INFO => [cuFuncGetParamInfo]
}

/// Checks that the library, which is present, has the functions of `version`.
pub(super) fn require(version: Version) -> Result<(), String> {
    const MOST_NAMED: usize = 4;
    // SAFETY: the symbols are looked up and not used.
    let is_missing = |name: &String| unsafe { sys::culib().get::<*const ()>(name.as_bytes()) }.is_err();
    let needed = ALL.iter().filter(|(since, _)| *since <= version).map(|(_, symbol)| format!("{symbol:?}"));
    let missing: Vec<_> = needed.filter(is_missing).collect();
    let names = match missing.len() {
        0 => return Ok(()),
        1..=MOST_NAMED => missing.join(", "),
        count => format!("{} and {} more functions", missing[..MOST_NAMED].join(", "), count - MOST_NAMED),
    };
    Err(format!("the driver's library lacks {names}; it is a stub, or a damaged installation"))
}
