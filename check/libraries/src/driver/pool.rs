//! Memory that is allocated and freed in a stream's order. A pool here only counts, and no address is used twice.

use super::memory::Source;
use super::work::done;
use super::{Current, Driver, Location, Work, lock, lock_current};
use crate::pointer::{In, Out};
use crate::stack::Call;
use crate::status::{Result, Status};

const PINNED: u32 = 1;
const READ_AND_WRITE: u32 = 3;

/// `CUmemPoolProps`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct PoolProperties {
    kind: u32,
    handle_types: u32,
    location: Location,
    security: u64,
    most_bytes: usize,
    reserved: [u64; 7],
}

/// `CUmemAccessDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub location: Location,
    flags: u32,
}

#[derive(Default)]
pub(super) struct Pool {
    device: usize,
    most_bytes: Option<usize>,
    /// Which reuse it has been told to leave out.
    no_reuse: [bool; 3],
    release_threshold: u64,
    used: u64,
    most_used: u64,
    most_reserved: u64,
    peers: std::collections::BTreeSet<usize>,
}

impl Pool {
    pub fn give_back(&mut self, len: usize) {
        self.used -= len as u64;
    }
}

impl Driver {
    pub(super) fn pool_device(&self, properties: &PoolProperties) -> Result<usize> {
        match (properties.kind, properties.location.kind) {
            (0, _) | (_, 0) => Err(Status::INVALID_VALUE),
            _ if properties.handle_types != 0 => Err(Status::lacking("memory for other processes")),
            (PINNED, Location::DEVICE) => {
                self.device(properties.location.id).map_err(|_| Status::INVALID_VALUE)
            }
            _ => Err(Status::lacking("a pool of host or managed memory")),
        }
    }

    fn default_pool(&mut self, device: usize) -> u64 {
        *self.devices[device]
            .default_pool
            .get_or_insert_with(|| self.pools.insert(Pool { device, ..Pool::default() }))
    }

    fn current_pool(&mut self, device: usize) -> u64 {
        self.devices[device].current_pool.unwrap_or_else(|| self.default_pool(device))
    }

    fn device_at(&self, location: Location) -> Result<usize> {
        Status::INVALID_VALUE.unless(location.kind == Location::DEVICE)?;
        self.device(location.id)
    }
}

fn allocate(out: Out<'_, u64>, len: usize, pool: Option<u64>, stream: u64) -> Result {
    let (call, out, (mut driver, current)) = (Call::current(), out.required()?, lock_current()?);
    let stream = driver.stream(stream, current)?;
    let of_stream = driver.streams.get(stream)?.device;
    let handle = pool.unwrap_or_else(|| driver.current_pool(of_stream));
    let &mut Pool { device, most_bytes, used, .. } = driver.pools.get(handle)?;
    let address = if len == 0 {
        0
    } else if driver.captured(stream)?.is_some() {
        let memory = driver.allocate_for_graph(device, len, handle, &call)?;
        driver.submit(stream, Work::Allocate(memory.clone()), &call)?;
        memory.address
    } else {
        Status::OUT_OF_MEMORY
            .unless(most_bytes.is_none_or(|most| len.saturating_add(used as usize) <= most))?;
        let queue = driver.admit(stream)?;
        let address =
            driver.allocate(len, Source::Pool(handle), Current { context: 0, device }, handle, &call)?;
        let pool = driver.pools.get(handle)?;
        pool.used += len as u64;
        (pool.most_used, pool.most_reserved) =
            (pool.most_used.max(pool.used), pool.most_reserved.max(pool.used));
        let origin = driver.origin_on(stream, &call)?;
        driver.machine.run_task(queue, done(move |task| task.allocate(address)), origin);
        address
    };
    drop(driver);
    out.set(address)
}

