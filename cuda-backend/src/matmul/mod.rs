//! Matrix products through cuBLASLt, with the algorithm chosen once.
//!
//! The library is column-major, so it is asked for `outᵀ = rhsᵀ × lhsᵀ`: its A is our `rhs`.

mod cublaslt;

use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Mutex;

use greenroom_model::backend::{Matmul, Matrix, Region};
use greenroom_model::{ElementType, Error, ErrorKind, Result};

use self::cublaslt::{Algorithm, Api, Heuristic, Object, Raw, code};
use crate::context::Context;
use crate::driver::sys::CUstream;
use crate::driver::{Owned, Version, call, exit};
use crate::table::lock;

/// The library's handle for one context.
pub(crate) struct Blas {
    api: &'static Api,
    handle: Owned<Object>,
}

pub(crate) struct Product {
    /// It holds the address of the bias, and so changes with each call.
    operation: Mutex<Owned<Object>>,
    /// A, B, C and D.
    layouts: [Owned<Object>; 4],
    algorithm: Algorithm,
    bias: Bias,
    is_double: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Bias {
    None,
    Epilogue,
    /// As a C matrix whose columns all lie at one address, for types that have no epilogue.
    Addend,
}

impl Blas {
    /// The context's handle, which is never destroyed: that would synchronize the whole context, and
    /// the driver can crash if another thread is capturing meanwhile. The context is current.
    pub fn of(context: Context, driver: Version) -> Result<&'static Self> {
        static HANDLES: Mutex<BTreeMap<u64, &Blas>> = Mutex::new(BTreeMap::new());
        let mut id = 0;
        // SAFETY: the context is live. Unlike its address, its id is never used again.
        unsafe { call!(cuCtxGetId(context.raw(), &mut id)) }?;
        Ok(match lock(&HANDLES).entry(id) {
            Entry::Occupied(known) => known.get(),
            Entry::Vacant(unknown) => unknown.insert(Box::leak(Box::new(Self::new(driver)?))),
        })
    }

    fn new(driver: Version) -> Result<Self> {
        let api = Api::get(driver)?;
        // SAFETY: the two functions belong together.
        let handle = unsafe { create(api, api.destroy, |out| (api.create)(out)) }?;
        // Its first use starts a runtime with exit handlers of its own.
        exit::watch();
        Ok(Self { api, handle })
    }

    pub fn prepare(&self, matmul: &Matmul, workspace_bytes: usize) -> Result<Product> {
        let prepare = |bias| self.prepare_with(matmul, bias, workspace_bytes);
        let product = if matmul.bias {
            prepare(Bias::Epilogue).or_else(|_| prepare(Bias::Addend))
        } else {
            prepare(Bias::None)
        };
        let Matmul { batch, m, n, k, input_type, .. } = matmul;
        product.map_err(|error| error.context(format_args!("{batch} × {input_type}[{m},{k}] × [{k},{n}]")))
    }

    fn prepare_with(&self, matmul: &Matmul, bias: Bias, workspace_bytes: usize) -> Result<Product> {
        let &Matmul { m, n, k, input_type, output_type, .. } = matmul;
        let dense = Matrix { transposed: false, broadcast: false };
        let addend = Matrix { broadcast: bias == Bias::Addend, ..dense };
        let layouts = [
            self.layout(matmul, input_type, matmul.rhs, [n, k], true)?,
            self.layout(matmul, input_type, matmul.lhs, [k, m], true)?,
            self.layout(matmul, output_type, addend, [n, m], bias != Bias::Addend)?,
            self.layout(matmul, output_type, dense, [n, m], true)?,
        ];
        let (api, is_double) = (self.api, input_type == ElementType::F64);
        let (compute, scale) = match input_type {
            ElementType::F64 => (code::COMPUTE_F64, code::F64),
            ElementType::F32 if matmul.tf32 => (code::COMPUTE_TF32, code::F32),
            _ => (code::COMPUTE_F32, code::F32),
        };
        let (mut best, mut found) = (Heuristic::default(), 0);
        // SAFETY: each object is given to its own kind's functions, and `best` has room for one result.
        let operation = unsafe {
            let operation =
                create(api, api.destroy_operation, |out| (api.create_operation)(out, compute, scale))?;
            let set = |attribute, value: u32| api.set(api.set_operation, operation.raw(), attribute, value);
            set(code::TRANSPOSE_A, matmul.rhs.transposed.into())?;
            set(code::TRANSPOSE_B, matmul.lhs.transposed.into())?;
            if bias == Bias::Epilogue {
                set(code::EPILOGUE, code::EPILOGUE_BIAS)?;
                // The heuristic judges the bias by its address, so it gets the worst that can come.
                api.set(api.set_operation, operation.raw(), code::BIAS_POINTER, matmul.alignment as u64)?;
            }

            let wishes = create(api, api.destroy_preference, |out| (api.create_preference)(out))?;
            api.set(api.set_preference, wishes.raw(), code::MAX_WORKSPACE, workspace_bytes as u64)?;
            api.set(api.set_preference, wishes.raw(), code::REDUCTION_SCHEMES, code::REDUCE_IN_COMPUTE_TYPE)?;
            for operand in code::MIN_ALIGNMENTS {
                api.set(api.set_preference, wishes.raw(), operand, matmul.alignment as u32)?;
            }
            let [a, b, c, d] = layouts.each_ref().map(raw);
            let (handle, wishes) = (raw(&self.handle), raw(&wishes));
            api.check((api.heuristic)(
                handle,
                raw(&operation),
                a,
                b,
                c,
                d,
                wishes,
                1,
                &mut best,
                &mut found,
            ))?;
            operation
        };
        if found == 0 {
            return Err(Error::new(
                ErrorKind::Unimplemented,
                "cuBLASLt has no algorithm for it on this device",
            ));
        }
        Ok(Product { operation: Mutex::new(operation), layouts, algorithm: best.algorithm, bias, is_double })
    }

