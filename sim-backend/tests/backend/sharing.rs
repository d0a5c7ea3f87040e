//! The kernels of `sharing.cu`, ready to launch.

use greenroom_model::Result;
use greenroom_model::backend::{Access, Action, Command, Image, KernelId, Launch, ModuleId, QueueId, Region};
use greenroom_sim::{FindingKind, SimOptions};

use crate::rig::*;

pub const PTX: &str = include_str!("sharing.ptx");
const LEN: usize = 32 * 128;

/// Every launch declares that it reads and writes all of `a` and `b`, which start as zeros.
#[derive(Clone, Copy)]
pub struct Sharing<'a> {
    pub rig: &'a Rig,
    pub module: ModuleId,
    pub a: Region,
    pub b: Region,
}

impl<'a> Sharing<'a> {
    pub fn load(rig: &'a Rig) -> Result<Self> {
        let module = rig.device.load_module(Image::Ptx(PTX))?;
        Ok(Self { rig, module, a: rig.upload("a", &[0; LEN])?, b: rig.upload("b", &[0; LEN])? })
    }

    pub fn command(&self, name: &str, [blocks, threads]: [u32; 2], n: i32) -> Result<Command> {
        let mut launch = Launch::new(KernelId::default(), [blocks, 1, 1], [threads, 1, 1]);
        launch.parameter_offsets = [0, 8, 16].into();
        launch.kernel = self.rig.device.load_kernel(self.module, name, &launch)?;
        launch.parameters =
            [&self.a.address.to_le_bytes()[..], &self.b.address.to_le_bytes(), &n.to_le_bytes()].concat();
        Ok(command(Action::Launch(launch), &[(self.a, Access::ReadWrite), (self.b, Access::ReadWrite)]))
    }

    /// Launches one block.
    #[track_caller]
    pub fn launch(&self, queue: QueueId, name: &str, threads: u32, n: i32) -> Result<()> {
        self.rig.submit(queue, self.command(name, [1, threads], n)?)
    }

    /// The first numbers of a region, once both queues have ended.
    pub fn read<const N: usize>(&self, region: Region) -> Result<[i32; N]> {
        self.rig.order(self.rig.b, self.rig.a)?;
        Ok(self.rig.download(part(region, 0, 4 * N))?.try_into().unwrap())
    }
}

pub fn quiet(seed: u64) -> SimOptions {
    let mut options = SimOptions::seeded(seed);
    options.instruction_budget = 1 << 20;
    options.on_warning(|_| ());
    options
}

pub fn warnings(rig: &Rig) -> Vec<FindingKind> {
    rig.simulator.warnings().iter().map(|warning| warning.kind).collect()
}
