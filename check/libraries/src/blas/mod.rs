//! cuBLAS and cuBLASLt, for real numbers. Each call is one operation on its stream.

/// Defines functions of cuBLAS's.
macro_rules! calls {
    ($($functions:tt)*) => {
        exports! { crate::status::Result => u32, crate::blas::finish; $($functions)* }
    };
}

mod lt;
mod matrix;
mod products;
mod vectors;

use std::ffi::{CStr, c_char};
use std::sync::Mutex;

use greenroom_sim::raw::{Outcome, Progress, Task};

use self::matrix::Scalar;
pub(crate) use self::matrix::{Element, zeros};
use crate::driver::{self, Shape, Side, Submitted};
use crate::pointer::{In, Out};
use crate::status::{Result, Status};
use crate::table::Table;

/// Each status, with its name and its text.
const STATUSES: [(u32, &CStr, &CStr); 6] = [
    (0, c"CUBLAS_STATUS_SUCCESS", c"success"),
    (1, c"CUBLAS_STATUS_NOT_INITIALIZED", c"the library was not initialized"),
    (3, c"CUBLAS_STATUS_ALLOC_FAILED", c"an allocation failed"),
    (7, c"CUBLAS_STATUS_INVALID_VALUE", c"a parameter is not valid"),
    (13, c"CUBLAS_STATUS_EXECUTION_FAILED", c"the function failed to launch on the GPU"),
    (15, c"CUBLAS_STATUS_NOT_SUPPORTED", c"the function is not supported"),
];

#[derive(Clone, Copy, Default)]
struct Handle {
    stream: u64,
    /// 1 if factors and results are in a device's memory.
    pointer_mode: u32,
    /// These only allow a GPU to be less exact.
    math_mode: u32,
    atomics_mode: u32,
}

static HANDLES: Mutex<Table<Handle>> = Mutex::new(Table::new(Status::NOT_INITIALIZED));

fn finish(result: Option<Result>) -> u32 {
    match Status(driver::finish(result)) {
        Status(0) => 0,
        Status::NOT_INITIALIZED | Status::NO_DEVICE => 1,
        Status::OUT_OF_MEMORY => 3,
        Status::INVALID_VALUE => 7,
        Status::NOT_SUPPORTED => 15,
        _ => 13,
    }
}

fn with_handle<T>(handle: u64, body: impl FnOnce(&mut Handle) -> T) -> Result<T> {
    crate::lock(&HANDLES).get(handle).map(body)
}

impl Handle {
    fn of(handle: u64) -> Result<Self> {
        with_handle(handle, |it| *it)
    }

    fn scalar(self, pointer: In<'_, u8>, element: Element) -> Result<Scalar> {
        Scalar::new(pointer, element, self.pointer_mode == 1)
    }
}

fn enqueue(
    stream: u64,
    addresses: &[u64],
    body: impl Fn(&mut Task<'_>) -> Outcome<()> + Send + Sync + 'static,
) -> Result<Option<Submitted>> {
    crate::runtime::bind()?;
    driver::enqueue(stream, addresses, move |task| body(task).map(|()| Progress::Done))
}

/// Copies columns of `rows` elements, each end being an address and the elements from one column to the next.
fn transfer(
    [rows, columns, bytes]: [i32; 3],
    from: (u64, i32),
    to: (u64, i32),
    stream: Option<u64>,
) -> Result {
    Status::INVALID_VALUE.unless(rows >= 0 && columns >= 0 && bytes > 0 && from.1 > 0 && to.1 > 0)?;
    crate::runtime::bind()?;
    let [from, to] = [from, to]
        .map(|(address, step)| Side::new(address, step as usize * bytes as usize, columns as usize));
    let (width, height) = (rows as usize * bytes as usize, columns as usize);
    let is_dense = [from.pitch, to.pitch] == [width; 2];
    let shape = if is_dense {
        Shape::linear(to.base(), from.base(), width * height)
    } else {
        Shape { from, to, size: [width, height, 1] }
    };
    driver::copy(shape, stream)
}

macro_rules! transfers {
    ($($vector:ident $vector_async:ident $matrix:ident $matrix_async:ident;)*) => {
        calls! {$(
            fn $vector(len: i32, bytes: i32, from: u64, from_step: i32, to: u64, to_step: i32) {
                transfer([1, len, bytes], (from, from_step), (to, to_step), None)
            }

            fn $vector_async(len: i32, bytes: i32, from: u64, from_step: i32, to: u64, to_step: i32, stream: u64) {
                transfer([1, len, bytes], (from, from_step), (to, to_step), Some(stream))
            }

            fn $matrix(rows: i32, columns: i32, bytes: i32, from: u64, from_step: i32, to: u64, to_step: i32) {
                transfer([rows, columns, bytes], (from, from_step), (to, to_step), None)
            }

            fn $matrix_async(rows: i32, columns: i32, bytes: i32, from: u64, from_step: i32, to: u64, to_step: i32, stream: u64) {
                transfer([rows, columns, bytes], (from, from_step), (to, to_step), Some(stream))
            }
        )*}
    };
}

transfers! {
    cublasSetVector cublasSetVectorAsync cublasSetMatrix cublasSetMatrixAsync;
    cublasGetVector cublasGetVectorAsync cublasGetMatrix cublasGetMatrixAsync;
}

macro_rules! settings {
    ($($field:ident: $type:ty, $set:ident, $get:ident;)*) => {
        calls! {$(
            fn $set(handle: u64, value: $type) {
                with_handle(handle, |it| it.$field = value)
            }

            fn $get(handle: u64, value: Out<'_, $type>) {
                value.set(Handle::of(handle)?.$field)
            }
        )*}
    };
}

settings! {
    stream: u64, cublasSetStream_v2, cublasGetStream_v2;
    pointer_mode: u32, cublasSetPointerMode_v2, cublasGetPointerMode_v2;
    math_mode: u32, cublasSetMathMode, cublasGetMathMode;
    atomics_mode: u32, cublasSetAtomicsMode, cublasGetAtomicsMode;
}

calls! {
    fn cublasCreate_v2(out: Out<'_, u64>) {
        crate::runtime::bind()?;
        out.required()?.set(crate::lock(&HANDLES).insert(Handle::default()))
    }

    /// As its documentation says, it waits for the device.
    fn cublasDestroy_v2(handle: u64) {
        crate::lock(&HANDLES).remove(handle)?;
        _ = driver::cuCtxSynchronize();
        Ok(())
    }

    /// Nothing here needs a workspace.
    fn cublasSetWorkspace_v2(handle: u64, _address: u64, _len: usize) {
        Handle::of(handle).map(drop)
    }

    fn cublasGetVersion_v2(_handle: u64, version: Out<'_, i32>) {
        version.set(130_000)
    }

    fn cublasGetVersion_v2_12(_handle: u64, version: Out<'_, i32>) {
        version.set(120_900)
    }
}

fn status(code: u32) -> (&'static CStr, &'static CStr) {
    STATUSES.iter().find(|it| it.0 == code).map_or((c"unknown", c"unknown"), |it| (it.1, it.2))
}

exports! {
    &'static CStr => *const c_char, |text: Option<&CStr>| text.unwrap_or_default().as_ptr();

    fn cublasGetStatusName(code: u32) {
        status(code).0
    }

    fn cublasGetStatusString(code: u32) {
        status(code).1
    }

    fn cublasLtGetStatusName(code: u32) {
        status(code).0
    }

    fn cublasLtGetStatusString(code: u32) {
        status(code).1
    }
}
