//! Stand-ins for the standard headers. NVRTC has none, and most kernels written for nvcc include some.

use std::ffi::CStr;

const fn c_text(text: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("a header ends with its only NUL"),
    }
}

const INTEGERS: &CStr = c_text(concat!(include_str!("integers.h"), "\0"));
const FLOATS: &CStr = c_text(concat!(include_str!("floats.h"), "\0"));
/// NVRTC declares these itself, and `assert` too.
const BUILT_IN: &CStr = c"namespace std { using ::printf; using ::memcpy; using ::memset; using ::size_t; }";

/// Each header's name and text.
pub(crate) fn headers() -> impl Iterator<Item = (&'static CStr, &'static CStr)> {
    let groups: [(&[&CStr], &CStr); 6] = [
        (&[c"stdint.h", c"cstdint", c"stddef.h", c"cstddef", c"limits.h", c"climits"], INTEGERS),
        (&[c"math.h", c"cmath", c"float.h", c"cfloat"], FLOATS),
        (&[c"stdio.h", c"cstdio", c"stdlib.h", c"cstdlib", c"string.h", c"cstring"], BUILT_IN),
        (&[c"assert.h", c"cassert", c"stdbool.h"], c"\n"),
        (&[c"limits"], c"#include <cuda/std/limits>\nnamespace std { using ::cuda::std::numeric_limits; }"),
        (
            &[c"type_traits"],
            c"#include <cuda/std/type_traits>\nnamespace std { using namespace ::cuda::std; }",
        ),
    ];
    groups.into_iter().flat_map(|(names, text)| names.iter().map(move |&name| (name, text)))
}
