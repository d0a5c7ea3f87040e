//! How a Rust function becomes one of a library's.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Defines functions that return `$result`, and exports each as `greenroom_NAME`, and as
/// `greenroom_NAME_ptsz` for callers whose default stream is their thread's. `$finish` turns the result
/// into what C gets. It is given `None` after a panic.
macro_rules! exports {
    (
        $result:ty => $c_result:ty, $finish:expr;
        $($(#[$attribute:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*
    ) => {$(
        $(#[$attribute])*
        pub(crate) fn $name($($argument: $type),*) -> $result $body

        const _: () = {
            #[unsafe(export_name = concat!("greenroom_", stringify!($name)))]
            extern "C" fn legacy($($argument: $type),*) -> $c_result {
                $crate::export::enter(stringify!($name), false, || $name($($argument),*), $finish)
            }

            #[unsafe(export_name = concat!("greenroom_", stringify!($name), "_ptsz"))]
            extern "C" fn per_thread($($argument: $type),*) -> $c_result {
                $crate::export::enter(stringify!($name), true, || $name($($argument),*), $finish)
            }
        };
    )*};
}

/// The program's call that a thread is inside.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub name: &'static str,
    /// Whether the null stream means the thread's own.
    pub is_per_thread: bool,
}

thread_local! {
    static ENTRY: Cell<Option<Entry>> = const { Cell::new(None) };
}

/// `None` while the thread runs the program's own code.
pub(crate) fn entry() -> Option<Entry> {
    ENTRY.get()
}

/// The name of the program's call that the thread is inside.
pub(crate) fn call_name() -> &'static str {
    let name = entry().map_or("the driver", |entry| entry.name);
    let is_version = |suffix: &str| suffix == "12" || suffix.len() == 2 && suffix.starts_with('v');
    name.rsplit_once('_').filter(|(_, suffix)| is_version(suffix)).map_or(name, |(name, _)| name)
}

pub(crate) fn enter<R, C>(
    name: &'static str,
    is_per_thread: bool,
    body: impl FnOnce() -> R,
    finish: impl FnOnce(Option<R>) -> C,
) -> C {
    let outer = ENTRY.replace(Some(Entry { name, is_per_thread }));
    let result = catch_unwind(AssertUnwindSafe(body)).ok();
    if result.is_none() {
        crate::report::lacks(format!("greenroom's `{name}` has panicked, which is a bug in it"));
    }
    let result = finish(result);
    ENTRY.set(outer);
    result
}
