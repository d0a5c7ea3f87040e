//! Giving NCCL's settings a value. It takes them only from the environment.
//!
//! `setenv` may free the list of variables while another thread's `getenv` is reading it. Here a
//! longer copy takes the list's place in one store, as POSIX allows, and neither is ever freed.

use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

unsafe extern "C" {
    static mut environ: *mut *const c_char;
}

/// Adds an entry of the form `NAME=value`, unless that variable has a value.
pub(super) fn set_default(entry: &'static CStr) {
    let name = entry.to_bytes().split_inclusive(|&byte| byte == b'=').next().unwrap_or_default();
    // SAFETY: it is an aligned pointer that lives for ever. Whoever changes the environment by other
    // means has promised that no other thread is using it.
    let list = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    _ = list.fetch_update(Ordering::Release, Ordering::Acquire, |old| {
        // SAFETY: that is the environment.
        let entries = unsafe { entries(old) };
        if entries.iter().any(|it| it.to_bytes().starts_with(name)) {
            return None;
        }
        let new = entries.into_iter().chain([entry]).map(CStr::as_ptr).chain([ptr::null()]);
        Some(Vec::from_iter(new).leak().as_mut_ptr())
    });
}

/// # Safety
/// `list` is null, or holds strings up to a null pointer. They live while the result does.
unsafe fn entries<'a>(list: *const *const c_char) -> Vec<&'a CStr> {
    if list.is_null() {
        return Vec::new();
    }
    // SAFETY: the caller's promise.
    unsafe {
        (0..)
            .map(|index| *list.add(index))
            .take_while(|it| !it.is_null())
            .map(|it| CStr::from_ptr(it))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_leaves_set_variables_and_earlier_lists_alone() {
        // SAFETY: no test here changes the environment by other means, so every list stays as it is.
        let (current, read) = (|| unsafe { environ }, |list| unsafe { entries(list) });
        set_default(c"GREENROOM_TEST_DEFAULT_LONGER=first");
        let (list, before) = (current(), read(current()));
        set_default(c"GREENROOM_TEST_DEFAULT=second");
        set_default(c"GREENROOM_TEST_DEFAULT=third");

        assert_eq!(std::env::var("GREENROOM_TEST_DEFAULT").as_deref(), Ok("second"));
        assert_eq!(read(current()), [&before[..], &[c"GREENROOM_TEST_DEFAULT=second"]].concat());
        assert_ne!(current(), list);
        assert_eq!(read(list), before);
    }
}
