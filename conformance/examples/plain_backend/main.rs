//! A small backend, written from the public interface alone, under the conformance suite.
//!
//! Its two devices live in host memory, and run each command before `submit` returns.
//!
//! ```sh
//! cargo run -p greenroom-conformance --example plain_backend
//! ```

mod device;
mod kernels;
mod matmul;
mod memory;
mod table;

use std::process::ExitCode;
use std::sync::Arc;

use greenroom::backend::host::{Host, OsHost};
use greenroom::backend::{Backend, BackendDevice};
use greenroom_conformance::{Instance, Target};

use crate::device::PlainDevice;

struct Plain {
    host: Arc<OsHost>,
    devices: [Arc<PlainDevice>; 2],
}

impl Backend for Plain {
    fn platform_name(&self) -> &str {
        "plain"
    }

    fn platform_version(&self) -> String {
        env!("CARGO_PKG_VERSION").into()
    }

    fn host(&self) -> Arc<dyn Host> {
        self.host.clone()
    }

    fn devices(&self) -> Vec<Arc<dyn BackendDevice>> {
        self.devices.iter().map(|device| device.clone() as _).collect()
    }
}

fn main() -> ExitCode {
    greenroom_conformance::main(Target::new(|_seed| {
        let devices = [0, 1].map(|ordinal| Arc::new(PlainDevice::new(ordinal)));
        let backend = Plain { host: Arc::default(), devices: devices.clone() };
        let no_leaks = move || devices.iter().try_for_each(|device| device.check_empty());
        Ok(Instance::new(Arc::new(backend)).with_small_workloads().with_verdict(no_leaks))
    }))
}
