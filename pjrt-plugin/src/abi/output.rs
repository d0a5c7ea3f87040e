//! Writing the fields of a caller's struct.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use greenroom::Result;

use super::{Cursor, Handle, Input};

/// A value that is given to the caller as one or more fields.
pub(crate) trait Output {
    /// Those fields, as C lays them out.
    type Fields;

    fn into_fields(self) -> Self::Fields;
}

/// Fields for the plugin to fill in, where they are not the struct's last.
pub(crate) struct Out<T: Output>(NonNull<T::Fields>);

impl<T: Output> Input for Out<T> {
    fn take(cursor: &mut Cursor) -> Result<Self> {
        cursor.place().map(Self)
    }
}

impl<T: Output> Out<T> {
    pub fn set(self, value: T) {
        // SAFETY: the cursor has found room for them in the caller's struct.
        unsafe { self.0.write(value.into_fields()) }
    }
}

impl Out<usize> {
    /// What the caller has put in a field that goes both ways.
    pub fn get(&self) -> usize {
        // SAFETY: as in `set`.
        unsafe { self.0.read() }
    }
}

/// Fields side by side.
#[repr(C)]
pub(crate) struct Pair<A, B>(pub A, pub B);

macro_rules! plain_outputs {
    ($($type:ty),+) => {$(
        impl Output for $type {
            type Fields = Self;

            fn into_fields(self) -> Self {
                self
            }
        }
    )+};
}

plain_outputs!((), bool, i32, i64, u64, usize);

impl<A, B> Output for Pair<A, B> {
    type Fields = Self;

    fn into_fields(self) -> Self {
        self
    }
}

impl<A: Output, B: Output> Output for (A, B) {
    type Fields = Pair<A::Fields, B::Fields>;

    fn into_fields(self) -> Self::Fields {
        Pair(self.0.into_fields(), self.1.into_fields())
    }
}

/// A new object, for the caller to destroy.
impl<T: Handle> Output for Box<T> {
    type Fields = *mut T;

    fn into_fields(self) -> *mut T {
        Box::into_raw(self)
    }
}

impl<T> Output for Address<T> {
    type Fields = Self;

    fn into_fields(self) -> Self {
        self
    }
}

impl<T> Output for &[T] {
    type Fields = Pair<*const T, usize>;

    fn into_fields(self) -> Self::Fields {
        Pair(self.as_ptr(), self.len())
    }
}

impl Output for &str {
    type Fields = Pair<*const u8, usize>;

    fn into_fields(self) -> Self::Fields {
        self.as_bytes().into_fields()
    }
}

/// Where an object lies that another owns. The plugin only passes it on, and never follows it.
#[repr(transparent)]
pub(crate) struct Address<T>(usize, PhantomData<fn() -> T>);

impl<T> Address<T> {
    pub const NULL: Self = Self(0, PhantomData);

    pub fn of(object: *const T) -> Self {
        Self(object.expose_provenance(), PhantomData)
    }
}

impl<T> Clone for Address<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Address<T> {}

/// An array that becomes the caller's: its start, its length, an owner and the function that frees that.
pub(crate) struct Given<T>(pub Vec<T>);

impl<T> Output for Given<T> {
    type Fields = Pair<Pair<*const T, usize>, Pair<*mut Vec<T>, unsafe extern "C" fn(*mut Vec<T>)>>;

    fn into_fields(self) -> Self::Fields {
        unsafe extern "C" fn free<T>(owner: *mut Vec<T>) {
            // SAFETY: it is the box from below, and the caller frees it once.
            drop(NonNull::new(owner).map(|owner| unsafe { Box::from_raw(owner.as_ptr()) }));
        }
        Pair(self.0.as_slice().into_fields(), Pair(Box::into_raw(Box::new(self.0)), free))
    }
}

/// A list of strings, given as a count, an array of starts and an array of lengths.
pub(crate) struct Strings {
    starts: Vec<Address<u8>>,
    lengths: Vec<usize>,
    _owned: Vec<Vec<u8>>,
}

impl<S: Into<Vec<u8>>> FromIterator<S> for Strings {
    fn from_iter<I: IntoIterator<Item = S>>(strings: I) -> Self {
        let owned: Vec<Vec<u8>> = strings.into_iter().map(Into::into).collect();
        let starts = owned.iter().map(|string| Address::of(string.as_ptr())).collect();
        Self { starts, lengths: owned.iter().map(Vec::len).collect(), _owned: owned }
    }
}

impl Output for Option<&Strings> {
    type Fields = Pair<usize, Pair<*const Address<u8>, *const usize>>;

    fn into_fields(self) -> Self::Fields {
        self.map_or(Pair(0, Pair(ptr::null(), ptr::null())), |Strings { starts, lengths, .. }| {
            Pair(starts.len(), Pair(starts.as_ptr(), lengths.as_ptr()))
        })
    }
}
