//! A GPU's NVLink domain, which only the management library knows.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use greenroom_model::backend::Fabric;
use greenroom_toolkit::Library;

use crate::driver::call;
use crate::driver::sys::CUdevice;

/// `nvmlGpuFabricInfo_t`.
#[derive(Default)]
#[repr(C)]
struct Info {
    cluster: [u8; 16],
    status: c_int,
    clique: u32,
    state: u8,
}

const REGISTERED: u8 = 3;

/// None without a fabric that spans machines, or without a driver that reports one.
pub(crate) fn of(device: CUdevice) -> Option<Fabric> {
    type Plain = unsafe extern "C" fn() -> c_int;
    type Find = unsafe extern "C" fn(*const c_char, *mut *mut c_void) -> c_int;
    type Ask = unsafe extern "C" fn(*mut c_void, *mut Info) -> c_int;
    let (mut bus, mut handle, mut info) = ([0; 32], ptr::null_mut(), Info::default());
    // SAFETY: the library comes with the driver, these are its signatures, and the buffer has the
    // length given. The library counts its users, so shutting it down disturbs no other.
    let answered = unsafe {
        call!(cuDeviceGetPCIBusId(bus.as_mut_ptr(), bus.len() as c_int, device)).ok()?;
        let library = &*Box::leak(Box::new(Library::new("libnvidia-ml.so.1").ok()?));
        let (start, stop) =
            (library.get::<Plain>("nvmlInit_v2").ok()?, library.get::<Plain>("nvmlShutdown").ok()?);
        let find = library.get::<Find>("nvmlDeviceGetHandleByPciBusId_v2").ok()?;
        let ask = library.get::<Ask>("nvmlDeviceGetGpuFabricInfo").ok()?;
        (start() == 0).then_some(())?;
        let answered = find(bus.as_ptr(), &mut handle) == 0 && ask(handle, &mut info) == 0;
        stop();
        answered
    };
    let is_in_one = answered && info.state == REGISTERED && info.status == 0 && info.cluster != [0; 16];
    is_in_one.then_some(Fabric { cluster: info.cluster, clique: info.clique })
}
