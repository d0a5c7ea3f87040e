//! The part of cuSOLVER that we call.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Mutex;

use greenroom_model::{ElementType, Error, ErrorKind, Result};
use greenroom_toolkit::Library;

use crate::driver::sys::CUstream;
use crate::driver::{Shared, Version, exit};
use crate::lazy::Lazy;
use crate::table::lock;

pub(super) type Handle = *mut c_void;
/// A `gesvdjInfo_t`.
type Settings = *mut c_void;
/// An address in device memory.
type At = u64;
type Int = c_int;

/// `CUBLAS_FILL_MODE_LOWER`.
pub(super) const LOWER: c_int = 0;

crate::bindings! {
    create = "cusolverDnCreate": unsafe extern "C" fn(*mut Handle) -> c_int;
    set_stream = "cusolverDnSetStream": unsafe extern "C" fn(Handle, CUstream) -> c_int;
    create_settings = "cusolverDnCreateGesvdjInfo": unsafe extern "C" fn(*mut Settings) -> c_int;
}

/// Declares `Routines`, with each routine and its query for the size of a workspace. The versions of a
/// routine for the four element types differ only in what their pointers point to.
macro_rules! routines {
    ($($name:ident or $complex:ident($($argument:ty),+), $query:ident($($asked:ty),+);)+) => {
        pub(super) struct Routines {
            $(
                pub $name: unsafe extern "C" fn(Handle, $($argument),+) -> c_int,
                pub $query: unsafe extern "C" fn(Handle, $($asked),+) -> c_int,
            )+
        }

        impl Api {
            pub fn routines(&self, element: ElementType) -> Result<Routines> {
                let (letter, is_complex) = match element {
                    ElementType::F32 => ('S', false),
                    ElementType::F64 => ('D', false),
                    ElementType::C64 => ('C', true),
                    ElementType::C128 => ('Z', true),
                    _ => return Err(Error::new(ErrorKind::Unimplemented, format!("cuSOLVER has no {element}"))),
                };
                $(
                    let name = if is_complex { stringify!($complex) } else { stringify!($name) };
                    // SAFETY: the signatures hold for every version that is looked for.
                    let ($name, $query) = unsafe {
                        let symbol = format!("cusolverDn{letter}{name}");
                        (self.find(&symbol)?, self.find(&format!("{symbol}_bufferSize"))?)
                    };
                )+
                Ok(Routines { $($name, $query),+ })
            }
        }
    };
}

routines! {
    potrf or potrf(Int, Int, At, Int, At, Int, At), potrf_size(Int, Int, At, Int, *mut Int);
    geqrf or geqrf(Int, Int, At, Int, At, At, Int, At), geqrf_size(Int, Int, At, Int, *mut Int);
    orgqr or ungqr(Int, Int, Int, At, Int, At, At, Int, At), orgqr_size(Int, Int, Int, At, Int, At, *mut Int);
    syevd or heevd(Int, Int, Int, At, Int, At, At, Int, At), syevd_size(Int, Int, Int, At, Int, At, *mut Int);
    gesvd or gesvd(i8, i8, Int, Int, At, Int, At, At, Int, At, Int, At, Int, At, At),
        gesvd_size(Int, Int, *mut Int);
    gesvdj or gesvdj(Int, Int, Int, Int, At, Int, At, At, Int, At, Int, At, Int, At, Settings),
        gesvdj_size(Int, Int, Int, Int, At, Int, At, At, Int, At, Int, *mut Int, Settings);
}

/// The library's state for one stream.
pub(super) struct Solver {
    pub handle: Shared<c_void>,
    /// The defaults of `gesvdj`, which it also writes its report to.
    pub settings: Shared<c_void>,
}

impl Api {
    pub fn get(driver: Version) -> Result<&'static Self> {
        static API: Lazy<Api> = Lazy::new();
        // SAFETY: the bindings are this library's.
        API.get_or_make(|| unsafe { super::load("cusolver", driver, Self::bind) })
    }

    /// # Safety
    /// `F` is the function's type.
    unsafe fn find<F: Copy>(&self, symbol: &str) -> Result<F> {
        // SAFETY: the caller's promise. The library is never unloaded.
        let found = unsafe { self._library.get::<F>(symbol) };
        found
            .map(|function| *function)
            .map_err(|_| Error::new(ErrorKind::Unavailable, format!("cuSOLVER lacks {symbol}")))
    }

    /// The solver for a stream of the current context, which has this id. A handle has scratch memory,
    /// so no two streams share one. It is never destroyed, as cuBLASLt's is not.
    pub fn solver(&self, context: u64, stream: u64) -> Result<&'static Mutex<Solver>> {
        static SOLVERS: Mutex<BTreeMap<(u64, u64), &Mutex<Solver>>> = Mutex::new(BTreeMap::new());
        let mut solvers = lock(&SOLVERS);
        let unknown = match solvers.entry((context, stream)) {
            Entry::Occupied(known) => return Ok(known.get()),
            Entry::Vacant(unknown) => unknown,
        };
        let (mut handle, mut settings) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: each only writes its result.
        unsafe {
            check((self.create)(&mut handle))?;
            check((self.create_settings)(&mut settings))?;
        }
        // Its first use starts a runtime with exit handlers of its own.
        exit::watch();
        let solver = Solver { handle: Shared(handle), settings: Shared(settings) };
        Ok(unknown.insert(Box::leak(Box::new(Mutex::new(solver)))))
    }
}

pub(super) fn check(status: c_int) -> Result<()> {
    let (kind, name) = match status {
        0 => return Ok(()),
        1 => (ErrorKind::Unavailable, "NOT_INITIALIZED"),
        2 => (ErrorKind::ResourceExhausted, "ALLOC_FAILED"),
        3 => (ErrorKind::InvalidArgument, "INVALID_VALUE"),
        4 => (ErrorKind::Unimplemented, "ARCH_MISMATCH"),
        6 => (ErrorKind::DeviceFault, "EXECUTION_FAILED"),
        7 => (ErrorKind::Internal, "INTERNAL_ERROR"),
        9 => (ErrorKind::Unimplemented, "NOT_SUPPORTED"),
        _ => return Err(Error::new(ErrorKind::Internal, format!("cuSOLVER failed with status {status}"))),
    };
    Err(Error::new(kind, format!("cuSOLVER failed: CUSOLVER_STATUS_{name}")))
}
