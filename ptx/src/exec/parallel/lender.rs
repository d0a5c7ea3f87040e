//! Lends the contents of allocations to workers, which can only read them.

use crate::{AddressSpace, Allocation, Memory};
use std::collections::BTreeMap;
use std::sync::{Arc, RwLock, mpsc};
use std::thread;

type Loan = (Allocation, Arc<Memory>);

/// The loans so far, by address.
#[derive(Default)]
struct Loans(RwLock<BTreeMap<u64, Loan>>);

/// Takes memories out of a space as they are asked for, and puts them back when it is dropped.
pub struct Lender<'a> {
    space: &'a mut dyn AddressSpace,
    loans: Arc<Loans>,
}

/// A worker's space. Its keys count what it has borrowed.
pub struct Borrowed<'a> {
    ask: &'a mut dyn FnMut(u64) -> Option<Loan>,
    memories: Vec<Arc<Memory>>,
    /// Whether something has got past the overlay. It was given a copy, and the batch must be dropped.
    pub was_written: bool,
}

impl Loans {
    fn find(&self, address: u64) -> Option<Loan> {
        let loans = self.0.read().ok()?;
        loans
            .range(..=address)
            .next_back()
            .map(|it| it.1)
            .filter(|it| address - it.0.address < it.0.len)
            .cloned()
    }
}

impl<'a> Lender<'a> {
    pub fn new(space: &'a mut dyn AddressSpace) -> Self {
        Self { space, loans: Arc::default() }
    }

    /// The host may change its own memory at any time, so that is not lent.
    pub fn lend(&mut self, address: u64) -> Option<Loan> {
        self.loans.find(address).or_else(|| {
            let allocation = self
                .space
                .resolve(address)
                .filter(|it| !it.is_host && address.wrapping_sub(it.address) < it.len)?;
            let mut loans = self.loans.0.write().ok()?;
            let memory = Arc::new(std::mem::replace(self.space.memory(allocation.key), Memory::new(0)));
            Some(loans.entry(allocation.address).or_insert((allocation, memory)).clone())
        })
    }

    /// Runs each job on a thread of its own, and lends to them until all have ended.
    pub fn serve<T: Send>(
        &mut self,
        jobs: impl Iterator<Item = impl FnOnce(Borrowed<'_>) -> T + Send>,
    ) -> Vec<T> {
        let (loans, (requests, inbox)) =
            (Arc::clone(&self.loans), mpsc::channel::<(u64, mpsc::Sender<Option<Loan>>)>());
        thread::scope(|scope| {
            let threads = Vec::from_iter(jobs.filter_map(|job| {
                let (requests, loans) = (requests.clone(), &loans);
                let mut ask = move |address| {
                    loans.find(address).or_else(|| {
                        let (reply, answer) = mpsc::channel();
                        requests.send((address, reply)).ok()?;
                        answer.recv().ok()?
                    })
                };
                let builder = thread::Builder::new().name("greenroom-blocks".to_owned());
                builder.spawn_scoped(scope, move || job(Borrowed::new(&mut ask))).ok()
            }));
            drop(requests);
            for (address, reply) in inbox {
                _ = reply.send(self.lend(address));
            }
            threads
                .into_iter()
                .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }
}

impl Drop for Lender<'_> {
    fn drop(&mut self) {
        let loans = std::mem::take(&mut *self.loans.0.write().unwrap_or_else(|it| it.into_inner()));
        for (allocation, memory) in loans.into_values() {
            *self.space.memory(allocation.key) = Arc::unwrap_or_clone(memory);
        }
    }
}

impl<'a> Borrowed<'a> {
    pub fn new(ask: &'a mut dyn FnMut(u64) -> Option<Loan>) -> Self {
        Self { ask, memories: Vec::new(), was_written: false }
    }
}

impl AddressSpace for Borrowed<'_> {
    fn resolve(&mut self, address: u64) -> Option<Allocation> {
        let (allocation, memory) = (self.ask)(address)?;
        self.memories.push(memory);
        Some(Allocation { key: self.memories.len() - 1, ..allocation })
    }

    fn memory(&mut self, key: usize) -> &mut Memory {
        self.was_written = true;
        Arc::make_mut(&mut self.memories[key])
    }

    #[inline]
    fn contents(&mut self, key: usize) -> &Memory {
        &self.memories[key]
    }
}