    /// Describes an operand that is `rows × columns` to the library after any transposition.
    fn layout(
        &self,
        matmul: &Matmul,
        element: ElementType,
        matrix: Matrix,
        [rows, columns]: [usize; 2],
        has_distinct_columns: bool,
    ) -> Result<Owned<Object>> {
        let element = match element {
            ElementType::F16 => code::F16,
            ElementType::BF16 => code::BF16,
            ElementType::F32 => code::F32,
            ElementType::F64 => code::F64,
            other => return Err(Error::invalid(format!("matrices of {other} cannot be multiplied"))),
        };
        let fit = |size| i32::try_from(size).map_err(|_| Error::invalid("cuBLASLt takes sizes below 2^31"));
        let (batch, rows, columns) = (fit(matmul.batch)?, i64::from(fit(rows)?), i64::from(fit(columns)?));
        let (rows, columns) = if matrix.transposed { (columns, rows) } else { (rows, columns) };
        let (api, leading) = (self.api, if has_distinct_columns { rows } else { 0 });
        // SAFETY: the object is given to its own kind's functions.
        unsafe {
            let make = |out| (api.create_layout)(out, element, rows as u64, columns as u64, leading);
            let layout = create(api, api.destroy_layout, make)?;
            if batch > 1 {
                let stride = if matrix.broadcast { 0 } else { rows * columns };
                api.set(api.set_layout, layout.raw(), code::BATCH_COUNT, batch)?;
                api.set(api.set_layout, layout.raw(), code::BATCH_STRIDE, stride)?;
            }
            Ok(layout)
        }
    }

    /// # Safety
    /// `stream` is live, and the regions are the product's operands.
    pub unsafe fn multiply(&self, product: &Product, operands: [Region; 5], stream: CUstream) -> Result<()> {
        static SINGLES: [f32; 2] = [0.0, 1.0];
        static DOUBLES: [f64; 2] = [0.0, 1.0];
        let factor = |is_one: bool| -> *const c_void {
            let index = usize::from(is_one);
            if product.is_double {
                ptr::from_ref(&DOUBLES[index]).cast()
            } else {
                ptr::from_ref(&SINGLES[index]).cast()
            }
        };
        let [lhs, rhs, out, bias, workspace] = operands.map(|region| region.address);
        let [a, b, c, d] = product.layouts.each_ref().map(raw);
        let has_addend = product.bias == Bias::Addend;
        let (alpha, beta, addend) = (factor(true), factor(has_addend), if has_addend { bias } else { out });
        let (api, operation) = (self.api, lock(&product.operation));
        // SAFETY: the caller's promise, and the objects were prepared together.
        unsafe {
            if product.bias == Bias::Epilogue {
                api.set(api.set_operation, operation.raw(), code::BIAS_POINTER, bias)?;
            }
            let (handle, operation, algorithm, room) =
                (raw(&self.handle), raw(&operation), &product.algorithm, operands[4].len);
            #[rustfmt::skip]
            let status = (api.matmul)(
                handle, operation, alpha, rhs, a, lhs, b, beta, addend, c, out, d, algorithm, workspace, room, stream,
            );
            api.check(status)
        }
    }
}

fn raw(object: &Owned<Object>) -> Raw {
    object.raw().raw
}

/// # Safety
/// `make` creates an object that `destroyer` destroys.
unsafe fn create(
    api: &Api,
    destroyer: unsafe extern "C" fn(Raw) -> c_int,
    make: impl FnOnce(*mut Raw) -> c_int,
) -> Result<Owned<Object>> {
    let mut raw = ptr::null_mut();
    api.check(make(&mut raw))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { Owned::new(Object { raw, destroyer }) })
}
