//! Factorisations through cuSOLVER, one matrix of a batch after another.
//!
//! `getrf` is left out on purpose: it may never end once an element has overflowed.

use std::ffi::c_int;

use greenroom_model::ElementType::{self, C64, C128, F32, F64, I32};
use greenroom_model::backend::{ALIGNMENT, LibraryFunction, Region};
use greenroom_model::{CustomCall, Error, ErrorKind, Result, Shape};

use super::cusolver::{Api, LOWER, Routines, Solver, check};
use super::overflow::{fill_with_failure, may_overflow};
use crate::driver::Version;
use crate::driver::sys::CUstream;
use crate::table::lock;

#[derive(Clone, Copy)]
enum Kind {
    Potrf,
    Geqrf,
    Orgqr { reflectors: c_int },
    Syevd,
    Gesvd(Vectors),
    Gesvdj(Vectors),
}

/// The left singular vectors that are wanted.
#[derive(Clone, Copy, PartialEq)]
enum Vectors {
    None,
    Thin,
    Full,
}

/// A call whose arguments have the shapes that its routine needs.
#[derive(Clone, Copy)]
pub(super) struct Factorization {
    kind: Kind,
    element: ElementType,
    batch: usize,
    rows: c_int,
    columns: c_int,
}

impl Factorization {
    pub fn of(name: &str, shapes: &[Shape]) -> Result<Self> {
        Self::matching(name, shapes).ok_or_else(|| super::unknown(name, shapes))
    }

    fn matching(name: &str, shapes: &[Shape]) -> Option<Self> {
        let matrices = shapes.get(usize::from(name == "orgqr"))?;
        let (element, &[batch, columns, rows]) = (matrices.element_type(), matrices.dims()) else {
            return None;
        };
        let real = match element {
            F32 | C64 => F32,
            F64 | C128 => F64,
            _ => return None,
        };
        let each = |element, dims: &[usize]| Shape::new(element, [&[batch], dims].concat()).ok();
        let (a, info, least) = (matrices.clone(), each(I32, &[])?, rows.min(columns));
        let (kind, due) = match name {
            "potrf" if rows == columns => (Kind::Potrf, vec![a, info]),
            "geqrf" => (Kind::Geqrf, vec![a, each(element, &[least])?]),
            "orgqr" if rows >= columns => {
                let &count = shapes[0].dims().last().filter(|&&count| count <= columns)?;
                (Kind::Orgqr { reflectors: count as c_int }, vec![each(element, &[count])?, a])
            }
            "syevd" if rows == columns => (Kind::Syevd, vec![a, each(real, &[rows])?, info]),
            "gesvd" | "gesvdj" if rows >= columns => {
                let mut due = vec![a, each(real, &[columns])?, info];
                let (vectors, width) = match shapes.get(due.len()) {
                    None => (Vectors::None, 0),
                    Some(u) if u.dims() == [batch, rows, rows] => (Vectors::Full, rows),
                    Some(_) => (Vectors::Thin, columns),
                };
                if vectors != Vectors::None {
                    due.extend([each(element, &[width, rows])?, each(element, &[columns, columns])?]);
                }
                (if name == "gesvd" { Kind::Gesvd(vectors) } else { Kind::Gesvdj(vectors) }, due)
            }
            _ => return None,
        };
        // The library counts a workspace in an `int`, and some hold several matrices.
        let fits = shapes.iter().all(|shape| shape.element_count() / batch <= 1 << 28);
        (fits && shapes == due).then_some(Self {
            kind,
            element,
            batch,
            rows: rows as c_int,
            columns: columns as c_int,
        })
    }

    /// The context with this id is current.
    pub fn prepare(self, driver: Version, context: u64, name: &str) -> Result<LibraryFunction> {
        let api = Api::get(driver)?;
        let routines = api.routines(self.element)?;
        let length = self.workspace_length(&routines, &lock(api.solver(context, 0)?))?;
        let call = CustomCall::new(name).on_device(move |call| {
            let (solver, stream) = (lock(api.solver(context, call.stream.0)?), call.stream.0 as CUstream);
            // SAFETY: the handle and the stream are live.
            check(unsafe { (api.set_stream)(solver.handle.0, stream) })?;
            let (workspace, arguments) =
                call.operands.split_last().expect("the workspace is the last operand");
            (0..self.batch).try_for_each(|index| {
                let mut parts = [Region::default(); 5];
                for (part, argument) in parts.iter_mut().zip(arguments) {
                    let len = argument.region.len / self.batch;
                    *part = Region { address: argument.region.address + (index * len) as u64, len };
                }
                // SAFETY: the operands have the shapes that were checked, and the workspace its size.
                unsafe {
                    // `gesvd` may never end on such a matrix. The others fail, or give NaN.
                    if matches!(self.kind, Kind::Gesvd(_)) && may_overflow(parts[0], self.element, stream)? {
                        return fill_with_failure(&parts[1..arguments.len()], stream);
                    }
                    let at = parts.map(|part| part.address);
                    check(self.run(&routines, &solver, at, workspace.region.address, length))
                }
            })
        });
        let workspace_bytes = self.spare_offsets()[2] + length as usize * self.element.host_bytes();
        // Some of the routines wait for the stream, and none promises that it can be captured.
        Ok(LibraryFunction::new(call.never_captured(), workspace_bytes))
    }

