//! Keeps NCCL's host nodes from running after an abort.
//!
//! A captured collective that uses the network has a host node, which takes entries from a small
//! pool that NCCL's proxy thread refills. An abort stops that thread, so some dozens of collectives
//! later a node would wait for ever, and its stream with it.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use super::Communicator;
use crate::driver::sys::{
    self, CUDA_HOST_NODE_PARAMS, CUgraph, CUuserObject_flags, CUuserObjectRetain_flags,
};
use crate::driver::{Status, call, query};

struct Guarded {
    communicator: Arc<Communicator>,
    original: CUDA_HOST_NODE_PARAMS,
}

impl Communicator {
    /// # Safety
    /// `graph` is live, and holds just a collective of this communicator.
    pub unsafe fn guard(self: &Arc<Self>, graph: CUgraph) -> Result<(), Status> {
        // SAFETY: the caller's promise. The graph owns each box from the moment it could call it,
        // and the driver passes that on to the graphs that are made from it.
        unsafe {
            let mut count = 0;
            call!(cuGraphGetNodes(graph, ptr::null_mut(), &mut count))?;
            let mut nodes = vec![ptr::null_mut(); count];
            if count > 0 {
                call!(cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count))?;
            }
            for node in nodes {
                let mut kind = sys::CU_GRAPH_NODE_TYPE_EMPTY;
                call!(cuGraphNodeGetType(node, &mut kind))?;
                if kind != sys::CU_GRAPH_NODE_TYPE_HOST {
                    continue;
                }
                let mut original = CUDA_HOST_NODE_PARAMS { fn_: None, userData: ptr::null_mut() };
                call!(cuGraphHostNodeGetParams(node, &mut original))?;
                let guarded =
                    Box::into_raw(Box::new(Guarded { communicator: self.clone(), original })).cast();
                let unordered = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
                let owner = query!(cuUserObjectCreate(_, guarded, Some(release), 1, unordered))?;
                call!(cuGraphRetainUserObject(
                    graph,
                    owner,
                    1,
                    CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32
                ))?;
                call!(cuGraphHostNodeSetParams(
                    node,
                    &CUDA_HOST_NODE_PARAMS { fn_: Some(run), userData: guarded }
                ))?;
            }
        }
        Ok(())
    }
}

/// # Safety
/// `guarded` is a live [`Guarded`].
unsafe extern "C" fn run(guarded: *mut c_void) {
    // SAFETY: the caller's promise, and the function gets the data that it was captured with.
    unsafe {
        let Guarded { communicator, original } = &*guarded.cast::<Guarded>();
        original.fn_.filter(|_| !communicator.is_ending()).inspect(|function| function(original.userData));
    }
}

/// # Safety
/// `guarded` is a boxed [`Guarded`] that nothing uses any more.
unsafe extern "C" fn release(guarded: *mut c_void) {
    // SAFETY: the caller's promise. Dropping it makes no driver call, as none may be made here.
    drop(unsafe { Box::from_raw(guarded.cast::<Guarded>()) });
}
