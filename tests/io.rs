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

/// The shape and the first element, for a header of format 1.0 over the bytes 1, 2, 3 and so on.
fn read_header(header: &str) -> greenroom::Result<(String, Vec<u8>)> {
    let (length, data) = ((header.len() as u16).to_le_bytes(), Vec::from_iter(1..=255));
    let array =
        npy::HostArray::read_from(&[b"\x93NUMPY\x01\0", &length[..], header.as_bytes(), &data].concat()[..])?;
    Ok((array.shape().to_string(), array.bytes()[..array.shape().element_type().host_bytes()].to_vec()))
}

/// NumPy 2.5 reads each of these as the same array.
#[test]
fn a_header_is_any_python_literal() {
    for header in [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L), }",
        "{u'descr': u'<f4', u'fortran_order': False, u'shape': (2 L, 3)}",
        "\n{\n  \"descr\": \"<f4\",\r\n\t'fortran_order' : False,\n  'shape': (2,\\\n 3,\n ),\n}\n",
        "{'shape': (0x2, # rows [(\n 0b1_1), 'fortran_order': (False), 'descr': '''<f4'''} # é",
        "({'descr': 'i8', 'fortran_order': False, 'shape': ((+2, (0o3))), r'descr': '\\x3c' \"\\146\\u0034\"})",
        "{'descr': ('<f4', ()), 'fortran_order': False, 'shape': (2, 3)}",
        "{'descr': (('<f4', 1), (1, 1)), 'fortran_order': False, 'shape': (2, 3)}",
        "{'descr': ('<f4', '<i4'), 'fortran_order': False, 'shape': (2, 3)}",
    ] {
        assert_eq!(read_header(header), Ok(("f32[2,3]".into(), vec![1, 2, 3, 4])), "{header}");
    }
}

#[test]
fn a_type_has_each_of_numpys_spellings() {
    let read = |descr| read_header(&format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ()}}"));
    for (shape, spellings) in [
        ("f32[]", "=f4 |f4 f4 <f f float32 single f04 1f4 ()f4 (1,)<f4 \\x0b"),
        ("f64[]", "d float double float64"),
        ("f16[]", "e half float16"),
        ("bool[]", "? |? b1 bool bool_"),
        ("i8[]", "b byte int8"),
        ("u8[]", "B ubyte uint8 >u1"),
        ("i16[]", "h short"),
        ("i32[]", "i intc"),
        ("u32[]", "I uintc"),
        ("i64[]", "l q n p int long intp"),
        ("u64[]", "L Q uint ulonglong"),
        ("c64[]", "F csingle complex64"),
        ("c128[]", "D complex"),
        ("bf16[]", "V2 |V2 bfloat16"),
    ] {
        for descr in spellings.split(' ') {
            let (found, bytes) = read(descr).unwrap_or_else(|error| panic!("{descr}: {error}"));
            assert_eq!((&*found, bytes[0]), (shape, 1), "{descr}");
        }
    }
    for descr in [">f", ">1f4", "(1,1)>f4"] {
        assert_eq!(read(descr), Ok(("f32[]".into(), vec![4, 3, 2, 1])));
    }
    for descr in ["", "f3", "2f4", "(1,2)f4", "f4,", "g", "c", "<M8[s]", "B1", "é"] {
        assert!(read(descr).unwrap_err().message().contains("NumPy type"), "{descr}");
    }
}

#[test]
fn a_dynamic_buffer_is_saved_at_its_real_size_and_booleans_as_0_or_1() {
    let memory = device().memory();
    let buffer = memory.upload_as(&"i16[<=4]".parse().unwrap()).sizes([2]).copy(&[1i16, 2]).unwrap();
    let array = npy::HostArray::download(&buffer).unwrap();
    assert_eq!((&*array.shape().to_string(), array.bytes()), ("i16[2]", &[1, 0, 2, 0][..]));
    let buffer = memory.upload_as(&"bool[2]".parse().unwrap()).untyped().copy(&[0u8, 7]).unwrap();
    assert_eq!(npy::HostArray::download(&buffer).unwrap().bytes(), [0, 1]);
}
