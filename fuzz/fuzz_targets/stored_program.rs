//! Decodes, prints and lowers a stored program. The input is the inner message, which is given a
//! true checksum here so that the fuzzer gets past it.

#![no_main]

use greenroom::Program;
use greenroom::backend::DeviceDescription;

fn sealed(message: &[u8]) -> Vec<u8> {
    let mut file = b"\x0a\x11greenroom program\x10\x01\x1a".to_vec();
    prost::encode_length_delimiter(message.len(), &mut file).unwrap();
    file.extend(message);
    let checksum = crc32fast::hash(&file).to_le_bytes();
    [&file[..], b"\x25", &checksum].concat()
}

fn load(bytes: &[u8]) -> Option<Program> {
    // SAFETY: no program is run.
    unsafe { Program::from_bytes(bytes) }.ok()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(program) = load(data).or_else(|| load(&sealed(data))) else { return };
    assert_eq!(load(&program.to_bytes().unwrap()).as_ref(), Some(&program));
    assert_eq!(program.transform(|_, _| Ok(())).as_ref(), Ok(&program));
    _ = (program.to_string(), program.to_dot());

    let mut device = DeviceDescription::default();
    device.capabilities.conditional_nodes = data.len().is_multiple_of(2);
    device.capabilities.checks = true;
    _ = program.lowering(&device);
});
