//! Contexts, and each thread's stack of them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::ManuallyDrop;

use greenroom_sim::raw::Queue;
use smallvec::SmallVec;

use super::{Driver, callback, lock, lock_current, synchronize};
use crate::pointer::{In, Out};
use crate::stack::Call;
use crate::status::{Result, Status};

const ALL_FLAGS: u32 = 0xff;
const HEAP_LIMIT: u32 = 2;
/// The stack, the buffer of `printf`, the heap, two for launches from kernels, and two of the L2 cache.
const LIMITS: [usize; 7] = [1024, 1 << 20, 8 << 20, 2, 2048, 64, 0];
pub(super) const GREATEST_PRIORITY: i32 = -5;

thread_local! {
    /// It has no destructor, so that the program's own destructors can still make calls.
    static STACK: RefCell<ManuallyDrop<SmallVec<[u64; 4]>>> =
        const { RefCell::new(ManuallyDrop::new(SmallVec::new_const())) };
}

pub(super) struct Context {
    pub device: usize,
    /// A primary context keeps its handle through a reset.
    pub is_active: bool,
    /// It changes with each reset.
    id: u64,
    flags: u32,
    limits: [usize; 7],
    cache_config: u32,
    peers: BTreeSet<u64>,
    pub uses_heap: bool,
    pub legacy_stream: Option<u64>,
    /// By a number for each thread.
    pub per_thread_streams: BTreeMap<u64, u64>,
    /// The queues of the blocking streams that have had work since the legacy stream last followed them.
    pub unfollowed: BTreeSet<Queue>,
}

/// The thread's context, and its device.
#[derive(Clone, Copy)]
pub(crate) struct Current {
    pub context: u64,
    pub device: usize,
}

impl Context {
    fn new(device: usize, flags: u32) -> Self {
        let (peers, per_thread_streams, unfollowed) = Default::default();
        let (id, limits, cache_config, legacy_stream) = (crate::table::new_handle(), LIMITS, 0, None);
        let (is_active, uses_heap) = (true, false);
        Self {
            device,
            is_active,
            id,
            flags,
            limits,
            cache_config,
            peers,
            uses_heap,
            legacy_stream,
            per_thread_streams,
            unfollowed,
        }
    }
}

fn top() -> Option<u64> {
    STACK.with_borrow(|stack| stack.last().copied())
}

impl Driver {
    /// A context that has not been destroyed. Null means the thread's.
    pub(super) fn live(&mut self, handle: u64) -> Result<Current> {
        let context = Some(handle).filter(|&it| it != 0).or_else(top).ok_or(Status::INVALID_CONTEXT)?;
        let found =
            self.contexts.all.get(&context).filter(|it| it.is_active).ok_or(Status::CONTEXT_IS_DESTROYED)?;
        Ok(Current { context, device: found.device })
    }

    pub(super) fn current(&mut self) -> Result<Current> {
        Status::NOT_PERMITTED.unless(!callback::is_in_host_function())?;
        let current = self.live(0)?;
        self.devices[current.device].error.map_or(Ok(current), Err)
    }

    fn activate(&mut self, device: usize, flags: u32) -> Context {
        if self.contexts.all.values().all(|it| it.device != device || !it.is_active) {
            self.machine.set_heap_room(device, LIMITS[HEAP_LIMIT as usize]);
        }
        Context::new(device, flags)
    }

    /// Releases all that a context owns. Its work has ended.
    fn tear_down(&mut self, context: u64, call: &Call) -> Result {
        let it = self.contexts.get(context)?;
        let (device, peers) = (it.device, std::mem::take(&mut it.peers));
        *it = Context { is_active: false, ..Context::new(device, 0) };
        peers.into_iter().for_each(|peer| self.machine.grant(device, peer, false));
        for other in self.contexts.all.values_mut().filter(|it| it.peers.contains(&context)) {
            other.peers.remove(&context);
            self.machine.grant(other.device, context, false);
        }
        self.streams
            .find(|it| it.context == context)
            .into_iter()
            .try_for_each(|it| self.destroy_stream(it))?;
        self.events.all.retain(|_, it| it.context != context);
        self.modules.find(|it| it.context == context).into_iter().try_for_each(|it| self.unload(it))?;
        self.free_all_of(context, call);
        if self.contexts.all.values().all(|it| it.device != device || !it.is_active) {
            self.machine.revive(device);
            self.devices[device].error = None;
        }
        Ok(())
    }
}

/// Ends a context once its work has.
fn end(context: u64, device: usize) -> Result {
    let call = Call::current();
    _ = synchronize(device);
    lock()?.tear_down(context, &call)
}

fn create(out: Out<'_, u64>, flags: u32, device: i32) -> Result {
    let (out, mut driver) = (out.required()?, lock()?);
    let device = driver.device(device)?;
    Status::INVALID_VALUE.unless(flags <= ALL_FLAGS)?;
    let context = driver.activate(device, flags);
    let handle = driver.contexts.insert(context);
    STACK.with_borrow_mut(|stack| stack.push(handle));
    out.set(handle)
}

