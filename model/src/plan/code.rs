//! The modules and kernels that a plan uses, each listed once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::KernelUse;
use super::rewrite::{Shift, TERM_BYTES, shifted_entry};
use crate::Result;
use crate::backend::{Image, KernelId, Launch};
use crate::program::kernel::Declared;
use crate::program::{Kernel, Module};

/// A module, and the text of the rewritten entries that lowering made from it.
struct Source {
    module: Module,
    copies: String,
}

/// An entry to launch: a kernel as written, or a copy of it that shifts parameters.
#[derive(Clone)]
pub(super) struct Variant {
    module: usize,
    pub name: Arc<str>,
    /// Those of the kernel, then one for each shift, then the gate if it has one.
    pub parameter_offsets: Arc<[u32]>,
    pub parameter_bytes: usize,
}

/// The module, name, block and shared memory, and the grid if it is cooperative.
type Configuration = (usize, Arc<str>, [u32; 3], u32, Option<[u32; 3]>);

#[derive(Default)]
pub(super) struct Code {
    sources: Vec<Source>,
    /// The names of the rewritten entries.
    copies: HashSet<Arc<str>>,
    pub kernels: Vec<KernelUse>,
    module_indices: HashMap<Module, usize>,
    variants: HashMap<(Kernel, Vec<Shift>, bool), Option<Variant>>,
    kernel_indices: HashMap<Configuration, usize>,
}

impl Code {
    /// The entry that applies `shifts`, unless none can be made within `most_bytes` of parameters.
    pub fn variant(
        &mut self,
        kernel: &Kernel,
        shifts: Vec<Shift>,
        gated: bool,
        most_bytes: usize,
    ) -> Option<Variant> {
        let key = (kernel.clone(), shifts, gated);
        if let Some(known) = self.variants.get(&key) {
            return known.clone();
        }
        let made = self.make_variant(kernel, &key.1, gated, most_bytes);
        self.variants.insert(key, made.clone());
        made
    }

    fn make_variant(
        &mut self,
        kernel: &Kernel,
        shifts: &[Shift],
        gated: bool,
        most_bytes: usize,
    ) -> Option<Variant> {
        let module = *self.module_indices.entry(kernel.module().clone()).or_insert_with(|| {
            self.sources.push(Source { module: kernel.module().clone(), copies: String::new() });
            self.sources.len() - 1
        });
        let entry = kernel.entry();
        let mut name = entry.name.clone();
        let mut offsets: Vec<_> = entry.parameters.iter().map(|parameter| parameter.offset).collect();
        let mut bytes = entry.parameters.last().map_or(0, Declared::end) as usize;
        if !shifts.is_empty() || gated {
            let Image::Ptx(text) = kernel.module().image() else { return None };
            let first = bytes.next_multiple_of(8);
            bytes = Some(first + shifts.len() * TERM_BYTES + 8 * usize::from(gated))
                .filter(|&bytes| bytes <= most_bytes)?;
            offsets.extend((first as u32..bytes as u32).step_by(TERM_BYTES));
            name =
                format!("{name}__{}{}", if gated { "gated" } else { "sliced" }, self.variants.len()).into();
            let copy = shifted_entry(text, entry, &name, shifts, gated)?;
            self.sources[module].copies += &copy;
            self.copies.insert(name.clone());
        }
        Some(Variant { module, name, parameter_offsets: offsets.into(), parameter_bytes: bytes })
    }

    /// The index under which the runtime loads `variant`, to run as `launch` on up to `grid`.
    pub fn kernel(&mut self, variant: &Variant, launch: &Launch, grid: [u32; 3]) -> KernelId {
        let (module, name) = (variant.module, variant.name.clone());
        let key =
            (module, name.clone(), launch.block, launch.shared_bytes, launch.cooperative.then_some(grid));
        let index = *self.kernel_indices.entry(key).or_insert_with(|| {
            self.kernels.push(KernelUse { module, name, launch: Launch { grid: [1; 3], ..launch.clone() } });
            self.kernels.len() - 1
        });
        for (largest, blocks) in self.kernels[index].launch.grid.iter_mut().zip(grid) {
            *largest = blocks.max(*largest);
        }
        KernelId(index as u64)
    }