calls! {
    fn cuMemAllocAsync(out: Out<'_, u64>, len: usize, stream: u64) {
        allocate(out, len, None, stream)
    }

    fn cuMemAllocFromPoolAsync(out: Out<'_, u64>, len: usize, pool: u64, stream: u64) {
        allocate(out, len, Some(pool), stream)
    }

    fn cuMemFreeAsync(address: u64, stream: u64) {
        let (call, mut driver) = (Call::current(), lock()?);
        let stream = driver.any_stream(stream)?;
        if address == 0 {
            return Ok(());
        }
        if driver.captured(stream)?.is_some() {
            let is_of_graph = driver.allocations.get(&address).is_some_and(|it| matches!(it.source, Source::Graph { .. }));
            Status::INVALID_VALUE.unless(is_of_graph)?;
            return driver.submit(stream, Work::Free(address), &call).map(drop);
        }
        match driver.source_for_free(address, &call)? {
            Source::Graph { .. } => {
                driver.set_live(address, false);
                driver.submit(stream, Work::Free(address), &call).map(drop)
            }
            Source::Device | Source::Pool(_) => {
                let (queue, origin) = (driver.admit(stream)?, driver.origin_on(stream, &call)?);
                driver.forget(address);
                driver.machine.run_task(queue, done(move |task| task.free(address)), origin);
                Ok(())
            }
            _ => Err(Status::NOT_SUPPORTED),
        }
    }

    fn cuMemPoolCreate(out: Out<'_, u64>, properties: In<'_, PoolProperties>) {
        let (properties, out, mut driver) = (properties.get()?, out.required()?, lock()?);
        let (device, most_bytes) = (driver.pool_device(&properties)?, Some(properties.most_bytes).filter(|&it| it > 0));
        out.set(driver.pools.insert(Pool { device, most_bytes, ..Pool::default() }))
    }

    /// Its allocations stay until they are freed.
    fn cuMemPoolDestroy(pool: u64) {
        let driver = &mut *lock()?;
        let device = &mut driver.devices[driver.pools.get(pool)?.device];
        Status::INVALID_VALUE.unless(device.default_pool != Some(pool))?;
        device.current_pool.take_if(|current| *current == pool);
        driver.pools.remove(pool).map(drop)
    }

    fn cuDeviceGetDefaultMemPool(out: Out<'_, u64>, device: i32) {
        let mut driver = lock()?;
        out.set(driver.device(device).map(|device| driver.default_pool(device))?)
    }

    fn cuDeviceGetMemPool(out: Out<'_, u64>, device: i32) {
        let mut driver = lock()?;
        out.set(driver.device(device).map(|device| driver.current_pool(device))?)
    }

    fn cuDeviceSetMemPool(device: i32, pool: u64) {
        let mut driver = lock()?;
        let device = driver.device(device)?;
        Status::INVALID_VALUE.unless(driver.pools.get(pool)?.device == device)?;
        driver.devices[device].current_pool = Some(pool);
        Ok(())
    }

    fn cuMemGetDefaultMemPool(out: Out<'_, u64>, location: In<'_, Location>, kind: u32) {
        cuDeviceGetDefaultMemPool(out, pool_owner(location, kind)?)
    }

    fn cuMemGetMemPool(out: Out<'_, u64>, location: In<'_, Location>, kind: u32) {
        cuDeviceGetMemPool(out, pool_owner(location, kind)?)
    }

    fn cuMemPoolTrimTo(pool: u64, _keep: usize) {
        lock()?.pools.get(pool).map(drop)
    }

    fn cuMemPoolGetAttribute(pool: u64, attribute: u32, value: Out<'_, u64>) {
        let mut driver = lock()?;
        let it = driver.pools.get(pool)?;
        match attribute {
            1..=3 => value.cast::<i32>().set((!it.no_reuse[attribute as usize - 1]).into()),
            4 => value.set(it.release_threshold),
            5 | 7 => value.set(it.used),
            6 => value.set(it.most_reserved),
            8 => value.set(it.most_used),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    fn cuMemPoolSetAttribute(pool: u64, attribute: u32, value: In<'_, u64>) {
        let mut driver = lock()?;
        let it = driver.pools.get(pool)?;
        match attribute {
            1..=3 => it.no_reuse[attribute as usize - 1] = value.cast::<i32>().get()? == 0,
            4 => it.release_threshold = value.get()?,
            6 if value.get()? == 0 => it.most_reserved = it.used,
            8 if value.get()? == 0 => it.most_used = it.used,
            _ => return Err(Status::INVALID_VALUE),
        }
        Ok(())
    }

    fn cuMemPoolSetAccess(pool: u64, list: In<'_, Access>, count: usize) {
        let (list, mut driver) = (list.to_vec(count)?, lock()?);
        // Work that was submitted with an access must not run without it.
        driver.run(None);
        for Access { location, flags } in list {
            let (device, it) = (driver.device_at(location)?, driver.pools.get(pool)?);
            Status::INVALID_VALUE.unless(flags == READ_AND_WRITE || flags == 0 && device != it.device)?;
            _ = if flags == 0 { it.peers.remove(&device) } else { it.peers.insert(device) };
            driver.machine.grant(device, pool, flags != 0);
        }
        Ok(())
    }

    fn cuMemPoolGetAccess(flags: Out<'_, u32>, pool: u64, location: In<'_, Location>) {
        let mut driver = lock()?;
        let (device, it) = (driver.device_at(location.get()?)?, driver.pools.get(pool)?);
        flags.set(if device == it.device || it.peers.contains(&device) { READ_AND_WRITE } else { 0 })
    }
}

fn pool_owner(location: In<'_, Location>, kind: u32) -> Result<i32> {
    match location.get()? {
        Location { kind: Location::DEVICE, id } if kind == PINNED => Ok(id),
        _ => Err(Status::lacking("a pool of host or managed memory")),
    }
}
