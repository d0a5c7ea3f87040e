//! One program on all of a node's replicas.

use super::{Args, Executable, Execution};
use crate::Result;
use crate::cluster::Group;
use crate::error::{at_caller, ensure};

impl Executable {
    /// Submits one execution for each of the group's [local replicas](Group::local_replicas), with
    /// its own arguments, and returns at once. Each of the group's other nodes does the same.
    ///
    /// Types, shapes and devices are checked before anything is submitted. Any other refusal that
    /// comes after a replica has been accepted ends the group, whose replicas would be out of step.
    #[track_caller]
    pub fn execute_replicas<'a>(
        &'a self,
        group: &'a Group,
        args: impl IntoIterator<Item = impl Into<Args<'a>>>,
    ) -> Result<Vec<Execution>> {
        let calls = at_caller(|_| {
            let args: Vec<_> = args.into_iter().collect();
            let (local, given) = (group.local_replicas().len(), args.len());
            ensure!(local == given, "this node has {local} replica(s), and arguments were given for {given}");
            let calls = group.local_replicas().zip(args).map(|((replica, device), args)| {
                let call = self.call(args).on(device).in_group(group);
                let name = self.program().name();
                call.check().map_err(|error| {
                    error.context(format_args!("cannot execute {name:?} on replica {replica}"))
                })?;
                Ok(call)
            });
            calls.collect::<Result<Vec<_>>>()
        })?;
        let mut executions = Vec::with_capacity(calls.len());
        for call in calls {
            let execution = call.run().inspect_err(|refusal| {
                if !executions.is_empty() {
                    group.abandon(refusal);
                }
            })?;
            executions.push(execution);
        }
        Ok(executions)
    }
}
