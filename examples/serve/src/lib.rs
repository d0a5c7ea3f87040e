//! Generates text for many requests at once, with continuous batching and a paged cache.
//!
//! ```
//! use greenroom_gpt2::{Checkpoint, Config};
//! use greenroom_serve::{Engine, Limits};
//!
//! let engine = Engine::start(&greenroom::client()?, &Checkpoint::random(Config::TINY, 7)?, Limits::default())?;
//! let mut tokens = engine.submit(vec![1, 2], 3)?;
//! while let Some(token) = tokens.blocking_next() {
//!     println!("{}", token?);
//! }
//! # anyhow::Ok(())
//! ```

mod batcher;
mod engine;
mod model;
mod program;
pub mod scenario;

pub use batcher::{Limits, Stats};
pub use engine::{Engine, Tokens};
