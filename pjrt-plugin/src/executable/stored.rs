//! The serialized form of an executable: a mark, a message and a CRC-32 of both.

use greenroom::stablehlo::Compiled;
use greenroom::{Error, Result};
use prost::Message;

use crate::error::unimplemented;

const MAGIC: &[u8] = b"greenroom pjrt executable\n";

/// The version that is written, and the newest that can be read.
const FORMAT_VERSION: u32 = 1;

#[derive(Message)]
struct Stored {
    #[prost(uint32, tag = "1")]
    version: u32,
    /// From `Compiled::to_bytes`, which has a version of its own.
    #[prost(bytes, tag = "2")]
    compiled: Vec<u8>,
    /// The caller's `CompileOptionsProto`, as it came.
    #[prost(bytes, tag = "3")]
    options: Vec<u8>,
}

pub(super) fn encode(compiled: &Compiled, options: &[u8]) -> Result<Vec<u8>> {
    let stored = Stored { version: FORMAT_VERSION, compiled: compiled.to_bytes()?, options: options.into() };
    let mut bytes = [MAGIC, &stored.encode_to_vec()].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

/// The compiled module and its options.
pub(super) fn decode(bytes: &[u8]) -> Result<(Compiled, Vec<u8>)> {
    if !bytes.starts_with(MAGIC) {
        return Err(Error::invalid("this is not an executable that greenroom's plugin serialized"));
    }
    let whole = bytes.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body).to_le_bytes() == **sum);
    let stored = whole.and_then(|(body, _)| Stored::decode(body.strip_prefix(MAGIC)?).ok());
    let stored = stored.ok_or_else(|| Error::invalid("the serialized executable is cut short or damaged"))?;
    if stored.version > FORMAT_VERSION {
        let version = stored.version;
        return Err(unimplemented(format!(
            "the executable has format version {version}, and this plugin reads up to {FORMAT_VERSION}"
        )));
    }
    // SAFETY: whoever asks PJRT to load an executable vouches for its code.
    Ok((unsafe { Compiled::from_bytes(&stored.compiled) }?, stored.options))
}
