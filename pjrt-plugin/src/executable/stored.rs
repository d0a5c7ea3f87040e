//! The serialized form of an executable.

use greenroom::Result;
use greenroom::internal::Sealed;
use greenroom::stablehlo::Compiled;
use prost::Message;
use prost::bytes::Bytes;

#[derive(Message)]
struct Stored {
    /// From `Compiled::to_bytes`, which has a version of its own.
    #[prost(bytes = "bytes", tag = "1")]
    compiled: Bytes,
    /// The caller's `CompileOptionsProto`, as it came.
    #[prost(bytes, tag = "2")]
    options: Vec<u8>,
}

impl Sealed for Stored {
    const NAME: &str = "PJRT executable";
}

pub(super) fn encode(compiled: &Compiled, options: &[u8]) -> Result<Vec<u8>> {
    Stored { compiled: compiled.to_bytes()?.into(), options: options.into() }.try_seal()
}

/// The compiled module and its options.
pub(super) fn decode(bytes: &[u8]) -> Result<(Compiled, Vec<u8>)> {
    // SAFETY: `stored.compiled` is dropped within this call.
    let stored = unsafe { Stored::unseal_borrowed(bytes) }?;
    // SAFETY: whoever asks PJRT to load an executable vouches for its code.
    Ok((unsafe { Compiled::from_bytes(&stored.compiled) }?, stored.options))
}
