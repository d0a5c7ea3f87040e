//! The functions that library calls name. `docs/programs.md` lists their arguments.

mod cufft;
mod cusolver;
mod factorization;
mod overflow;

use greenroom_model::backend::LibraryFunction;
use greenroom_model::{Error, ErrorKind, Result, Shape};
use greenroom_toolkit::{Component, Library};

use self::factorization::Factorization;
use crate::driver::{Version, call, exit};
use crate::session::Session;

/// The context is current.
pub(crate) fn function(session: &Session, name: &str, shapes: &[Shape]) -> Result<LibraryFunction> {
    let is_plain = |shape: &Shape| {
        shape.element_count() > 0
            && Shape::new(shape.element_type(), shape.dims()).is_ok_and(|it| it == *shape)
    };
    if !shapes.iter().all(is_plain) {
        return Err(unknown(name, shapes));
    }
    let mut context = 0;
    // SAFETY: the context is live. Unlike its address, its id is never used again.
    unsafe { call!(cuCtxGetId(session.context.raw(), &mut context)) }?;
    match name {
        "fft" | "ifft" | "rfft" | "irfft" => cufft::function(session.version, context, name, shapes),
        _ => Factorization::of(name, shapes)?.prepare(session.version, context, name),
    }
}

fn unknown(name: &str, shapes: &[Shape]) -> Error {
    Error::new(ErrorKind::Unimplemented, format!("no library has a function {name:?} of {shapes:?}"))
}

/// Loads `lib{name}` for the life of the process, in the newest version that the driver can run.
///
/// # Safety
/// `bind` is sound for NVIDIA's library of that name.
unsafe fn load<Api>(
    name: &str,
    driver: Version,
    bind: unsafe fn(Library) -> Result<Api, String>,
) -> Result<Api> {
    let library = &format!("lib{name}");
    // The major version of both libraries is one less than CUDA's.
    let of_cuda_13 = Component { library, wheel: "cu13", versions: &[12] };
    let of_cuda_12 = Component { library, wheel: name, versions: &[11] };
    // SAFETY: a library of this name is NVIDIA's.
    let api = unsafe {
        let found =
            if driver.0 >= 13 { of_cuda_13.load().or_else(|_| of_cuda_12.load()) } else { of_cuda_12.load() };
        found.map_err(|error| error.to_string()).and_then(|found| bind(found.library))
    };
    exit::watch();
    api.map_err(|reason| Error::new(ErrorKind::Unavailable, format!("{library} cannot be loaded: {reason}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_takes_only_the_shapes_that_it_stays_within() {
        let takes = |call: &str| {
            let (name, shapes) = call.split_once(' ').unwrap();
            let shapes = Vec::from_iter(shapes.split(' ').map(|shape| shape.parse::<Shape>().unwrap()));
            cufft::Transform::of(0, name, &shapes).is_some() || Factorization::of(name, &shapes).is_ok()
        };
        for (call, wrong) in [
            ("potrf f32[2,5,5] i32[2]", "potrf f32[2,5,4] i32[2]"),
            ("geqrf c64[2,5,7] c64[2,5]", "geqrf c64[2,5,7] c64[2,4]"),
            ("geqrf f64[1,7,5] f64[1,5]", "geqrf f64[1,7,5] f32[1,5]"),
            ("orgqr f32[1,3] f32[1,5,7]", "orgqr f32[1,6] f32[1,5,7]"),
            ("syevd c128[1,5,5] f64[1,5] i32[1]", "syevd c128[1,5,5] f64[1,5]"),
            ("gesvd f32[1,5,7] f32[1,5] i32[1]", "gesvd f32[1,7,5] f32[1,5] i32[1]"),
            (
                "gesvdj f32[1,5,7] f32[1,5] i32[1] f32[1,7,7] f32[1,5,5]",
                "gesvdj f32[1,5,7] f32[1,5] i32[1] f32[1,7,7]",
            ),
            ("geqrf f32[1,16384,16384] f32[1,16384]", "geqrf f32[1,65536,65536] f32[1,65536]"),
            ("fft c64[2,3,4,5] c64[2,3,4,5]", "fft c64[5] c64[5]"),
            ("rfft f64[2,9] c128[2,5]", "rfft f64[2,9] c128[2,4]"),
            ("irfft c64[2,3,5] f32[2,3,8]", "irfft c64[2,3,5] f64[2,3,8]"),
        ] {
            assert!(takes(call) && !takes(wrong), "{call}");
        }
    }
}
