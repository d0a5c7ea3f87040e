//! DLPack as another framework would use it.

use std::sync::Arc;

use dlpark::DlpackFlags;
use dlpark::ffi::*;
use greenroom::dlpack::Tensor;
use greenroom::sim::explore;
use greenroom::{Buffer, Device, ErrorKind, MemoryKind, Result, Shape};

/// A producer's tensor of `i32` on the host. Its deleter drops its share of the data.
#[repr(C)]
struct Produced(DLManagedTensorVersioned, Vec<i64>, Vec<i64>, Arc<[i32]>);

fn import(
    device: &Device,
    data: &Arc<[i32]>,
    (dims, strides): (&[i64], &[i64]),
    edit: impl FnOnce(&mut DLManagedTensorVersioned),
) -> Result<Buffer> {
    unsafe extern "C" fn delete(header: *mut DLManagedTensorVersioned) {
        // SAFETY: it is the box made below.
        drop(unsafe { Box::from_raw(header.cast::<Produced>()) });
    }
    let (mut dims, mut strides) = (dims.to_vec(), strides.to_vec());
    let mut header = DLManagedTensorVersioned {
        version: DLPackVersion { major: 1, minor: 9 },
        manager_ctx: std::ptr::null_mut(),
        deleter: Some(delete),
        flags: DlpackFlags::empty(),
        dl_tensor: DLTensor {
            data: data.as_ptr().cast_mut().cast(),
            device: DLDevice { device_type: DLDeviceType::CPU, device_id: 0 },
            ndim: dims.len() as i32,
            dtype: DLDataType { code: DLDataTypeCode::INT, bits: 32, lanes: 1 },
            shape: dims.as_mut_ptr(),
            strides: if strides.is_empty() { std::ptr::null_mut() } else { strides.as_mut_ptr() },
            byte_offset: 0,
        },
    };
    edit(&mut header);
    let pointer = Box::into_raw(Box::new(Produced(header, dims, strides, data.clone())));
    // SAFETY: every tensor that is accepted lies within `data`, which never changes.
    unsafe { Tensor::from_raw(pointer.cast())?.to_buffer(device, None) }
}

#[test]
fn host_tensors_come_in_with_any_strides() {
    let data = Arc::from([0, 1, 2, 3, 4, 5]);
    explore(1, |client| {
        for (dims, strides, offset, expected, is_shared) in [
            (&[2, 3][..], &[][..], 0, &[0, 1, 2, 3, 4, 5][..], true),
            (&[3, 2], &[1, 3], 0, &[0, 3, 1, 4, 2, 5], true),
            (&[1, 2], &[99, 1], 8, &[2, 3], true),
            (&[], &[], 4, &[1], true),
            (&[3], &[-2], 20, &[5, 3, 1], false),
            (&[2, 2], &[0, 1], 0, &[0, 1, 0, 1], false),
            (&[0, 2], &[i64::MAX, 1], 0, &[], false),
        ] {
            let buffer = import(&client.device(0)?, &data, (dims, strides), |header| {
                header.dl_tensor.byte_offset = offset
            })?;
            assert_eq!(buffer.to_vec::<i32>().wait()?, expected, "{dims:?} {strides:?}");
            assert_eq!(buffer.external_reference()?.address()? == data.as_ptr() as u64 + offset, is_shared);
        }
        Ok(())
    });
    assert_eq!(Arc::strong_count(&data), 1);
}

#[test]
fn a_bad_tensor_is_refused_by_name_and_deleted() {
    type Edit = fn(&mut DLManagedTensorVersioned);
    let data = Arc::from([0; 4]);
    explore(1, |client| {
        let cases: [(&[i64], &[i64], Edit, &str); 10] = [
            (&[2], &[], |header| header.version.major = 2, "version 2.9"),
            (&[2], &[], |header| header.dl_tensor.dtype.lanes = 4, "4 lane"),
            (&[2], &[], |header| header.dl_tensor.dtype.code = DLDataTypeCode(200), "code 200"),
            (&[2], &[], |header| header.dl_tensor.ndim = -1, "-1 dimensions"),
            (&[2], &[], |header| header.dl_tensor.data = std::ptr::null_mut(), "null"),
            (&[2], &[], |header| header.dl_tensor.device.device_type = DLDeviceType::CUDA, "device (2, 0)"),
            (&[2], &[2], |header| header.dl_tensor.device.device_type = DLDeviceType::EXTDEV, "not dense"),
            (&[-2], &[], |_| {}, "negative"),
            (&[i64::MAX, 8], &[], |_| {}, "overflows"),
            (&[3], &[i64::MIN], |_| {}, "overflow"),
        ];
        for (dims, strides, edit, cause) in cases {
            let error = import(&client.device(0)?, &data, (dims, strides), edit).unwrap_err();
            assert!(error.message().contains(cause), "{error:?}");
            assert_eq!(Arc::strong_count(&data), 1);
        }
        Ok(())
    });
}

#[test]
fn a_consumer_sees_the_layout_and_keeps_the_memory() {
    explore(1, |client| {
        let host = client.device(0)?.memory_space(MemoryKind::UnpinnedHost);
        let buffer = host.upload_as(&"bf16[2,3]{0,1}".parse()?).untyped().copy(&[1u16, 2, 3, 4, 5, 6])?;
        let header = Tensor::of(&buffer)?.to_raw_legacy()?.cast::<DLManagedTensor>();
        drop(buffer);
        // SAFETY: it is a live tensor of two dimensions and six elements, deleted once.
        unsafe {
            let tensor = (*header).dl_tensor;
            assert_eq!((tensor.ndim, tensor.dtype.code, tensor.dtype.bits), (2, DLDataTypeCode::BFLOAT, 16));
            assert_eq!([*tensor.shape.cast::<[i64; 2]>(), *tensor.strides.cast()], [[2, 3], [1, 2]]);
            assert_eq!(*tensor.data.cast::<[u16; 6]>(), [1, 4, 2, 5, 3, 6]);
            assert_eq!(host.stats()?.bytes_in_use, 256);
            (*header).deleter.unwrap()(header);
        }

        let read_only = Tensor::of(&host.upload_as(&Shape::of::<u8>([1])?).share(vec![1u8])?)?;
        assert_eq!(read_only.to_raw_legacy().unwrap_err().kind(), ErrorKind::Unimplemented);
        let dynamic = host.allocate(&"u8[<=2]".parse()?)?;
        assert_eq!(Tensor::of(&dynamic).unwrap_err().kind(), ErrorKind::Unimplemented);
        Ok(())
    });
}
