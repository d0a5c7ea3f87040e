//! Counted references to buffers. They take the device's lock, so none is made or dropped under it.

use crate::Device;
use crate::state::BufferId;

pub(crate) struct BufferRef {
    pub device: Device,
    pub id: BufferId,
}

impl BufferRef {
    /// Takes over a handle that the state machine has given out.
    pub fn adopt(device: &Device, id: BufferId) -> Self {
        Self { device: device.clone(), id }
    }

    /// A further handle, for the caller to give back to the state machine.
    pub fn share_id(&self) -> BufferId {
        _ = self.device.with(|core| core.retain_buffer(self.id));
        self.id
    }
}

impl Clone for BufferRef {
    fn clone(&self) -> Self {
        Self::adopt(&self.device, self.share_id())
    }
}

impl Drop for BufferRef {
    fn drop(&mut self) {
        _ = self.device.with(|core| core.release_buffer(self.id));
    }
}