/// Reads or changes the thread's context.
fn with_current<T>(body: impl FnOnce(&mut Context) -> Result<T>) -> Result<T> {
    let (mut driver, current) = lock_current()?;
    body(driver.contexts.get(current.context)?)
}

/// The thread's context and device, for our other libraries.
pub(crate) fn current() -> Result<Current> {
    Ok(lock_current()?.1)
}

calls! {
    fn cuDevicePrimaryCtxRetain(out: Out<'_, u64>, device: i32) {
        let (out, mut driver) = (out.required()?, lock()?);
        let device = driver.device(device)?;
        let handle = *driver.devices[device].primary.get_or_insert_with(crate::table::new_handle);
        if driver.live(handle).is_err() {
            let flags = driver.devices[device].primary_flags;
            let context = driver.activate(device, flags);
            driver.contexts.all.insert(handle, context);
        }
        driver.devices[device].retains += 1;
        out.set(handle)
    }

    fn cuDevicePrimaryCtxRelease_v2(device: i32) {
        let mut driver = lock()?;
        let index = driver.device(device)?;
        let (Some(primary), 1..) = (driver.devices[index].primary, driver.devices[index].retains) else {
            return Err(Status::INVALID_CONTEXT);
        };
        if driver.devices[index].retains == 1 {
            drop(driver);
            let call = Call::current();
            _ = synchronize(index);
            driver = lock()?;
            // Another thread may have retained it during the wait.
            if driver.devices[index].retains == 1 {
                driver.report_leaks_of(primary);
                driver.tear_down(primary, &call)?;
            }
        }
        driver.devices[index].retains = driver.devices[index].retains.saturating_sub(1);
        Ok(())
    }

    fn cuDevicePrimaryCtxReset_v2(device: i32) {
        let mut driver = lock()?;
        let device = driver.device(device)?;
        driver.devices[device].primary_flags = 0;
        let primary = driver.devices[device].primary;
        drop(driver);
        primary.map_or(Ok(()), |primary| end(primary, device))
    }

    fn cuDevicePrimaryCtxSetFlags_v2(device: i32, flags: u32) {
        let mut driver = lock()?;
        let device = driver.device(device)?;
        Status::INVALID_VALUE.unless(flags <= ALL_FLAGS)?;
        driver.devices[device].primary_flags = flags;
        driver.devices[device].primary.map_or(Ok(()), |it| driver.contexts.get(it).map(|it| it.flags = flags))
    }

    fn cuDevicePrimaryCtxGetState(device: i32, flags: Out<'_, u32>, is_active: Out<'_, i32>) {
        let mut driver = lock()?;
        let device = driver.device(device)?;
        flags.set(driver.devices[device].primary_flags)?;
        is_active.set(driver.devices[device].primary.is_some_and(|it| driver.live(it).is_ok()).into())
    }

    fn cuDevicePrimaryCtxRelease(device: i32) {
        cuDevicePrimaryCtxRelease_v2(device)
    }

    fn cuDevicePrimaryCtxReset(device: i32) {
        cuDevicePrimaryCtxReset_v2(device)
    }

    fn cuDevicePrimaryCtxSetFlags(device: i32, flags: u32) {
        cuDevicePrimaryCtxSetFlags_v2(device, flags)
    }

    fn cuCtxCreate_v2(out: Out<'_, u64>, flags: u32, device: i32) {
        create(out, flags, device)
    }

    fn cuCtxCreate_v3(out: Out<'_, u64>, _affinity: u64, count: i32, flags: u32, device: i32) {
        if count == 0 { create(out, flags, device) } else { Err(Status::lacking("execution affinity")) }
    }

    /// The parameters are a list of affinities, its length, and those for graphics.
    fn cuCtxCreate_v4(out: Out<'_, u64>, parameters: In<'_, [u64; 3]>, flags: u32, device: i32) {
        match parameters.get().unwrap_or_default() {
            [affinity, count, 0] => cuCtxCreate_v3(out, affinity, count as i32, flags, device),
            _ => Err(Status::lacking("graphics")),
        }
    }

    fn cuCtxDestroy_v2(context: u64) {
        let mut driver = lock()?;
        Status::INVALID_VALUE.unless(context != 0)?;
        let device = driver.contexts.get(context)?.device;
        Status::INVALID_CONTEXT.unless(driver.devices[device].primary != Some(context))?;
        drop(driver);
        end(context, device)?;
        STACK.with_borrow_mut(|stack| (stack.last() == Some(&context)).then(|| stack.pop()));
        lock()?.contexts.remove(context).map(drop)
    }

    fn cuCtxPushCurrent_v2(context: u64) {
        lock()?.contexts.get(context).map_err(|it| if context == 0 { Status::INVALID_VALUE } else { it })?;
        STACK.with_borrow_mut(|stack| stack.push(context));
        Ok(())
    }

    fn cuCtxPopCurrent_v2(out: Out<'_, u64>) {
        lock()?;
        out.offer(STACK.with_borrow_mut(|stack| stack.pop()).ok_or(Status::INVALID_CONTEXT)?);
        Ok(())
    }

    fn cuCtxSetCurrent(context: u64) {
        let mut driver = lock()?;
        let given = (context != 0).then(|| driver.contexts.get(context).map(|_| context)).transpose()?;
        STACK.with_borrow_mut(|stack| {
            stack.pop();
            stack.extend(given);
        });
        Ok(())
    }

    fn cuCtxGetCurrent(out: Out<'_, u64>) {
        lock()?;
        out.set(top().unwrap_or(0))
    }

    fn cuCtxGetDevice(out: Out<'_, i32>) {
        cuCtxGetDevice_v2(out, 0)
    }

    fn cuCtxGetDevice_v2(out: Out<'_, i32>, context: u64) {
        let device = lock()?.live(context)?.device;
        out.set(device as i32)
    }

    fn cuCtxGetId(context: u64, id: Out<'_, u64>) {
        let mut driver = lock()?;
        let context = driver.live(context)?.context;
        id.set(driver.contexts.get(context)?.id)
    }

    fn cuCtxGetApiVersion(context: u64, version: Out<'_, u32>) {
        lock()?.live(context)?;
        version.set(3020)
    }

    fn cuCtxSynchronize() {
        cuCtxSynchronize_v2(0)
    }

    fn cuCtxSynchronize_v2(context: u64) {
        let mut driver = lock()?;
        let current = if context == 0 { driver.current()? } else { driver.live(context)? };
        driver.refuse_during_captures_of(current.context)?;
        drop(driver);
        synchronize(current.device)
    }

    fn cuCtxGetFlags(flags: Out<'_, u32>) {
        flags.set(with_current(|it| Ok(it.flags))?)
    }

    fn cuCtxSetFlags(flags: u32) {
        with_current(|it| Status::INVALID_VALUE.unless(flags <= ALL_FLAGS).map(|()| it.flags = flags))
    }

    fn cuCtxGetLimit(value: Out<'_, usize>, limit: u32) {
        value.set(with_current(|it| it.limits.get(limit as usize).copied().ok_or(Status::INVALID_VALUE))?)
    }

    fn cuCtxSetLimit(limit: u32, value: usize) {
        let (mut driver, current) = lock_current()?;
        let context = driver.contexts.get(current.context)?;
        Status::INVALID_VALUE.unless(limit != HEAP_LIMIT || !context.uses_heap)?;
        *context.limits.get_mut(limit as usize).ok_or(Status::INVALID_VALUE)? = value;
        if limit == HEAP_LIMIT {
            driver.machine.set_heap_room(current.device, value);
        }
        Ok(())
    }

    fn cuCtxGetCacheConfig(config: Out<'_, u32>) {
        config.set(with_current(|it| Ok(it.cache_config))?)
    }

    fn cuCtxSetCacheConfig(config: u32) {
        with_current(|it| Status::INVALID_VALUE.unless(config <= 3).map(|()| it.cache_config = config))
    }

    /// Banks are four bytes wide on every current GPU, whatever is asked for.
    fn cuCtxGetSharedMemConfig(config: Out<'_, u32>) {
        config.set(with_current(|_| Ok(1))?)
    }

    fn cuCtxSetSharedMemConfig(config: u32) {
        with_current(|_| Status::INVALID_VALUE.unless(config <= 2))
    }

    fn cuCtxGetStreamPriorityRange(least: Out<'_, i32>, greatest: Out<'_, i32>) {
        lock_current()?;
        least.offer(0);
        greatest.offer(GREATEST_PRIORITY);
        Ok(())
    }

    fn cuCtxEnablePeerAccess(peer: u64, flags: u32) {
        let (mut driver, current) = lock_current()?;
        Status::INVALID_VALUE.unless(flags == 0)?;
        Status::PEER_ACCESS_UNSUPPORTED.unless(driver.contexts.get(peer)?.device != current.device)?;
        Status::PEER_ACCESS_ALREADY_ENABLED.unless(driver.contexts.get(current.context)?.peers.insert(peer))?;
        driver.machine.grant(current.device, peer, true);
        Ok(())
    }

    fn cuCtxDisablePeerAccess(peer: u64) {
        let (mut driver, current) = lock_current()?;
        Status::PEER_ACCESS_NOT_ENABLED.unless(driver.contexts.get(current.context)?.peers.remove(&peer))?;
        // Work that was submitted with the access must not run without it.
        driver.run(None);
        driver.machine.grant(current.device, peer, false);
        Ok(())
    }

    /// There is no cache, and no profiler.
    fn cuCtxResetPersistingL2Cache() {
        lock_current().map(drop)
    }

    fn cuProfilerStart() {
        lock_current().map(drop)
    }

    fn cuProfilerStop() {
        lock_current().map(drop)
    }
}
