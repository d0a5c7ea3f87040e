//! A store with one file for each key.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Store;
use crate::node::record::unique_token;
use crate::{Error, ErrorKind, Result};

const MOST_BYTES: u64 = 64 << 20;

/// A store in a directory that all nodes share, on one machine or over a network file system with
/// hard links. Its calls take as long as the file system's, whatever their timeout.
#[derive(Clone, Debug)]
pub struct DirectoryStore(PathBuf);

impl DirectoryStore {
    /// A store in `directory`, which is made if need be.
    pub fn new(directory: impl AsRef<Path>) -> Result<Self> {
        let given = directory.as_ref();
        let made = std::path::absolute(given).and_then(|path| fs::create_dir_all(&path).map(|()| path));
        made.map(Self)
            .map_err(|cause| Error::invalid(format!("cannot use {} as a store: {cause}", given.display())))
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder(key).with_extension("value")
    }

    /// No part of a key can lead out of the directory, or be taken for a file of ours.
    fn folder(&self, key: &str) -> PathBuf {
        let escape = |byte: u8| match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => char::from(byte).to_string(),
            _ => format!("%{byte:02x}"),
        };
        let name = |part: &str| {
            if part.is_empty() { "%".into() } else { String::from_iter(part.bytes().map(escape)) }
        };
        key.split('/').fold(self.0.clone(), |path, part| path.join(name(part)))
    }

    /// Writes a value beside its place and has `publish` move it there, so that nobody reads half.
    fn write(&self, key: &str, value: &[u8], publish: fn(&Path, &Path) -> io::Result<()>) -> Result<()> {
        let path = self.path(key);
        let draft = path.with_file_name(format!("{:016x}.draft", unique_token()));
        let outcome = path
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(&draft, value))
            .and_then(|()| publish(&draft, &path));
        _ = fs::remove_file(&draft);
        outcome.map_err(|cause| failure("write", &path, &cause))
    }
}

impl Store for DirectoryStore {
    fn get(&self, key: &str, _: Duration) -> Result<Option<Vec<u8>>> {
        let (path, mut value) = (self.path(key), Vec::new());
        match File::open(&path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut value)) {
            Ok(len) if len as u64 > MOST_BYTES => {
                Err(Error::invalid(format!("{} is over 64 MiB", path.display())))
            }
            Ok(_) => Ok(Some(value)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(failure("read", &path, &cause)),
        }
    }

    fn put(&self, key: &str, value: &[u8], _: Duration) -> Result<()> {
        self.write(key, value, |draft, path| fs::rename(draft, path))
    }

    fn insert(&self, key: &str, value: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        self.write(key, value, |draft, path| match fs::hard_link(draft, path) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            linked => linked,
        })?;
        let vanished = || failure("read", &self.path(key), &io::ErrorKind::NotFound.into());
        self.get(key, timeout)?.ok_or_else(vanished)
    }

    fn remove_folder(&self, folder: &str, _: Duration) -> Result<()> {
        let path = self.folder(folder);
        match fs::remove_dir_all(&path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(failure("remove", &path, &cause)),
            _ => Ok(()),
        }
    }
}

fn failure(verb: &str, path: &Path, cause: &io::Error) -> Error {
    use io::ErrorKind::{
        InvalidFilename, IsADirectory, NotADirectory, PermissionDenied, ReadOnlyFilesystem, Unsupported,
    };
    let kind = match cause.kind() {
        PermissionDenied | ReadOnlyFilesystem | NotADirectory | IsADirectory | InvalidFilename
        | Unsupported => ErrorKind::FailedPrecondition,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format!("cannot {verb} {}: {cause}", path.display()))
}
