//! As [`std::sync::atomic`], with a switch point before each operation. A loop that spins on one is
//! made to give way, and is reported if nothing ever ends it.

use std::fmt;
use std::panic::Location;
use std::sync::atomic;
pub use std::sync::atomic::{Ordering, compiler_fence, fence};

use crate::threads::Member;

/// Methods that take a switch point of the given kind, and then call `std`'s.
macro_rules! operations {
    ($point:ident: $(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)+) => {$(
        #[doc = concat!("As `std`'s `", stringify!($name), "`.")]
        #[inline]
        #[track_caller]
        pub fn $name(&self, $($argument: $type),*) $(-> $result)? {
            if let Some(member) = Member::switchable() {
                member.$point(Location::caller());
            }
            self.0.$name($($argument),*)
        }
    )+};
}

macro_rules! atomic {
    ($name:ident $(<$parameter:ident>)?, $value:ty, [$($fetch:ident)*]) => {
        #[doc = concat!("As [`std::sync::atomic::", stringify!($name), "`].")]
        #[repr(transparent)]
        pub struct $name$(<$parameter>)?(atomic::$name$(<$parameter>)?);

        impl$(<$parameter>)? $name$(<$parameter>)? {
            /// One that holds `value`.
            pub const fn new(value: $value) -> Self {
                Self(atomic::$name::new(value))
            }

            /// Its value.
            pub fn into_inner(self) -> $value {
                self.0.into_inner()
            }

            /// Its value, which no other thread can reach.
            pub fn get_mut(&mut self) -> &mut $value {
                self.0.get_mut()
            }

            operations! { poll:
                fn load(order: Ordering) -> $value;
                fn swap(value: $value, order: Ordering) -> $value;
                fn compare_exchange(current: $value, new: $value, success: Ordering, failure: Ordering) -> Result<$value, $value>;
                fn compare_exchange_weak(current: $value, new: $value, success: Ordering, failure: Ordering) -> Result<$value, $value>;
                $(fn $fetch(value: $value, order: Ordering) -> $value;)*
            }
            operations! { step: fn store(value: $value, order: Ordering); }

            /// Its address.
            pub const fn as_ptr(&self) -> *mut $value {
                self.0.as_ptr()
            }

            /// As [`try_update`](Self::try_update), for a change that always applies.
            #[track_caller]
            pub fn update(&self, set_order: Ordering, fetch_order: Ordering, mut update: impl FnMut($value) -> $value) -> $value {
                let (Ok(old) | Err(old)) = self.try_update(set_order, fetch_order, |value| Some(update(value)));
                old
            }

            /// Another name for [`try_update`](Self::try_update).
            #[track_caller]
            pub fn fetch_update(
                &self,
                set_order: Ordering,
                fetch_order: Ordering,
                update: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                self.try_update(set_order, fetch_order, update)
            }

            /// As `std`'s `try_update`. Another thread may come between its load and its exchange.
            #[track_caller]
            pub fn try_update(
                &self,
                set_order: Ordering,
                fetch_order: Ordering,
                mut update: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let mut current = self.load(fetch_order);
                loop {
                    match self.compare_exchange_weak(current, update(current).ok_or(current)?, set_order, fetch_order) {
                        Err(changed) => current = changed,
                        exchanged => return exchanged,
                    }
                }
            }
        }

        impl$(<$parameter>)? Default for $name$(<$parameter>)? {
            fn default() -> Self {
                Self(Default::default())
            }
        }

        impl$(<$parameter>)? From<$value> for $name$(<$parameter>)? {
            fn from(value: $value) -> Self {
                Self::new(value)
            }
        }

        impl$(<$parameter>)? fmt::Debug for $name$(<$parameter>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

macro_rules! integers {
    ($($name:ident $value:ty),+) => {$(
        atomic!($name, $value, [fetch_add fetch_sub fetch_and fetch_nand fetch_or fetch_xor fetch_max fetch_min]);
    )+};
}

atomic!(AtomicBool, bool, [fetch_and fetch_nand fetch_or fetch_xor]);
atomic!(AtomicPtr<T>, *mut T, []);
integers!(AtomicI8 i8, AtomicI16 i16, AtomicI32 i32, AtomicI64 i64, AtomicIsize isize);
integers!(AtomicU8 u8, AtomicU16 u16, AtomicU32 u32, AtomicU64 u64, AtomicUsize usize);

impl AtomicBool {
    operations! { step: fn fetch_not(order: Ordering) -> bool; }
}
