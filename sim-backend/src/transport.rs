//! The transport's calls, turned into changes to the machine.

use greenroom_model::Result;
use greenroom_model::backend::{Collective, CommunicatorId, Fabric, Transport};

use crate::device::SimDevice;

impl Transport for SimDevice {
    fn fabric(&self) -> Option<Fabric> {
        self.machine.lock().options.fabric
    }

    fn invite(&self) -> Result<Vec<u8>> {
        self.call(|machine, _| Ok(machine.port.invite()))
    }

    fn create(&self, rank: u32, size: u32) -> Result<CommunicatorId> {
        self.call(|machine, device| Ok(machine.create_communicator(device, rank as usize, size as usize)?))
    }

    fn allow_peer_access(&self, ordinal: usize) -> Result<()> {
        self.call(|machine, device| {
            machine.port.lock().rules.allow_access(machine.port.device(device), ordinal);
            Ok(())
        })
    }

    fn connect(&self, communicator: CommunicatorId, invitation: &[u8]) -> Result<()> {
        self.call(|machine, device| machine.connect(device, communicator, invitation))
    }

    fn prepare(
        &self,
        communicator: CommunicatorId,
        collective: &Collective,
        _bytes: [usize; 2],
    ) -> Result<()> {
        self.call(|machine, device| machine.set_up(device, communicator, Some(collective)))
    }

    fn is_ready(&self, communicator: CommunicatorId) -> Result<bool> {
        self.call(|machine, device| machine.is_connected(device, communicator))
    }

    fn abort(&self, communicator: CommunicatorId) {
        self.tell(|machine, device| machine.abort(device, Some(communicator)));
    }

    fn abort_all(&self) {
        self.tell(|machine, device| machine.abort(device, None));
    }

    unsafe fn destroy(&self, communicator: CommunicatorId) {
        self.tell(|machine, device| machine.destroy_communicator(device, communicator));
    }
}
