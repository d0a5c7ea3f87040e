//! The calling convention of PJRT's C API.
//!
//! Every function takes one struct, which starts with its own size and a chain of extensions. Here a
//! function is declared as a Rust one: its parameters are the struct's remaining fields in order, and its
//! result is the fields that follow those. A slice or a string is two fields, a pointer and a length.
//! No field beyond the caller's `struct_size` is read or written.

mod input;
mod named_value;
mod output;

use std::panic::{AssertUnwindSafe, catch_unwind};

use greenroom::{Error, Result};

pub(crate) use self::input::{Cursor, Handle, HostBytes, Input, Later, Plain, UserData, slice_of};
pub(crate) use self::named_value::{Attributes, NamedValue, Value};
pub(crate) use self::output::{Address, Given, Out, Output, Pair, Strings};
use crate::error::Failure;

/// The start of every function's struct.
#[repr(C)]
pub(crate) struct Header {
    pub struct_size: usize,
    pub extension_start: usize,
}

impl Header {
    pub const fn of<T>() -> Self {
        Self { struct_size: size_of::<T>(), extension_start: 0 }
    }
}

/// Any of the API's functions. Those that return nothing ignore the result, which is then null.
pub(crate) type Function = unsafe extern "C" fn(*mut Header) -> *mut Failure;

/// A Rust function that stands for one of the API's.
pub(crate) trait Handler<I: Input> {
    type Output: Output;

    fn handle(self, input: I) -> Result<Self::Output>;
}

macro_rules! handlers {
    ($($input:ident)*) => {
        impl<$($input: Input,)* R: Output, Body: FnOnce($($input),*) -> Result<R>> Handler<($($input,)*)> for Body {
            type Output = R;

            #[allow(non_snake_case)]
            fn handle(self, ($($input,)*): ($($input,)*)) -> Result<R> {
                self($($input),*)
            }
        }

        impl<$($input: Input),*> Input for ($($input,)*) {
            #[allow(unused_variables)]
            fn take(cursor: &mut Cursor) -> Result<Self> {
                Ok(($($input::take(cursor)?,)*))
            }
        }
    };
}

macro_rules! for_each_arity {
    () => { handlers!(); };
    ($first:ident $($rest:ident)*) => {
        handlers!($first $($rest)*);
        for_each_arity!($($rest)*);
    };
}

for_each_arity!(A B C D E F G H I J K L M);

/// Calls `handler` on a struct, and turns its error or its panic into the API's.
///
/// # Safety
/// `args` is null, or the struct that `handler` declares, filled in as `pjrt_c_api.h` demands.
pub(crate) unsafe fn dispatch<I: Input, H: Handler<I>>(
    name: &str,
    args: *mut Header,
    handler: H,
) -> *mut Failure {
    let result = without_unwinding(name, || {
        let in_call = |error: Error| error.context(name);
        // SAFETY: the caller's promise.
        let mut cursor = unsafe { Cursor::new(args) }.map_err(in_call)?;
        // The results' room is checked first, so that a refused call has done nothing.
        let (input, out) = <(I, Out<H::Output>)>::take(&mut cursor).map_err(in_call)?;
        handler.handle(input).map(|output| out.set(output))
    });
    Failure::of(result)
}

/// Runs `body`, whose panic becomes an error.
pub(crate) fn without_unwinding<T>(name: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| Err(Error::from_panic(name, &*payload)))
}
