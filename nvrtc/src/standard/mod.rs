//! Stand-ins for the standard headers. NVRTC has none, and most kernels written for nvcc include some.

use std::path::Path;
use std::{env, fs, io};

use tempfile::TempDir;

const INTEGERS: &str = include_str!("integers.h");
const FLOATS: &str = include_str!("floats.h");
/// NVRTC declares these itself, and `assert` too.
const BUILT_IN: &str = "namespace std { using ::printf; using ::memcpy; using ::memset; using ::size_t; }";

/// Each header's name and text.
pub(crate) fn headers() -> impl Iterator<Item = (&'static str, &'static str)> {
    let groups: [(&[&str], &str); 6] = [
        (&["stdint.h", "cstdint", "stddef.h", "cstddef", "limits.h", "climits"], INTEGERS),
        (&["math.h", "cmath", "float.h", "cfloat"], FLOATS),
        (&["stdio.h", "cstdio", "stdlib.h", "cstdlib", "string.h", "cstring"], BUILT_IN),
        (&["assert.h", "cassert", "stdbool.h"], "\n"),
        (&["limits"], "#include <cuda/std/limits>\nnamespace std { using ::cuda::std::numeric_limits; }"),
        (&["type_traits"], "#include <cuda/std/type_traits>\nnamespace std { using namespace ::cuda::std; }"),
    ];
    groups.into_iter().flat_map(|(names, text)| names.iter().map(move |&name| (name, text)))
}

/// A temporary folder of the headers. Headers that NVRTC is given as text hide every file of the same
/// name, even from a quoted `#include` beside that file, and both libcu++ and users have such files.
pub(crate) fn write_folder() -> io::Result<TempDir> {
    // A container whose root is read-only still has its shared memory.
    write_folder_in(&env::temp_dir()).or_else(|error| write_folder_in(Path::new("/dev/shm")).or(Err(error)))
}

fn write_folder_in(parent: &Path) -> io::Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("greenroom-include-").tempdir_in(parent)?;
    folder.path().to_str().ok_or_else(|| io::Error::other("the temporary folder's path is not UTF-8"))?;
    for (name, text) in headers() {
        // Messages then name the header, and not a path that differs each time.
        fs::write(folder.path().join(name), format!("#line 1 \"{name}\"\n{text}"))?;
    }
    Ok(folder)
}
