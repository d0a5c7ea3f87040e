//! Parses PTX, and runs each of its kernels with every pointer at one half-initialised buffer.

#![no_main]

use greenroom_ptx::{Access, Launch, Memory, Module, Window, launch};

const ADDRESS: u64 = 0x7000_0000_0000;
const LEN: usize = 1 << 14;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(module) = Module::parse(text) else { return };
    for kernel in module.kernel_names().take(2).filter_map(|name| module.kernel(name).ok()) {
        let params: Vec<u8> = ADDRESS.to_le_bytes().into_iter().cycle().take(kernel.param_bytes()).collect();
        let mut config = Launch::new([2, 1, 1], [[32, 45][text.len() % 2], 1, 1], &params);
        (config.dynamic_shared_bytes, config.cooperative, config.instruction_budget) = (256, true, 3000);
        config.checks.races = !text.len().is_multiple_of(3);
        let mut memory = Memory::new(LEN);
        memory.fill(0..[LEN / 2, 300][text.len() / 8 % 2], &[3, 0, 0, 0]);
        let window = Window { address: ADDRESS, len: LEN as u64, access: Access::ReadWrite, argument: 0 };
        let outcome =
            launch(&kernel, &mut module.instantiate(), &config, &mut [(ADDRESS, &mut memory)], &[window]);
        _ = outcome.map_err(|fault| fault.to_string());
    }
});
