//! The caller's callback for each channel.

use std::marker::PhantomData;

use greenroom::stablehlo::HostTransfer;
use greenroom::{Error, HostCall, Result};

use super::stream::{Chunk, Stream};
use crate::abi::{Cursor, Input, UserData, slice_of};
use crate::error::{Failure, unimplemented};

type MakeError = unsafe extern "C" fn(i32, *const u8, usize) -> *mut Failure;
type Send = unsafe extern "C" fn(*mut Chunk, *const MakeError, usize, bool, UserData) -> *mut Failure;
type Receive = unsafe extern "C" fn(*mut Stream, UserData);

/// `PJRT_SendCallbackInfo` or `PJRT_RecvCallbackInfo`.
#[repr(C)]
struct Callback<F> {
    channel: i64,
    data: UserData,
    function: Option<F>,
}

/// The first fields of `PJRT_ExecuteOptions`: two lists of callbacks for each device.
pub(crate) struct ChannelLists<'a> {
    sends: *const *const Callback<Send>,
    receives: *const *const Callback<Receive>,
    send_count: usize,
    receive_count: usize,
    during_call: PhantomData<&'a ()>,
}

impl Input for ChannelLists<'_> {
    fn take(cursor: &mut Cursor) -> Result<Self> {
        Ok(Self {
            sends: cursor.read()?,
            receives: cursor.read()?,
            send_count: cursor.read()?,
            receive_count: cursor.read()?,
            during_call: PhantomData,
        })
    }
}

impl<'a> ChannelLists<'a> {
    /// `position` is that of one of the call's devices.
    pub(super) fn of_device(&self, position: usize) -> Result<Channels<'a>> {
        fn row<'a, T>(rows: *const *const T, position: usize, count: usize) -> Result<&'a [T]> {
            if count == 0 {
                return Ok(&[]);
            }
            // SAFETY: the caller gives a row of that length for each device, which lasts for the call.
            unsafe { slice_of(slice_of(rows, position + 1)?[position], count) }
        }
        Ok(Channels {
            sends: row(self.sends, position, self.send_count)?,
            receives: row(self.receives, position, self.receive_count)?,
        })
    }
}

/// One device's callbacks.
pub(crate) struct Channels<'a> {
    sends: &'a [Callback<Send>],
    receives: &'a [Callback<Receive>],
}

impl Channels<'_> {
    pub(super) fn transfer(&self, transfer: HostTransfer, call: &mut HostCall) -> Result<()> {
        let channel = HostTransfer::channel(call.attributes())?;
        for position in 0..call.shapes().len() {
            let shape = &call.shapes()[position];
            if shape.element_type().is_packed() {
                return Err(unimplemented(format!("{} cannot carry {shape}", transfer.name())));
            }
            let bytes = call.bytes(position)?;
            match transfer {
                HostTransfer::Send => self.send(channel, bytes)?,
                HostTransfer::Receive => self.receive(channel, bytes)?,
            }
        }
        Ok(())
    }

    fn send(&self, channel: i64, bytes: &[u8]) -> Result<()> {
        static MAKE_ERROR: MakeError = Failure::from_callback;
        let (send, data) = find(self.sends, channel, HostTransfer::Send)?;
        let mut chunk = Chunk::copy_of(bytes)?;
        // SAFETY: the callback takes the chunk over, and returns null or what `MAKE_ERROR` gave it.
        let failure = unsafe {
            let failure = send(&raw mut chunk, &raw const MAKE_ERROR, bytes.len(), true, data);
            (!failure.is_null()).then(|| Box::from_raw(failure))
        };
        failure.map_or(Ok(()), |failure| Err(failure.into_error()))
    }

    fn receive(&self, channel: i64, bytes: &mut [u8]) -> Result<()> {
        let (receive, data) = find(self.receives, channel, HostTransfer::Receive)?;
        let (stream, chunks) = Stream::new(bytes.len());
        // SAFETY: the callback takes the stream over.
        unsafe { receive(Box::into_raw(stream), data) };
        let (mut filled, total) = (0, bytes.len());
        while filled < total {
            let ended = |_| Error::invalid(format!("channel {channel} gave {filled} of its {total} bytes"));
            let chunk = chunks.recv().map_err(ended)?;
            bytes[filled..][..chunk.len()].copy_from_slice(&chunk);
            filled += chunk.len();
        }
        Ok(())
    }
}

fn find<F: Copy>(callbacks: &[Callback<F>], channel: i64, transfer: HostTransfer) -> Result<(F, UserData)> {
    let callback = callbacks.iter().find(|callback| callback.channel == channel);
    let missing = || Error::invalid(format!("{} has no callback for channel {channel}", transfer.name()));
    callback.and_then(|callback| Some((callback.function?, callback.data))).ok_or_else(missing)
}