    /// A workspace starts with room for a status, and for the two sets of vectors that `gesvdj` needs even
    /// if nobody wants them. These are the offsets of those two, and of the routine's own part.
    fn spare_offsets(&self) -> [usize; 3] {
        let columns =
            if matches!(self.kind, Kind::Gesvdj(Vectors::None)) { self.columns as usize } else { 0 };
        let bytes =
            |rows: c_int| (rows as usize * columns * self.element.host_bytes()).next_multiple_of(ALIGNMENT);
        [0, bytes(self.rows), bytes(self.rows) + bytes(self.columns)].map(|offset| ALIGNMENT + offset)
    }

    /// In elements.
    fn workspace_length(&self, routines: &Routines, solver: &Solver) -> Result<c_int> {
        let (handle, m, n, mut length) = (solver.handle.0, self.rows, self.columns, 0);
        let out = &raw mut length;
        // SAFETY: a query reads no matrix, and writes only its result.
        check(unsafe {
            match self.kind {
                Kind::Potrf => (routines.potrf_size)(handle, LOWER, n, 0, m, out),
                Kind::Geqrf => (routines.geqrf_size)(handle, m, n, 0, m, out),
                Kind::Orgqr { reflectors } => (routines.orgqr_size)(handle, m, n, reflectors, 0, m, 0, out),
                Kind::Syevd => (routines.syevd_size)(handle, 1, LOWER, n, 0, m, 0, out),
                Kind::Gesvd(_) => (routines.gesvd_size)(handle, m, n, out),
                Kind::Gesvdj(vectors) => {
                    let [job, is_thin] = vectors.flags();
                    (routines.gesvdj_size)(
                        handle,
                        job,
                        is_thin,
                        m,
                        n,
                        0,
                        m,
                        0,
                        0,
                        m,
                        0,
                        n,
                        out,
                        solver.settings.0,
                    )
                }
            }
        })?;
        if length < 0 {
            return Err(Error::new(ErrorKind::Unimplemented, "the size of cuSOLVER's workspace overflows"));
        }
        Ok(length)
    }

    /// # Safety
    /// The addresses are of one problem's part of each argument, and the workspace has its size.
    unsafe fn run(
        &self,
        routines: &Routines,
        solver: &Solver,
        at: [u64; 5],
        workspace: u64,
        length: c_int,
    ) -> c_int {
        let (handle, m, n, unread_info) = (solver.handle.0, self.rows, self.columns, workspace);
        let [spare_u, spare_v, work] = self.spare_offsets().map(|offset| workspace + offset as u64);
        // SAFETY: the caller's promise.
        unsafe {
            match (self.kind, at) {
                (Kind::Potrf, [a, info, ..]) => (routines.potrf)(handle, LOWER, n, a, m, work, length, info),
                (Kind::Geqrf, [a, taus, ..]) => {
                    (routines.geqrf)(handle, m, n, a, m, taus, work, length, unread_info)
                }
                (Kind::Orgqr { reflectors }, [taus, a, ..]) => {
                    (routines.orgqr)(handle, m, n, reflectors, a, m, taus, work, length, unread_info)
                }
                (Kind::Syevd, [a, values, info, ..]) => {
                    (routines.syevd)(handle, 1, LOWER, n, a, m, values, work, length, info)
                }
                (Kind::Gesvd(vectors), [a, values, info, u, vh]) => {
                    let job = b"NSA"[vectors as usize] as i8;
                    (routines.gesvd)(handle, job, job, m, n, a, m, values, u, m, vh, n, work, length, 0, info)
                }
                (Kind::Gesvdj(vectors), [a, values, info, u, v]) => {
                    let (u, v) = if vectors == Vectors::None { (spare_u, spare_v) } else { (u, v) };
                    let ([job, is_thin], settings) = (vectors.flags(), solver.settings.0);
                    (routines.gesvdj)(
                        handle, job, is_thin, m, n, a, m, values, u, m, v, n, work, length, info, settings,
                    )
                }
            }
        }
    }
}

impl Vectors {
    /// The `jobz` and `econ` of `gesvdj`.
    fn flags(self) -> [c_int; 2] {
        [self != Self::None, self != Self::Full].map(c_int::from)
    }
}
