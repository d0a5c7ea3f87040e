//! Turns a module over whole arrays into the program that each device runs on its pieces.
//!
//! | File | Job |
//! |---|---|
//! | `annotations.rs`, `hlo_sharding.rs` | Bring Shardy's and GSPMD's annotations into one form |
//! | `mesh.rs` | Cuts the devices into axes of prime size, in which every [`Tiling`](mesh::Tiling) is written |
//! | `rules/` | Which dimensions of an operation's operands and results go together |
//! | `propagate.rs` | Gives every value a tiling |
//! | `choose.rs` | Picks the tiling that an operation runs in |
//! | `reshard.rs` | Plans the way from one tiling to another |
//! | `split.rs`, `local.rs`, `spmd.rs` | Emit the operations on pieces, and the collectives between them |
//!
//! Only speed and memory depend on propagation and on choices: any tilings give the right values.
//!
//! Inside `shard_map` a value differs from device to device along the manual axes, and its tiling
//! does not mention them. No collective of ours runs along an axis that no tiling mentions.

mod annotations;
mod choose;
mod hlo_sharding;
mod local;
mod mesh;
mod propagate;
mod reshard;
mod rules;
mod split;
mod spmd;
#[cfg(test)]
mod tests;

use greenroom_model::Result;

pub(crate) use self::annotations::DEVICE;
use crate::ops::Module;

/// The attribute that has the sharding of an argument or a result.
pub(crate) const PORT_SHARDING: &str = "sdy.sharding";

/// Partitions an inlined module. In the result, types are those of pieces, no operation is about
/// shardings, and each argument and result has its [`PORT_SHARDING`].
///
/// An argument with no sharding is whole on every device, unless `open_parameters` is true for it.
pub(crate) fn partition(module: Module, open_parameters: &[bool]) -> Result<Module> {
    let module = annotations::normalize(module)?;
    if module.partitions == 1 {
        return Ok(module);
    }
    let mesh = mesh::Mesh::of(&module);
    let tilings = propagate::propagate(&module, &mesh, open_parameters)?;
    split::split(&module, &mesh, &tilings)
}
