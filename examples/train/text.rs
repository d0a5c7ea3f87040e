//! Reading a text file, however it is encoded.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::Encoding;
use encoding_rs::mem::decode_latin1;
use greenroom::{Error, Result};

const MOST_BYTES: u64 = 1 << 30;

/// The text of a file, or with none a short story.
pub fn read_or_story(path: Option<&Path>) -> Result<String> {
    path.map_or_else(|| Ok(decode(include_bytes!("ferry.txt"))), read)
}

/// The text of a file of at most 1 GiB, which is not empty.
pub fn read(path: &Path) -> Result<String> {
    let refuse = |why: &str| Error::invalid(format!("cannot train on {}: {why}", path.display()));
    let too_large = || refuse("it is larger than 1 GiB");
    let file = File::open(path).map_err(|cause| refuse(&cause.to_string()))?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > MOST_BYTES) {
        return Err(too_large());
    }
    // A pipe has no size to ask for.
    let mut bytes = Vec::new();
    if file.take(MOST_BYTES + 1).read_to_end(&mut bytes).map_err(|cause| refuse(&cause.to_string()))? as u64
        > MOST_BYTES
    {
        return Err(too_large());
    }
    Some(decode(&bytes)).filter(|text| !text.is_empty()).ok_or_else(|| refuse("it is empty"))
}

/// Without a byte-order mark it is UTF-8, in which stray bytes count as Latin-1. Every kind of line
/// ending becomes `\n`.
pub fn decode(bytes: &[u8]) -> String {
    let text: String = match Encoding::for_bom(bytes) {
        Some((encoding, _)) => encoding.decode(bytes).0.into(),
        None => bytes.utf8_chunks().flat_map(|it| [it.valid().into(), decode_latin1(it.invalid())]).collect(),
    };
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}
