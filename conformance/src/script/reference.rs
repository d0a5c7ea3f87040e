//! The behaviour rules as a sequential program, with no queues, caches or threads.
//!
//! A script fixes each promise's outcome when it makes it, so every result is known at once. What
//! is left to track is which promises a result must wait for.

use std::collections::BTreeSet;

use super::step::{Function, Place};

/// What is known of an event.
#[derive(Clone, Debug, Default)]
pub(super) struct Fate {
    /// The promises that must all resolve before it does.
    pub waits_for: BTreeSet<usize>,
    /// The promises whose failure reaches it. It fails with the error of one of them.
    pub poisoned_by: BTreeSet<usize>,
}

impl Fate {
    pub fn of_promise(promise: usize, succeeds: bool) -> Self {
        Self {
            waits_for: [promise].into(),
            poisoned_by: (!succeeds).then_some(promise).into_iter().collect(),
        }
    }

    pub fn and(mut self, other: &Self) -> Self {
        self.waits_for.extend(&other.waits_for);
        self.poisoned_by.extend(&other.poisoned_by);
        self
    }

    fn after(mut self, promises: &BTreeSet<usize>) -> Self {
        self.waits_for.extend(promises);
        self
    }
}

struct Memory {
    place: Place,
    value: i32,
    written: Fate,
    /// What the reads since that write wait for.
    reads: BTreeSet<usize>,
    references: usize,
    read_only: bool,
}

struct Buffer {
    memory: usize,
    gate: Fate,
    /// The word that its refusals have, once it has ended.
    ended: Option<&'static str>,
}

/// A word that the refusal's message must have.
pub(super) type Refusal = &'static str;

/// Buffers and memories are numbered in order of creation. A method that takes `&self` says whether
/// a call is refused; its twin applies a call that was accepted.
#[derive(Default)]
pub(super) struct Reference {
    memories: Vec<Memory>,
    buffers: Vec<Buffer>,
}

impl Reference {
    pub fn create(&mut self, place: Place, value: i32, written: Fate) -> usize {
        self.memories.push(Memory {
            place,
            value,
            written,
            reads: BTreeSet::new(),
            references: 0,
            read_only: false,
        });
        self.own(self.memories.len() - 1, Fate::default())
    }

    pub fn check_live(&self, buffer: usize) -> Result<(), Refusal> {
        self.buffers[buffer].ended.map_or(Ok(()), Err)
    }

    pub fn make_read_only(&mut self, buffer: usize) {
        self.memory_mut(buffer).read_only = true;
    }

    pub fn check_writable(&self, buffer: usize) -> Result<(), Refusal> {
        self.check_live(buffer)?;
        if self.memory(buffer).read_only { Err("read-only") } else { Ok(()) }
    }

    pub fn check_donatable(&self, buffer: usize) -> Result<(), Refusal> {
        self.check_live(buffer)?;
        if self.memory(buffer).references > 0 { Err("external reference") } else { Ok(()) }
    }

    /// Every reason that there is to refuse these arguments. Any one of them may be given.
    pub fn execution_refusals(&self, args: [(usize, bool); 2]) -> Vec<Refusal> {
        let places = args.map(|(buffer, _)| self.memory(buffer).place);
        let check =
            |(buffer, donated)| if donated { self.check_donatable(buffer) } else { self.check_live(buffer) };
        let mut reasons: Vec<_> = args.into_iter().filter_map(|arg| check(arg).err()).collect();
        reasons.extend(places.iter().any(|place| place.space != 0).then_some("not device memory"));
        reasons.extend((places[0].device != places[1].device).then_some("the execution is on"));
        reasons.extend((args[0].0 == args[1].0 && (args[0].1 || args[1].1)).then_some("the same buffer"));
        reasons
    }

    pub fn result_of(function: Function, a: i32, b: i32) -> i32 {
        let factor = match function {
            Function::Add => 1,
            Function::ThroughTemporary => 2,
            Function::Mix => 3,
        };
        a.wrapping_mul(factor).wrapping_add(b)
    }

    pub fn execute(&mut self, function: Function, args: [(usize, bool); 2], after: &Fate) -> (usize, Fate) {
        let [(a, a_donated), (b, _)] = args;
        let (x, y) = (self.memory(a).value, self.memory(b).value);

        let mut fate = self.ready(a).and(&self.ready(b)).and(after);
        match (function, a_donated && !self.memory(a).read_only) {
            (Function::Mix, true) => fate = fate.after(&self.memory(a).reads),
            // It is copied first, and only that copy reads it.
            (Function::Mix, false) => self.note_read(a, &self.ready(a)),
            _ => self.note_read(a, &fate),
        }
        self.note_read(b, &fate);
        args.iter().filter(|(_, donated)| *donated).for_each(|&(buffer, _)| self.end(buffer, "donated"));
        (self.create(self.memory(a).place, Self::result_of(function, x, y), fate.clone()), fate)
    }

    pub fn read(&mut self, buffer: usize) -> (i32, Fate) {
        let fate = self.ready(buffer);
        self.note_read(buffer, &fate);
        (self.memory(buffer).value, fate)
    }

    pub fn write(&mut self, buffer: usize, value: i32) -> Fate {
        let fate = self.idle(buffer);
        let memory = self.memory_mut(buffer);
        (memory.value, memory.written, memory.reads) = (value, fate.clone(), BTreeSet::new());
        fate
    }

    pub fn donate_after(&mut self, buffer: usize, event: &Fate) -> usize {
        self.end(buffer, "donated");
        self.own(self.buffers[buffer].memory, self.buffers[buffer].gate.clone().and(event))
    }

    pub fn add_reference(&mut self, buffer: usize) {
        self.memory_mut(buffer).references += 1;
    }

    pub fn drop_reference(&mut self, buffer: usize) {
        self.memory_mut(buffer).references -= 1;
    }

    pub fn end(&mut self, buffer: usize, how: &'static str) {
        self.buffers[buffer].ended.get_or_insert(how);
    }

    pub fn ready(&self, buffer: usize) -> Fate {
        self.memory(buffer).written.clone().and(&self.buffers[buffer].gate)
    }

    pub fn idle(&self, buffer: usize) -> Fate {
        self.ready(buffer).after(&self.memory(buffer).reads)
    }

    fn own(&mut self, memory: usize, gate: Fate) -> usize {
        self.buffers.push(Buffer { memory, gate, ended: None });
        self.buffers.len() - 1
    }

    fn note_read(&mut self, buffer: usize, reader: &Fate) {
        self.memory_mut(buffer).reads.extend(&reader.waits_for);
    }

    fn memory(&self, buffer: usize) -> &Memory {
        &self.memories[self.buffers[buffer].memory]
    }

    fn memory_mut(&mut self, buffer: usize) -> &mut Memory {
        &mut self.memories[self.buffers[buffer].memory]
    }
}
