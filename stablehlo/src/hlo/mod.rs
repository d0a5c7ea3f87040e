//! HLO protobufs, which is what an `XlaComputation` holds: reading one into the op-level IR, and
//! writing that IR as one for XLA's tools to show.

mod entry;
mod fields;
mod instruction;
mod manual;
mod proto;
mod read;
mod sharding;
mod shardy;
#[cfg(test)]
mod tests;
mod types;
mod write;

pub use self::read::is_hlo;
pub(crate) use self::read::read;
pub(crate) use self::write::write;
