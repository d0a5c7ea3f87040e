//! Gives nvcc and the linker the flags that make a program checkable, whatever path a build calls them by.

use std::ffi::{OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::pointer::In;

use crate::report::architecture;

/// Marks flags that have been rewritten. It has no effect.
const MARK: &str = "-U__GREENROOM_CHECK__";

/// If this process is one of those tools, starts it again with other arguments.
pub(super) fn add_flags(arguments: &[In<'_, c_char>]) {
    let text = |it: &In<'_, c_char>| OsStr::from_bytes(it.text().unwrap_or_default().to_bytes()).to_owned();
    let Some((program, arguments)) = arguments.split_first() else { return };
    let program = text(program);
    let rewrite = match Path::new(&program).file_name().and_then(OsStr::to_str).unwrap_or_default() {
        "nvcc" => for_nvcc,
        name if name.split(['-', '.']).any(|part| matches!(part, "ld" | "lld" | "mold")) => for_linker,
        _ => return,
    };
    let arguments = Vec::from_iter(arguments.iter().map(text));
    let path = std::env::current_exe().ok().filter(|path| !is_shell(path));
    if let Some((path, arguments)) = path.zip(rewrite(&arguments)) {
        let error = Command::new(&path).arg0(&program).args(arguments).exec();
        crate::report::lacks(format!("{} cannot be given its flags: {error}", path.display()));
    }
}

/// A wrapper may have the tool's name, and will start the tool itself.
fn is_shell(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_bytes().ends_with(b"sh") || name.as_bytes().ends_with(b"ccache"))
}

fn for_linker(arguments: &[OsString]) -> Option<Vec<OsString>> {
    let is_static_runtime =
        |it: &OsString| it == "-lcudart_static" || it.as_bytes().ends_with(b"libcudart_static.a");
    let shared = |it: &OsString| {
        let beside = Path::new(it).with_file_name("libcudart.so");
        let library = if beside.is_absolute() && beside.exists() { beside.into() } else { "-lcudart".into() };
        vec!["--push-state".into(), "-Bdynamic".into(), library, "--pop-state".into()]
    };
    let rewritten =
        arguments.iter().flat_map(|it| if is_static_runtime(it) { shared(it) } else { vec![it.clone()] });
    arguments.iter().any(is_static_runtime).then(|| rewritten.collect())
}

/// Adds line information, PTX and the shared runtime. What the build asks for stays, so its programs still run on a GPU.
fn for_nvcc(arguments: &[OsString]) -> Option<Vec<OsString>> {
    let has = |names: &[&str]| arguments.iter().any(|it| names.iter().any(|name| it == name));
    if arguments.is_empty() || has(&[MARK]) {
        return None;
    }
    let (mut rewritten, mut architectures) = (Vec::<OsString>::new(), Vec::new());
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        let text = argument.to_str().unwrap_or_default();
        let (name, attached) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        let mut value = || attached.or_else(|| arguments.next()?.to_str()).unwrap_or_default();
        match name {
            "-cudart" | "--cudart" => {
                rewritten.push(format!("-cudart={}", value().replace("static", "shared")).into())
            }
            "-arch" | "--gpu-architecture" | "-gencode" | "--generate-code" => {
                let value = value().replace("native", &format!("sm_{}", architecture()));
                let virtual_ones = value.split(|it: char| !it.is_alphanumeric() && it != '_');
                // Beside code for `sm_90a`, nvcc keeps only PTX that lacks its features.
                let names = virtual_ones.filter_map(|it| {
                    it.strip_prefix("compute_")
                        .or(it.strip_prefix("sm_").filter(|it| it.ends_with(['a', 'f'])))
                });
                architectures.extend(names.map(str::to_owned));
                rewritten.push(format!("{name}={value}").into());
            }
            _ => rewritten.push(argument.clone()),
        }
    }
    // These outputs have one architecture, and are PTX or cannot hold any.
    let is_single = has(&["-ptx", "--ptx", "-cubin", "--cubin", "-E", "-M", "-MM", "-optix-ir", "-ltoir"]);
    // A launch is often a function's last call, whose frame would be gone.
    let mut flags = vec![MARK.to_owned(), "-Xcompiler=-g,-fno-optimize-sibling-calls".into()];
    let chosen = architectures.iter().min_by_key(|it| distance(it));
    flags.extend(
        chosen.filter(|_| !is_single).map(|it| format!("-gencode=arch=compute_{it},code=compute_{it}")),
    );
    flags.extend(
        (!has(&["-G", "--device-debug", "-lineinfo", "--generate-line-info"])).then(|| "-lineinfo".into()),
    );
    let names_runtime = rewritten.iter().any(|it| it.as_bytes().starts_with(b"-cudart="));
    flags.extend((!names_runtime).then(|| "-cudart=shared".into()));
    // The nvcc of NVIDIA's wheels does not know where they keep its libraries.
    let libraries = std::env::current_exe().ok().and_then(|nvcc| Some(nvcc.parent()?.with_file_name("lib")));
    let libraries = libraries.filter(|it| it.join("libcudadevrt.a").exists());
    flags.extend(libraries.map(|it| format!("-L{}", it.display())));
    Some(flags.into_iter().map(Into::into).chain(rewritten).collect())
}

fn distance(name: &str) -> impl Ord {
    let number = name.trim_end_matches(char::is_alphabetic).parse().unwrap_or(0_u32);
    crate::report::distance(number, name.ends_with(char::is_alphabetic))
}
