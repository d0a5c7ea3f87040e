use greenroom::{Element, bf16, f16};

use crate::Folder;

/// A file with a header as NumPy writes it.
fn file(version: u8, descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}    \n");
    let length = (header.len() as u32).to_le_bytes();
    [b"\x93NUMPY", &[version, 0][..], &length[..if version == 1 { 2 } else { 4 }], header.as_bytes(), data]
        .concat()
}

#[track_caller]
fn reads_as<T: Element>(file: Vec<u8>, values: &[T], dims: &[usize]) {
    let folder = Folder::new();
    folder.write("x.npy", file);
    let (shape, bytes) = (greenroom::Shape::of::<T>(dims).unwrap(), size_of_val(values));
    folder.run(
        0,
        &format!("launch k.ptx copy_bytes --grid 1 --block 4 in:x.npy out:{shape}:y.npy i32:{bytes}"),
    );
    folder.assert_holds("y.npy", values, dims);
}

#[test]
fn every_order_byte_order_and_version_gives_the_same_array() {
    for version in 1..=3 {
        reads_as(
            file(version, "'<i2'", "False", "(2, 3)", &[1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0]),
            &[1i16, 2, 3, 4, 5, 6],
            &[2, 3],
        );
        reads_as(
            file(version, "'>i2'", "True", "(2, 3)", &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]),
            &[1i16, 2, 3, 4, 5, 6],
            &[2, 3],
        );
    }
    reads_as(file(1, "'>c8'", "False", "(1,)", &[0x3f, 0x80, 0, 0, 0x40, 0, 0, 0]), &[[1f32, 2.0]], &[1]);
}

#[test]
fn scalars_empty_arrays_and_small_types_are_read() {
    reads_as(file(1, "'<f2'", "False", "()", &[0, 0x3c]), &[f16::ONE], &[]);
    reads_as(file(1, "'<V2'", "False", "(1,)", &[0x80, 0x3f]), &[bf16::ONE], &[1]);
    reads_as(file(1, "'|b1'", "False", "(2,)", &[1, 0]), &[true, false], &[2]);
    reads_as::<f64>(file(1, "'<f8'", "True", "(0, 3)", &[]), &[], &[0, 3]);
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let folder = Folder::new();
    let good = file(1, "'<f4'", "False", "(2,)", &[0; 8]);
    for (bytes, words) in [
        (Vec::new(), "empty"),
        (good[..20].to_vec(), "truncated inside its header"),
        (good[..good.len() - 1].to_vec(), "takes 8 bytes, and 7 are there"),
        (b"PK\x03\x04".to_vec(), ".npz"),
        (file(4, "'<f4'", "False", "(2,)", &[]), "format, 4.0"),
        (file(1, "'|O'", "False", "(2,)", &[]), "NumPy type '|O'"),
        (file(1, "'<U3'", "False", "(2,)", &[]), "NumPy type '<U3'"),
        (file(1, "[('a', '<f4')]", "False", "(2,)", &[]), "records"),
        (file(1, "'<f4'", "Maybe", "(2,)", &[]), "malformed"),
        (file(1, "'<f4'", "False", "(-2,)", &[]), "malformed"),
        (file(1, "'<f4'", "False", "(4294967296, 4294967296)", &[]), "overflows"),
        (file(1, "'<f4'", "False", "(1000000000000,)", &[]), "truncated"),
        (file(2, "'<f4'", "False", &"(".repeat(100_000), &[]), "nested"),
    ] {
        folder.write("x.npy", bytes);
        folder.fails(2, "launch k.ptx copy_bytes --grid 1 --block 1 in:x.npy out:u8[0]:y.npy i32:0", words);
    }
}
