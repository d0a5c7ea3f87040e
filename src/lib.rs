//! A simulation-first GPU runtime.
pub use greenroom_model::*;
