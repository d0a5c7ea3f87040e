//! Memory that a graph's nodes allocate and free. It has one address for all launches.

use std::sync::Arc;

use crate::driver::memory::Source;
use crate::driver::{Current, Driver, lock};
use crate::pointer::Out;
use crate::stack::Call;
use crate::status::{Result, Status};

/// The nodes and instances that allocate it keep its address.
pub(crate) struct GraphMemory {
    pub address: u64,
}

impl Driver {
    pub(in crate::driver) fn allocate_for_graph(
        &mut self,
        device: usize,
        len: usize,
        group: u64,
        call: &Call,
    ) -> Result<Arc<GraphMemory>> {
        let address = self.allocate(
            len,
            Source::Graph { is_live: false },
            Current { context: 0, device },
            group,
            call,
        )?;
        self.machine.suspend(address, call.origin());
        let memory = Arc::new(GraphMemory { address });
        self.graphs.memory.insert(address, Arc::downgrade(&memory));
        Ok(memory)
    }

    /// Notes whether a graph's memory is allocated, once the work so far has run. Says whether it was.
    pub(in crate::driver) fn set_live(&mut self, address: u64, is_live: bool) -> bool {
        let source = self.allocations.get_mut(&address).map(|it| &mut it.source);
        source.is_some_and(|it| {
            std::mem::replace(it, Source::Graph { is_live }) == Source::Graph { is_live: true }
        })
    }

    pub(super) fn free_unowned_graph_memory(&mut self, call: &Call) {
        let is_dead = |address| {
            self.allocations.get(address).is_none_or(|it| it.source == Source::Graph { is_live: false })
        };
        let unowned =
            self.graphs.memory.iter().filter(|(address, it)| it.strong_count() == 0 && is_dead(address));
        for address in Vec::from_iter(unowned.map(|(&address, _)| address)) {
            self.run(None);
            if !self.machine.is_stalled() {
                self.graphs.memory.remove(&address);
                self.free(address, call);
            }
        }
    }
}

calls! {
    fn cuDeviceGraphMemTrim(device: i32) {
        let (call, mut driver) = (Call::current(), lock()?);
        driver.device(device)?;
        driver.free_unowned_graph_memory(&call);
        Ok(())
    }

    /// Each of the four figures is what graphs have set aside now.
    fn cuDeviceGetGraphMemAttribute(device: i32, attribute: u32, value: Out<'_, u64>) {
        let driver = lock()?;
        let device = driver.device(device)?;
        Status::INVALID_VALUE.unless(attribute < 4)?;
        let all = driver.graphs.memory.keys().filter_map(|address| driver.allocations.get(address));
        value.set(all.filter(|it| it.device == device).map(|it| it.len as u64).sum())
    }
}
