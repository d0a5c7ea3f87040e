//! Traces of any backend, in the JSON form that Perfetto and `chrome://tracing` open.

mod device;
mod file;
mod timeline;

use std::path::Path;
use std::sync::Arc;

use self::device::TracedDevice;
use self::file::TraceFile;
use crate::Result;
use crate::backend::Backend;
use crate::backend::wrapper::Wrapper;
use crate::sync::Mutex;

/// A backend that acts as `inner` does, and records the work of its devices in the file at `path`.
///
/// Each device is a process, each queue a track, and each wait between queues an arrow. The file is
/// written as work finishes and is valid JSON throughout. It has all finished work after
/// [`Backend::flush`], which reports any error in writing, and once the devices are dropped.
pub fn record(inner: Arc<dyn Backend>, path: impl AsRef<Path>) -> Result<Arc<dyn Backend>> {
    let file = Arc::new(Mutex::new(TraceFile::create(path.as_ref())?));
    let trace = |(index, device)| Arc::new(TracedDevice::new(device, index, file.clone()));
    let traced: Vec<_> = inner.devices().into_iter().enumerate().map(trace).collect();
    let devices = traced.iter().map(|device| device.clone() as _).collect();
    let flush = move || {
        traced.iter().for_each(|device| device.collect());
        file.lock().flush()
    };
    Ok(Arc::new(Wrapper { host: inner.host(), inner, devices, flush }))
}
