//! The C API, called as C would. These are the calls and the mistakes that JAX does not make;
//! `python/tests` has the rest.

mod buffers;
mod caller;
mod convention;
mod executables;
mod host;
mod nodes;
