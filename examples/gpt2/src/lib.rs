//! Text generation with GPT-2, through greenroom's public API.
//!
//! ```
//! use greenroom_gpt2::{Checkpoint, Config, Decoding, Model};
//!
//! let checkpoint = Checkpoint::random(Config::TINY, 7)?;
//! let client = greenroom::client()?;
//! let model = Model::load(&client, &checkpoint)?;
//! let decoding = Decoding { max_tokens: 3, ..Decoding::default() };
//! let tokens: anyhow::Result<Vec<u32>> = model.generate(&[1, 2], decoding)?.collect();
//! assert_eq!(tokens?.len(), 3);
//! # anyhow::Ok(())
//! ```

mod checkpoint;
mod config;
mod generation;
mod program;
mod weights;

pub use checkpoint::Checkpoint;
pub use config::Config;
pub use generation::{Decoding, Generation, Model};
