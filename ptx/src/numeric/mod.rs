//! Arithmetic that the host's instructions do not provide.

pub mod float;
pub mod matrix;
pub mod micro;
pub mod single;
pub mod strip;
pub mod tensor;
