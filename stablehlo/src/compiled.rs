//! What compiling gives, and its stored form.

use greenroom_model::internal::Sealed;
use greenroom_model::{Program, Result};
use prost::Message;
use prost::bytes::Bytes;

use crate::{Analysis, Interface, Port, Split};

/// A compiled module. Load its [`program`](Self::program) on any client.
#[derive(Clone, Debug, PartialEq)]
pub struct Compiled {
    pub(crate) program: Program,
    pub(crate) interface: Interface,
    pub(crate) analysis: Option<Analysis>,
}

impl Compiled {
    /// The newest version of the stored form. A module is written in the oldest that can hold it.
    pub const FORMAT_VERSION: u32 = Stored::VERSION as u32;

    /// The program, with a parameter and an output for each of the interface's.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// What it takes and gives.
    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    /// Present if [`Options::analysis`](crate::Options::analysis) asked for it.
    pub fn analysis(&self) -> Option<&Analysis> {
        self.analysis.as_ref()
    }

    /// The program and its interface, in a form that loads without NVRTC.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let Interface { parameters, results, replicas, partitions, .. } = &self.interface;
        let stored = Stored {
            program: self.program.to_bytes()?.into(),
            parameters: parameters.iter().map(StoredPort::of).collect(),
            results: results.iter().map(StoredPort::of).collect(),
            replicas: *replicas as u64,
            partitions: *partitions as u64,
            analysis: self.analysis.clone(),
        };
        stored.try_seal()
    }

    /// Whether `bytes` start as those from [`to_bytes`](Self::to_bytes) do.
    pub fn is_stored(bytes: &[u8]) -> bool {
        Stored::is_sealed(bytes)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Damage of any kind is an error.
    ///
    /// # Safety
    /// The bytes hold device code, so their source must be trusted, as for [`Program::from_bytes`].
    pub unsafe fn from_bytes(bytes: &[u8]) -> Result<Self> {
        // SAFETY: `stored.program` ends within this call.
        let stored = unsafe { Stored::unseal_borrowed(bytes) }?;
        // SAFETY: the caller's promise.
        let program = unsafe { Program::from_bytes(&stored.program) }?;
        let ports =
            |ports: Vec<StoredPort>| ports.into_iter().map(StoredPort::port).collect::<Result<Vec<_>>>();
        let (parameters, results) = (ports(stored.parameters)?, ports(stored.results)?);
        let agree =
            (parameters.len(), results.len()) == (program.parameters().len(), program.outputs().len());
        ensure!(agree, "the compiled module's interface is not its program's");
        let (replicas, partitions) = (stored.replicas as usize, stored.partitions as usize);
        Ok(Self {
            interface: Interface { name: program.name().into(), parameters, results, replicas, partitions },
            program,
            analysis: stored.analysis,
        })
    }
}

impl From<Compiled> for Program {
    fn from(compiled: Compiled) -> Self {
        compiled.program
    }
}

impl Sealed for Stored {
    const NAME: &str = "compiled module";
    const VERSION: u8 = 2;

    fn version(&self) -> u8 {
        let is_plain = |port: &StoredPort| port.unreduced.is_empty() && port.device_order.is_empty();
        if self.parameters.iter().chain(&self.results).all(is_plain) { 1 } else { 2 }
    }
}

#[derive(Message)]
struct Stored {
    #[prost(bytes = "bytes", tag = "1")]
    program: Bytes,
    #[prost(message, repeated, tag = "2")]
    parameters: Vec<StoredPort>,
    #[prost(message, repeated, tag = "3")]
    results: Vec<StoredPort>,
    #[prost(uint64, tag = "4")]
    replicas: u64,
    #[prost(uint64, tag = "5")]
    partitions: u64,
    #[prost(message, optional, tag = "6")]
    analysis: Option<Analysis>,
}

#[derive(Message)]
struct StoredPort {
    #[prost(string, tag = "1")]
    shape: String,
    #[prost(string, optional, tag = "2")]
    name: Option<String>,
    #[prost(string, optional, tag = "3")]
    memory_kind: Option<String>,
    #[prost(bool, tag = "4")]
    is_donated: bool,
    #[prost(uint64, optional, tag = "5")]
    alias: Option<u64>,
    /// The dimension, stride and pieces of each.
    #[prost(uint64, repeated, tag = "6")]
    splits: Vec<u64>,
    #[prost(uint64, repeated, tag = "7")]
    unreduced: Vec<u64>,
    #[prost(uint64, repeated, tag = "8")]
    device_order: Vec<u64>,
}

impl StoredPort {
    fn of(port: &Port) -> Self {
        let Port { shape, name, memory_kind, is_donated, alias, splits, unreduced, device_order } =
            port.clone();
        let [splits, unreduced] = [splits, unreduced].map(|splits| {
            splits
                .iter()
                .flat_map(|split| [split.dim, split.stride, split.pieces].map(|number| number as u64))
                .collect()
        });
        let (alias, device_order) =
            (alias.map(|index| index as u64), device_order.into_iter().map(|device| device as u64).collect());
        Self {
            shape: shape.to_string(),
            name,
            memory_kind,
            is_donated,
            alias,
            splits,
            unreduced,
            device_order,
        }
    }

    fn port(self) -> Result<Port> {
        let split = |&[dim, stride, pieces]: &[u64; 3]| Split {
            dim: dim as usize,
            stride: stride as usize,
            pieces: pieces as usize,
        };
        let Self { shape, name, memory_kind, is_donated, alias, splits, unreduced, device_order } = self;
        let [splits, unreduced] =
            [splits, unreduced].map(|numbers| numbers.as_chunks().0.iter().map(split).collect());
        let (alias, device_order) = (
            alias.map(|index| index as usize),
            device_order.into_iter().map(|device| device as usize).collect(),
        );
        Ok(Port {
            shape: shape.parse()?,
            name,
            memory_kind,
            is_donated,
            alias,
            splits,
            unreduced,
            device_order,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_version_1_cannot_hold_is_stored_as_version_2() {
        // SAFETY: nothing is run.
        let load = |bytes: &[u8]| unsafe { Compiled::from_bytes(bytes) }.unwrap();
        let version = |it: &Compiled| it.to_bytes().unwrap()["greenroom compiled module\0".len()];
        let mut compiled = load(include_bytes!("../tests/data/scale_and_sum.version-1"));
        assert_eq!(version(&compiled), 1);

        compiled.interface.partitions = 2;
        compiled.interface.parameters[0].device_order = vec![1, 0];
        compiled.interface.results[0].unreduced = vec![Split { dim: 0, stride: 1, pieces: 2 }];
        let stored = load(include_bytes!("../tests/data/scale_and_sum.version-2"));
        assert_eq!((version(&compiled), &stored.interface), (2, &compiled.interface));
    }
}
