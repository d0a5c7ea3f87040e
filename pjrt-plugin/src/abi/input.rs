//! Reading the fields of a caller's struct.

use std::ffi::c_void;
use std::ptr::NonNull;

use greenroom::{Error, Result};

use super::Header;

/// A position in a caller's struct. Whoever makes one vouches for the fields that are taken from it.
pub(crate) struct Cursor {
    start: NonNull<u8>,
    struct_size: usize,
    offset: usize,
}

impl Cursor {
    /// # Safety
    /// `args` is null, or a struct of its stated size whose fields are the values that will be taken,
    /// and what they point to outlives those values.
    pub unsafe fn new(args: *mut Header) -> Result<Self> {
        let start = NonNull::new(args).ok_or_else(|| Error::invalid("a struct is null"))?;
        // SAFETY: every struct starts with its size.
        let struct_size = unsafe { start.cast::<usize>().read() };
        Ok(Self { start: start.cast(), struct_size, offset: size_of::<Header>() })
    }

    /// The next field, as C lays it out.
    pub(super) fn place<T>(&mut self) -> Result<NonNull<T>> {
        let offset = self.offset.next_multiple_of(align_of::<T>());
        self.offset = offset + size_of::<T>();
        if self.offset > self.struct_size {
            return Err(too_small(self.struct_size, self.offset));
        }
        // SAFETY: it lies within the struct.
        Ok(unsafe { self.start.add(offset) }.cast())
    }

    /// The value of the next field.
    pub fn read<T: Plain>(&mut self) -> Result<T> {
        // SAFETY: the field is a `T` by the promise to `new`.
        self.place().map(|place| unsafe { place.read() })
    }

    /// The struct that the next field points to, which has a size of its own.
    pub fn nested(&mut self) -> Result<Self> {
        // SAFETY: the promise to `new` covers what the fields point to.
        unsafe { Self::new(self.read()?) }
    }
}

#[cold]
fn too_small(struct_size: usize, needed: usize) -> Error {
    Error::invalid(format!("a struct_size of {struct_size} is too small: a field ends at byte {needed}"))
}

/// One or more fields that the caller has filled in.
pub(crate) trait Input: Sized {
    fn take(cursor: &mut Cursor) -> Result<Self>;
}

/// A type that C and Rust lay out alike.
///
/// # Safety
/// Every value that C may give it is valid.
pub(crate) unsafe trait Plain: Copy {}

/// One of the plugin's objects, which callers hold by pointer and use from any thread.
pub(crate) trait Handle: Send + Sync {
    const NAME: &str;
}

macro_rules! plain_inputs {
    ($($type:ty),+) => {$(
        // SAFETY: every bit pattern is valid.
        unsafe impl Plain for $type {}

        impl Input for $type {
            fn take(cursor: &mut Cursor) -> Result<Self> {
                cursor.read()
            }
        }
    )+};
}

plain_inputs!(u8, i32, i64, u64, isize, usize, UserData);

// SAFETY: any address is a valid raw pointer.
unsafe impl<T> Plain for *mut T {}

// SAFETY: as above.
unsafe impl<T> Plain for *const T {}

// SAFETY: a handle is null, or one that the plugin gave out and that has not been destroyed.
unsafe impl<T: Handle> Plain for Option<&T> {}

impl<T> Input for *mut T {
    fn take(cursor: &mut Cursor) -> Result<Self> {
        cursor.read()
    }
}

impl Input for bool {
    fn take(cursor: &mut Cursor) -> Result<Self> {
        Ok(cursor.read::<u8>()? != 0)
    }
}

impl<T: Handle> Input for Option<&T> {
    fn take(cursor: &mut Cursor) -> Result<Self> {
        cursor.read()
    }
}

impl<T: Handle> Input for &T {
    fn take(cursor: &mut Cursor) -> Result<Self> {
        cursor.read::<Option<&T>>()?.ok_or_else(|| Error::invalid(format!("the {} is null", T::NAME)))
    }
}

/// A handle that the caller gives back, to be destroyed.
impl<T: Handle> Input for Option<Box<T>> {
    fn take(cursor: &mut Cursor) -> Result<Self> {
        // SAFETY: it came from a box, and the caller does not use it again.
        Ok(NonNull::new(cursor.read()?).map(|handle| unsafe { Box::from_raw(handle.as_ptr()) }))
    }
}

impl<T: Plain> Input for &[T] {
    fn take(cursor: &mut Cursor) -> Result<Self> {
        // SAFETY: the promise to `Cursor::new`.
        unsafe { slice_of(cursor.read()?, cursor.read()?) }
    }
}

impl Input for &str {
    fn take(cursor: &mut Cursor) -> Result<Self> {
        str::from_utf8(Input::take(cursor)?).map_err(|_| Error::invalid("a string is not UTF-8"))
    }
}

macro_rules! callback_inputs {
    ($(($($argument:ident),+))+) => {$(
        // SAFETY: a callback is null or a function.
        unsafe impl<$($argument,)+ R> Plain for Option<unsafe extern "C" fn($($argument),+) -> R> {}

        impl<$($argument,)+ R> Input for Option<unsafe extern "C" fn($($argument),+) -> R> {
            fn take(cursor: &mut Cursor) -> Result<Self> {
                cursor.read()
            }
        }
    )+};
}

callback_inputs!((A)(A, B));

/// Fields that a later version of the API added, and that an older caller's struct ends before.
pub(crate) struct Later<T>(pub Option<T>);

impl<T: Input> Input for Later<T> {
    fn take(cursor: &mut Cursor) -> Result<Self> {
        let fields = T::take(cursor);
        if cursor.offset > cursor.struct_size {
            cursor.offset = cursor.struct_size;
            return Ok(Self(None));
        }
        fields.map(|fields| Self(Some(fields)))
    }
}

/// The caller's array, which may be null if it is empty.
///
/// # Safety
/// Unless it is null, `start` points to `len` values that stay unchanged for `'a`.
pub(crate) unsafe fn slice_of<'a, T>(start: *const T, len: usize) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    check_array(start, len)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(start, len) })
}

fn check_array<T>(start: *const T, len: usize) -> Result<()> {
    if start.is_null() || !start.is_aligned() || std::alloc::Layout::array::<T>(len).is_err() {
        return Err(Error::invalid(format!("there can be no array of {len} elements at {start:p}")));
    }
    Ok(())
}

/// A pointer that is only handed back to the caller's callback.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct UserData(*mut c_void);

// SAFETY: the API lets callbacks run on any thread.
unsafe impl Send for UserData {}
// SAFETY: as above.
unsafe impl Sync for UserData {}

/// Host memory that the caller lends to a transfer.
pub(crate) struct HostBytes(NonNull<[u8]>);

// SAFETY: the memory is the transfer's alone, on whichever thread that runs.
unsafe impl Send for HostBytes {}
// SAFETY: shared access only reads.
unsafe impl Sync for HostBytes {}

impl HostBytes {
    /// # Safety
    /// Unless it is null, `start` points to `len` bytes that the caller leaves alone until the transfer ends.
    pub unsafe fn new(start: *mut u8, len: usize) -> Result<Self> {
        if len > 0 {
            check_array(start, len)?;
        }
        Ok(Self(NonNull::slice_from_raw_parts(NonNull::new(start).unwrap_or(NonNull::dangling()), len)))
    }
}

impl AsRef<[u8]> for HostBytes {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the promise to `new`.
        unsafe { self.0.as_ref() }
    }
}

impl AsMut<[u8]> for HostBytes {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the promise to `new`.
        unsafe { self.0.as_mut() }
    }
}
