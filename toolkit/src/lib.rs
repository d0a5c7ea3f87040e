//! Finds NVIDIA's libraries and headers on Linux, in a CUDA toolkit or in NVIDIA's Python wheels.
//!
//! The search order is `CUDA_HOME`, `CUDA_PATH`, `LD_LIBRARY_PATH`, `PYTHONPATH`, the folders given to
//! [`search_python_packages`], the active virtual or conda environment, the installations whose `nvcc` or
//! `python3` is on `PATH`, the usual system folders, and last whatever the dynamic loader knows.

use std::error::Error;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, fmt, fs};

pub use libloading::Library;

/// Where greenroom keeps `name`: in `GREENROOM_CACHE_DIR`, `$XDG_CACHE_HOME/greenroom` or `~/.cache/greenroom`.
pub fn cache_folder(name: &str) -> Option<PathBuf> {
    let roots = [("GREENROOM_CACHE_DIR", ""), ("XDG_CACHE_HOME", "greenroom"), ("HOME", ".cache/greenroom")];
    roots.into_iter().find_map(|(variable, path)| {
        env::var_os(variable).filter(|it| !it.is_empty()).map(|it| Path::new(&it).join(path).join(name))
    })
}

/// Also looks for NVIDIA's wheels in this folder of Python packages, for the libraries that have not
/// been loaded yet. It is for a process that knows its `sys.path`. A relative path is ignored.
pub fn search_python_packages(folder: impl Into<PathBuf>) {
    let (folder, mut known) = (folder.into(), python_packages());
    if folder.is_absolute() && !known.contains(&folder) {
        known.push(folder);
    }
}

fn python_packages() -> MutexGuard<'static, Vec<PathBuf>> {
    static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    FOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One of NVIDIA's libraries.
#[derive(Clone, Copy, Debug)]
pub struct Component<'a> {
    /// The file's name without its suffixes, such as `libcublasLt`.
    pub library: &'a str,
    /// Its folder in the wheels of CUDA 12, such as `cublas`.
    pub wheel: &'a str,
    /// The major versions that will do, best first.
    pub versions: &'a [u32],
}

/// A library that has been loaded.
#[derive(Debug)]
pub struct Found {
    /// The library.
    pub library: Library,
    /// Its folder, unless the dynamic loader found it.
    pub folder: Option<PathBuf>,
}

/// No usable copy of a library was found.
#[derive(Debug)]
pub struct NotFound {
    names: Vec<String>,
    unloadable: Vec<String>,
}

impl fmt::Display for NotFound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "found no usable {}", self.names.join(" or "))?;
        self.unloadable.iter().try_for_each(|reason| write!(f, " ({reason})"))
    }
}

impl Error for NotFound {}