    /// The modules to load, and the kernels, which name them by position.
    ///
    /// Rewritten entries go into an excerpt of their module, so that their cost does not grow with the
    /// rest of it. If they use its variables, the program's other kernels of that module join them there.
    pub fn finish(mut self) -> Result<(Vec<Module>, Vec<KernelUse>)> {
        let mut by_source = Vec::from_iter(self.sources.iter().map(|_| Vec::new()));
        self.kernels.iter_mut().for_each(|kernel| by_source[kernel.module].push(kernel));
        let mut modules = Vec::new();
        let mut assign = |module: Module, kernels: Vec<&mut KernelUse>| {
            modules.extend((!kernels.is_empty()).then_some(module));
            kernels.into_iter().for_each(|kernel| kernel.module = modules.len() - 1);
        };
        for (Source { module, copies }, kernels) in self.sources.into_iter().zip(by_source) {
            let (mut moved, mut left): (Vec<_>, Vec<_>) =
                kernels.into_iter().partition(|kernel| self.copies.contains(&kernel.name));
            if !moved.is_empty()
                && let Some(mut excerpt) = module.excerpt()
            {
                excerpt.add_needs_of(&copies);
                let takes_all = excerpt.has_state && !left.is_empty();
                if takes_all {
                    left.iter().for_each(|kernel| excerpt.add_needs_of(&kernel.name));
                    moved.append(&mut left);
                }
                // Findings give the PTX lines of kernels that are not rewritten. The fingerprint keeps equal
                // excerpts of different modules from sharing variables.
                let text = excerpt.write(&format!("{copies}\n// From {:x}", module.fingerprint()), takes_all);
                assign(Module::from_ptx(text)?, moved);
            }
            assign(module, left);
        }
        Ok((modules, self.kernels))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;
    use crate::ElementType::{I4, I64, U16};
    use crate::program::Param;

    /// An excerpt of the module with a gated copy of each kernel that shifts every integer and pointer, and
    /// the kernels for which none could be made.
    fn shift_everything(text: &[u8]) -> (String, Vec<String>) {
        let (module, mut code, mut refused) = (Module::from_ptx(text).unwrap(), Code::default(), Vec::new());
        for entry in module.entries() {
            let kernel = module.kernel(&entry.name, vec![Param::Scalar; entry.parameters.len()]).unwrap();
            let integers =
                entry.parameters.iter().filter(|it| it.kind == crate::program::kernel::Kind::Integer);
            let shift = |(it, element_type): (&Declared, _)| Shift {
                offset: it.offset,
                width: it.size as u8,
                element_type,
            };
            let shifts = integers.zip([I64, U16, I4].into_iter().cycle()).map(shift).collect();
            if code.variant(&kernel, shifts, true, 4096).is_none() {
                refused.push(entry.name.to_string());
            }
        }
        let (copies, mut excerpt) = (&code.sources[0].copies, module.excerpt().unwrap());
        excerpt.add_needs_of(copies);
        (excerpt.write(copies, false), refused)
    }

    #[test]
    fn only_loads_that_are_understood_are_rewritten() {
        let refuses = |body: &str| {
            let text = format!(".version 8.0 .entry k(.param .u64 p) {{ {body}\n}}");
            !shift_everything(text.as_bytes()).1.is_empty()
        };
        for body in [
            "ld.param.u64 %a, [p];",
            "L: ld.param::entry.b64 %a,[p+0]; // p",
            "ld.param.s32 %a, [p];",
            "ret;",
        ] {
            assert!(!refuses(body), "{body}");
        }
        for body in [
            "mov.b64 %a, p;",
            "@!%q ld.param.u64 %a, [p];",
            "ld.param.u32 %a, [p+4];",
            "ld.param.v2.u32 {%a, %b}, [p];",
            "ld.param.u8 %a, [p];",
            "ld.param.f64 %a, [p];",
            ".global .u32 calls;",
        ] {
            assert!(refuses(body), "{body}");
        }
    }

    /// `GREENROOM_PTX_FILES` may list more files to check, as `PATH` lists folders.
    #[test]
    #[ignore = "needs ptxas"]
    fn rewritten_modules_assemble() {
        let listed = std::env::var_os("GREENROOM_PTX_FILES");
        let files = listed.iter().flat_map(std::env::split_paths).map(|path| std::fs::read(path).unwrap());
        for text in
            [include_str!("builtin.ptx"), include_str!("counter.ptx")].map(Vec::from).into_iter().chain(files)
        {
            let (rewritten, refused) = shift_everything(&text);
            println!("{} kernels were rewritten, and not {refused:?}", rewritten.matches("__gated").count());
            let mut ptxas = Command::new("ptxas");
            let mut ptxas = ptxas
                .args(["-arch=sm_90", "-O0", "-o", "/dev/null", "-"])
                .stdin(Stdio::piped())
                .spawn()
                .unwrap();
            ptxas.stdin.take().unwrap().write_all(rewritten.as_bytes()).unwrap();
            assert!(ptxas.wait().unwrap().success());
        }
    }
}
