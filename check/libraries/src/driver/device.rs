//! Devices, and the faults that stick to them.

use std::ffi::c_char;

use greenroom_sim::FindingKind;

use super::{Driver, attributes, lock};
use crate::pointer::{In, Out};
use crate::report;
use crate::status::{Result, Status};

#[derive(Default)]
pub(super) struct Device {
    /// Its number among all of the command's devices, visible or not.
    pub ordinal: usize,
    pub primary: Option<u64>,
    pub retains: u32,
    pub primary_flags: u32,
    pub default_pool: Option<u64>,
    pub current_pool: Option<u64>,
    /// The fault that the program has been told of.
    pub error: Option<Status>,
}

impl Device {
    /// As for the real driver, the list in `CUDA_VISIBLE_DEVICES` ends at its first bad entry.
    pub fn visible() -> Vec<Self> {
        let count = report::settings().devices;
        let ordinals = match std::env::var("CUDA_VISIBLE_DEVICES") {
            Ok(list) => {
                list.split(',').map_while(|it| it.trim().parse().ok().filter(|&it| it < count)).collect()
            }
            Err(_) => Vec::from_iter(0..count),
        };
        ordinals.into_iter().map(|ordinal| Self { ordinal, ..Self::default() }).collect()
    }

    fn bus_id(&self) -> String {
        format!("{:04X}:{:02X}:00.0", self.ordinal / 255, 1 + self.ordinal % 255)
    }
}

impl Driver {
    pub(super) fn device(&self, ordinal: i32) -> Result<usize> {
        usize::try_from(ordinal).ok().filter(|&it| it < self.devices.len()).ok_or(Status::INVALID_DEVICE)
    }

    /// A kernel's fault reaches the program when it next waits or polls, and from then on at every call.
    pub(super) fn notice_fault(&mut self, device: usize) -> Result {
        let Some(kind) = self.machine.fault(device) else { return Ok(()) };
        Err(*self.devices[device].error.get_or_insert(match kind {
            FindingKind::Trap => Status::LAUNCH_FAILED,
            FindingKind::Assertion => Status::ASSERT,
            FindingKind::Misaligned => Status::MISALIGNED_ADDRESS,
            FindingKind::InvalidOperation => Status::INVALID_PC,
            _ => Status::ILLEGAL_ADDRESS,
        }))
    }
}

calls! {
    fn cuDeviceGetCount(count: Out<'_, i32>) {
        let devices = lock()?.devices.len();
        count.set(devices as i32)
    }

    fn cuDeviceGet(out: Out<'_, i32>, device: i32) {
        lock()?.device(device)?;
        out.set(device)
    }

    fn cuDeviceGetName(name: Out<'_, c_char>, room: i32, device: i32) {
        lock()?.device(device)?;
        name.set_text(&format!("Simulated {:?} (greenroom)", report::gpu()), room.max(0) as usize)
    }

    fn cuDeviceGetUuid(uuid: Out<'_, [u8; 16]>, device: i32) {
        let driver = lock()?;
        let (mut bytes, ordinal) = (*b"greenroom-sim\0\0\0", driver.devices[driver.device(device)?].ordinal);
        bytes[14..].copy_from_slice(&(ordinal as u16).to_be_bytes());
        uuid.set(bytes)
    }

    fn cuDeviceGetUuid_v2(uuid: Out<'_, [u8; 16]>, device: i32) {
        cuDeviceGetUuid(uuid, device)
    }

    fn cuDeviceTotalMem_v2(bytes: Out<'_, usize>, device: i32) {
        let driver = lock()?;
        bytes.set(driver.machine.describe(driver.device(device)?).memory_bytes)
    }

    fn cuDeviceGetAttribute(value: Out<'_, i32>, attribute: u32, device: i32) {
        let driver = lock()?;
        let ordinal = driver.devices[driver.device(device)?].ordinal;
        value.set(attributes::of_device(attribute, ordinal).ok_or(Status::INVALID_VALUE)?)
    }

    fn cuDeviceComputeCapability(major: Out<'_, i32>, minor: Out<'_, i32>, device: i32) {
        cuDeviceGetAttribute(major, attributes::MAJOR, device)?;
        cuDeviceGetAttribute(minor, attributes::MINOR, device)
    }

    fn cuDeviceGetPCIBusId(id: Out<'_, c_char>, room: i32, device: i32) {
        let driver = lock()?;
        id.set_text(&driver.devices[driver.device(device)?].bus_id(), room.max(0) as usize)
    }

    fn cuDeviceGetByPCIBusId(device: Out<'_, i32>, id: In<'_, c_char>) {
        let id = id.text()?.to_string_lossy().to_uppercase();
        let found = lock()?.devices.iter().position(|it| id.len() >= 5 && it.bus_id().contains(&id));
        device.set(found.ok_or(Status::INVALID_DEVICE)? as i32)
    }

    fn cuDeviceCanAccessPeer(can: Out<'_, i32>, device: i32, peer: i32) {
        let driver = lock()?;
        can.set((driver.device(device)? != driver.device(peer)?).into())
    }

    fn cuDeviceGetP2PAttribute(value: Out<'_, i32>, attribute: u32, from: i32, to: i32) {
        let driver = lock()?;
        Status::INVALID_DEVICE.unless(driver.device(from)? != driver.device(to)?)?;
        // The rank of the link, access, native atomics, arrays, and atomics in part.
        value.set(*[0, 1, 1, 0, 0].get((attribute as usize).wrapping_sub(1)).ok_or(Status::INVALID_VALUE)?)
    }
}