impl Component<'_> {
    /// Loads the first copy that can be loaded.
    ///
    /// # Safety
    /// Loading runs the library's initialisers, so a file of its name must be NVIDIA's.
    pub unsafe fn load(&self) -> Result<Found, NotFound> {
        let names: Vec<_> =
            self.versions.iter().map(|major| format!("{}.so.{major}", self.library)).collect();
        let folders = self.folders(&|name| env::var_os(name));
        let mut unloadable = Vec::new();
        for folder in folders.into_iter().map(Some).chain([None]) {
            for name in &names {
                let path = folder.as_ref().map_or_else(|| name.into(), |folder| folder.join(name));
                // SAFETY: the caller vouches for the file.
                match unsafe { Library::new(&path) } {
                    Ok(library) => return Ok(Found { library, folder }),
                    Err(error) if folder.is_some() && path.exists() => {
                        unloadable.push(error.source().unwrap_or(&error).to_string());
                    }
                    Err(_) => {}
                }
            }
        }
        Err(NotFound { names, unloadable })
    }

    /// The existing folders that may hold the library, best first.
    fn folders(&self, variable: &dyn Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
        // Relative entries are left out, so that the working folder never supplies code.
        let listed = |name: &str| -> Vec<PathBuf> {
            env::split_paths(&variable(name).unwrap_or_default()).filter(|path| path.is_absolute()).collect()
        };
        let in_wheels = |packages: &Path| -> Vec<PathBuf> {
            let wheels = self.versions.iter().map(|major| format!("cu{major}")).chain([self.wheel.into()]);
            wheels.map(|wheel| packages.join("nvidia").join(wheel).join("lib")).collect()
        };
        let in_prefix = |prefix: PathBuf| -> Vec<PathBuf> {
            let arch = env::consts::ARCH;
            let own =
                ["lib64", "lib", &format!("lib/{arch}-linux-gnu"), &format!("targets/{arch}-linux/lib")];
            let packages = entries_named(&prefix.join("lib"), "python3")
                .into_iter()
                .flat_map(|python| [python.join("site-packages"), python.join("dist-packages")]);
            own.iter().map(|lib| prefix.join(lib)).chain(packages.flat_map(|site| in_wheels(&site))).collect()
        };
        let on_path = listed("PATH")
            .into_iter()
            .filter(|bin| bin.join("nvcc").exists() || bin.join("python3").exists())
            .filter_map(|bin| Some(bin.parent()?.to_owned()));
        let later_prefixes = (["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().flat_map(listed))
            .chain(on_path)
            .chain(listed("HOME").into_iter().map(|home| home.join(".local")))
            .chain(["/usr/local/cuda", "/opt/cuda", "/usr/local", "/usr"].map(PathBuf::from));

        let candidates = (["CUDA_HOME", "CUDA_PATH"].into_iter().flat_map(listed).flat_map(in_prefix))
            .chain(listed("LD_LIBRARY_PATH"))
            .chain(listed("PYTHONPATH").into_iter().flat_map(|packages| in_wheels(&packages)))
            .chain(python_packages().clone().into_iter().flat_map(|packages| in_wheels(&packages)))
            .chain(later_prefixes.flat_map(in_prefix));
        existing(candidates)
    }
}

/// The folders of CUDA headers that were installed with the libraries in `folder`.
pub fn headers_beside(folder: &Path) -> Vec<PathBuf> {
    let Some(root) = folder.parent() else { return Vec::new() };
    let arch = env::consts::ARCH;
    let mut candidates = vec![root.join("include"), root.join(format!("targets/{arch}-linux/include"))];
    // CUDA 12 has a wheel for each part, and Debian puts libraries one level deeper.
    let siblings = ["cuda_runtime/include", "cuda_nvcc/include", "cuda_cccl/include", "include"];
    candidates.extend(root.parent().into_iter().flat_map(|above| siblings.map(|path| above.join(path))));
    let holds_cuda = |include: &PathBuf| {
        ["cuda_fp16.h", "crt/host_defines.h", "cuda/std", "cccl"]
            .iter()
            .any(|mark| include.join(mark).exists())
    };
    existing(
        candidates.into_iter().filter(holds_cuda).flat_map(|include| [include.clone(), include.join("cccl")]),
    )
}

/// The entries of `folder` whose names start with `prefix`, in reverse order of name.
pub fn entries_named(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

fn existing(candidates: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for folder in candidates {
        if !folders.contains(&folder) && folder.is_dir() {
            folders.push(folder);
        }
    }
    folders
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLAS: Component = Component { library: "libabsent", wheel: "cublas", versions: &[13, 12] };

    fn make<const N: usize>(root: &Path, folders: [&str; N]) -> [PathBuf; N] {
        folders.map(|folder| root.join(folder)).map(|path| fs::create_dir_all(&path).map(|()| path).unwrap())
    }

    #[test]
    fn the_named_toolkit_comes_before_wheels_of_either_layout() {
        let root = tempfile::tempdir().unwrap();
        let expected = make(
            root.path(),
            [
                "cuda/lib64",
                "env/lib",
                "env/lib/python3.12/site-packages/nvidia/cu13/lib",
                "env/lib/python3.12/site-packages/nvidia/cublas/lib",
            ],
        );
        let folders = BLAS.folders(&|name| match name {
            "CUDA_HOME" => Some(root.path().join("cuda").into()),
            "VIRTUAL_ENV" => Some(root.path().join("env").into()),
            "LD_LIBRARY_PATH" => Some(".:".into()),
            _ => None,
        });
        assert_eq!(folders[..4], expected);
    }

    #[test]
    fn headers_are_found_in_sibling_wheels() {
        let root = tempfile::tempdir().unwrap();
        let [lib, _, include] =
            make(root.path(), ["cuda_nvrtc/lib", "cuda_nvrtc/include", "cuda_runtime/include"]);
        fs::write(include.join("cuda_fp16.h"), "").unwrap();
        assert_eq!(headers_beside(&lib), [include]);
    }

    #[test]
    fn a_missing_library_is_named() {
        // SAFETY: there is no such library.
        let error = unsafe { BLAS.load() }.unwrap_err();
        assert_eq!(error.to_string(), "found no usable libabsent.so.13 or libabsent.so.12");
    }
}
