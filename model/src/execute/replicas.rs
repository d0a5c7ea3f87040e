//! One program on all of a node's replicas.

use super::{Args, Call, Executable, Execution};
use crate::Result;
use crate::cluster::Group;
use crate::error::{at_caller, ensure};

impl Executable {
    /// Submits one execution for each of the group's [local replicas](Group::local_replicas), with
    /// its own arguments, and returns at once. Each of the group's other nodes does the same.
    ///
    /// It is [all or nothing](Call::run_all): after a refusal no local replica has run, every
    /// argument is as it was, and the group goes on.
    #[track_caller]
    pub fn execute_replicas<'a>(
        &'a self,
        group: &'a Group,
        args: impl IntoIterator<Item = impl Into<Args<'a>>>,
    ) -> Result<Vec<Execution>> {
        let args = Vec::from_iter(args);
        at_caller(|_| {
            let (local, given) = (group.local_replicas().len(), args.len());
            ensure!(local == given, "this node has {local} replica(s), and arguments were given for {given}");
            Ok(())
        })?;
        let replicas = group.local_replicas().zip(args);
        Call::run_all(replicas.map(|((_, device), args)| self.call(args).on(device).in_group(group)))
    }
}
