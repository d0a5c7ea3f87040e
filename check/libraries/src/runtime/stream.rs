//! Streams, events and host functions.

use super::device::bind;
use crate::driver::{HostFunction, StreamCallback};
use crate::pointer::{In, Out};
use crate::status::Result;

forwards! {
    bind;
    cudaStreamCreateWithFlags = cuStreamCreate(stream: Out<'_, u64>, flags: u32);
    cudaStreamCreateWithPriority = cuStreamCreateWithPriority(stream: Out<'_, u64>, flags: u32, priority: i32);
    cudaStreamDestroy = cuStreamDestroy_v2(stream: u64);
    cudaStreamGetPriority = cuStreamGetPriority(stream: u64, priority: Out<'_, i32>);
    cudaStreamGetFlags = cuStreamGetFlags(stream: u64, flags: Out<'_, u32>);
    cudaStreamGetId = cuStreamGetId(stream: u64, id: Out<'_, u64>);
    cudaStreamGetDevice = cuStreamGetDevice(stream: u64, device: Out<'_, i32>);
    cudaStreamCopyAttributes = cuStreamCopyAttributes(to: u64, from: u64);
    cudaStreamGetAttribute = cuStreamGetAttribute(stream: u64, attribute: u32, value: Out<'_, [u8; 64]>);
    cudaStreamSetAttribute = cuStreamSetAttribute(stream: u64, attribute: u32, value: In<'_, [u8; 64]>);
    cudaStreamWaitEvent = cuStreamWaitEvent(stream: u64, event: u64, flags: u32);
    cudaStreamAddCallback = cuStreamAddCallback(stream: u64, callback: StreamCallback, data: u64, flags: u32);
    cudaStreamSynchronize = cuStreamSynchronize(stream: u64);
    cudaStreamQuery = cuStreamQuery(stream: u64);
    cudaStreamAttachMemAsync = cuStreamAttachMemAsync(stream: u64, address: u64, size: usize, flags: u32);
    cudaLaunchHostFunc = cuLaunchHostFunc(stream: u64, function: HostFunction, data: u64);
    cudaEventCreateWithFlags = cuEventCreate(event: Out<'_, u64>, flags: u32);
    cudaEventDestroy = cuEventDestroy_v2(event: u64);
    cudaEventRecord = cuEventRecord(event: u64, stream: u64);
    cudaEventRecordWithFlags = cuEventRecordWithFlags(event: u64, stream: u64, flags: u32);
    cudaEventQuery = cuEventQuery(event: u64);
    cudaEventSynchronize = cuEventSynchronize(event: u64);
    cudaEventElapsedTime = cuEventElapsedTime(milliseconds: Out<'_, f32>, start: u64, end: u64);
    cudaEventElapsedTime_v2 = cuEventElapsedTime(milliseconds: Out<'_, f32>, start: u64, end: u64);
}

exports! {
    Result => u32, super::finish;

    fn cudaStreamCreate(stream: Out<'_, u64>) {
        cudaStreamCreateWithFlags(stream, 0)
    }

    fn cudaEventCreate(event: Out<'_, u64>) {
        cudaEventCreateWithFlags(event, 0)
    }
}
