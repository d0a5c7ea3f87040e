//! Launches kernels on typed arguments.

use bytemuck::Pod;
use greenroom_ptx::{Access, Fault, Instance, Kernel, Launch, Memory, Module, Stats, Window, launch};

/// Where argument `index` lies.
pub fn address(index: usize) -> u64 {
    0x7000_0000_0000 + ((index as u64) << 34)
}

#[derive(Clone)]
pub enum Arg {
    Buffer(Access, Memory),
    Scalar(Vec<u8>),
}

fn buffer<T: Pod>(access: Access, values: &[T]) -> Arg {
    let mut memory = Memory::new(size_of_val(values));
    memory.write(0, bytemuck::cast_slice(values));
    Arg::Buffer(access, memory)
}

pub fn input<T: Pod>(values: &[T]) -> Arg {
    buffer(Access::Read, values)
}

pub fn in_out<T: Pod>(values: &[T]) -> Arg {
    buffer(Access::ReadWrite, values)
}

pub fn output<T>(len: usize) -> Arg {
    Arg::Buffer(Access::Write, Memory::new(len * size_of::<T>()))
}

pub fn scalar<T: Pod>(value: T) -> Arg {
    Arg::Scalar(bytemuck::bytes_of(&value).to_vec())
}

/// A kernel with its arguments, ready to launch again and again.
pub struct Call {
    pub kernel: Kernel,
    pub instance: Instance,
    pub args: Vec<Arg>,
    pub config: Launch<'static>,
}

impl Call {
    pub fn new(module: &Module, name: &str, blocks: u32, threads: u32, args: impl Into<Vec<Arg>>) -> Self {
        let kernel = module.kernel(name).unwrap_or_else(|error| panic!("{error}"));
        let config = Launch::new([blocks, 1, 1], [threads, 1, 1], &[]);
        Self { kernel, instance: module.instantiate(), args: args.into(), config }
    }

    pub fn try_run(&mut self) -> Result<Stats, Box<Fault>> {
        let mut params = vec![0; self.kernel.param_bytes()];
        let (mut memories, mut windows) = (Vec::new(), Vec::new());
        assert_eq!(self.args.len(), self.kernel.params().len(), "{}", self.kernel.name());
        for (argument, (arg, param)) in self.args.iter_mut().zip(self.kernel.params()).enumerate() {
            let (place, address) = (&mut params[param.offset..][..param.size], address(argument));
            match arg {
                Arg::Scalar(bytes) => place.copy_from_slice(bytes),
                Arg::Buffer(access, memory) => {
                    place.copy_from_slice(&address.to_le_bytes());
                    windows.push(Window { address, len: memory.len() as u64, access: *access, argument });
                    memories.push((address, memory));
                }
            }
        }
        let mut config = self.config;
        config.params = &params;
        launch(&self.kernel, &mut self.instance, &config, &mut memories, &windows)
    }

    #[track_caller]
    pub fn run(&mut self) -> Stats {
        match self.try_run() {
            Ok(stats) => stats,
            Err(fault) => panic!("seed {}: {fault}", self.config.seed),
        }
    }

    pub fn memory(&self, argument: usize) -> &Memory {
        match &self.args[argument] {
            Arg::Buffer(_, memory) => memory,
            Arg::Scalar(_) => panic!("argument {argument} is no buffer"),
        }
    }

    pub fn values<T: Pod>(&self, argument: usize) -> &[T] {
        bytemuck::cast_slice(self.memory(argument).bytes())
    }
}
