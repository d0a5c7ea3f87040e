//! Connecting one rank of a communicator, on its device's own thread.

use std::sync::{Arc, OnceLock};

use crate::backend::CommunicatorId;
use crate::sync::Mutex;
use crate::sync::atomic::Ordering;
use crate::{Device, Result};

/// A call of `connect`. Once this is dropped, the call has returned or will never be made, so the
/// communicator may be destroyed.
pub(super) struct Connecting(Arc<Call>);

struct Call {
    /// Locked while the call is made.
    is_wanted: Mutex<bool>,
    result: OnceLock<Result<()>>,
}

impl Connecting {
    pub fn start(device: &Device, communicator: CommunicatorId, invitation: Vec<u8>) -> Self {
        let call = Arc::new(Call { is_wanted: Mutex::new(true), result: OnceLock::new() });
        let this = Self(call.clone());
        device.on_own_thread(move |device| {
            let is_wanted = call.is_wanted.lock();
            if *is_wanted {
                let connect = || device.transport()?.connect(communicator, &invitation);
                _ = call.result.set(allow_peer_access(device).and_then(|()| connect()));
            }
        });
        this
    }

    /// `None` until the call has returned.
    pub fn poll(&self) -> Result<Option<()>> {
        self.0.result.get().cloned().transpose()
    }
}

impl Drop for Connecting {
    fn drop(&mut self) {
        *self.0.is_wanted.lock() = false;
    }
}

/// Opens the device's memory to all others in the process, since another client may hold a rank too.
fn allow_peer_access(device: &Device) -> Result<()> {
    let (done, own) = (&device.state().is_open_to_peers, device.description().ordinal);
    if !done.load(Ordering::Relaxed) {
        let (transport, all) = (device.transport()?, device.runtime.backend.devices());
        let mut others = all.iter().map(|it| it.description().ordinal).filter(|&ordinal| ordinal != own);
        others.try_for_each(|ordinal| transport.allow_peer_access(ordinal))?;
        done.store(true, Ordering::Relaxed);
    }
    Ok(())
}
