//! Arrays between files and buffers.

use greenroom::io::{npy, safetensors};
use greenroom::{Config, Device, Platform, bf16};

fn device() -> Device {
    let mut config = Config::default();
    config.platform = Some(Platform::Sim);
    config.build().unwrap().device(0).unwrap()
}

#[test]
fn a_buffer_of_any_layout_is_saved_row_major_and_a_poisoned_one_not_at_all() {
    let (folder, device) = (tempfile::tempdir().unwrap(), device());
    let (path, shape) = (folder.path().join("x.npy"), "i4[2,2]{0,1}".parse().unwrap());
    npy::save(&device.memory().upload_as(&shape).copy(&[1i8, -2, 3, -4]).unwrap(), &path).unwrap();
    let poisoned = device.memory().poisoned(&shape, greenroom::Error::invalid("poison")).unwrap();
    assert_eq!(npy::save(&poisoned, &path).unwrap_err().message(), "poison");
    assert_eq!(npy::load(&device, &path).unwrap().to_vec::<i8>().wait().unwrap(), [1, -2, 3, -4]);
}

#[test]
fn safetensors_load_whole_or_say_why_not() {
    let header = r#"{"__metadata__":{"format":"pt"},"w":{"dtype":"BF16","shape":[1,2],"data_offsets":[1,5]},
        "empty":{"dtype":"F32","shape":[0],"data_offsets":[1,1]},"z":{"dtype":"U8","shape":[],"data_offsets":[0,1]}}"#;
    let file = |header: &str| {
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[7, 0x80, 0x3f, 0, 0]].concat()
    };
    let folder = tempfile::tempdir().unwrap();
    let load = |bytes: &[u8]| {
        std::fs::write(folder.path().join("w.safetensors"), bytes).unwrap();
        safetensors::load(&device(), folder.path().join("w.safetensors"))
    };

    let whole = file(header);
    let tensors = load(&whole).unwrap();
    assert_eq!(tensors["w"].to_vec::<bf16>().wait().unwrap(), [bf16::ONE, bf16::ZERO]);
    assert_eq!(tensors["z"].to_vec::<u8>().wait().unwrap(), [7]);
    assert_eq!(tensors["empty"].shape().dims(), [0]);
    for cut in [0, 7, 30, whole.len() - 1] {
        assert!(load(&whole[..cut]).unwrap_err().message().contains("cut short"), "{cut}");
    }
    assert!(load(&file(&header.replace("[1,2]", "[1,3]"))).unwrap_err().message().contains("malformed"));
}
