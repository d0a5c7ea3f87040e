//! The modules, kernels and variables that a plan uses, each listed once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::rewrite::{Shift, TERM_BYTES, shifted_entry};
use super::{KernelUse, ModuleUse, VariableUse};
use crate::Result;
use crate::backend::{Access, DeviceDescription, Image, KernelId, Launch};
use crate::program::kernel::{Declared, KernelUsage};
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
    /// What it may do with its module's variables.
    usage: Option<Arc<KernelUsage>>,
}

/// What tells apart equal modules that each have their own variables.
type Identity = Option<u64>;

/// The module, name, block and shared memory; then the cluster, and the grid if it is cooperative.
type Configuration = (usize, Arc<str>, [u32; 3], u32, [Option<[u32; 3]>; 2]);

#[derive(Default)]
pub(super) struct Code {
    sources: Vec<Source>,
    /// The names of the rewritten entries.
    copies: HashSet<Arc<str>>,
    pub kernels: Vec<KernelUse>,
    variables: Vec<VariableUse>,
    module_indices: HashMap<(Module, Identity), usize>,
    variants: HashMap<(Kernel, Identity, Vec<Shift>, bool), Option<Variant>>,
    /// By source, and index in its table.
    variable_indices: HashMap<(usize, usize), usize>,
    kernel_indices: HashMap<Configuration, usize>,
}

impl Code {
    /// The entry that applies `shifts`, unless none can be made for this device.
    pub fn variant(
        &mut self,
        kernel: &Kernel,
        shifts: Vec<Shift>,
        gated: bool,
        device: &DeviceDescription,
    ) -> Option<Variant> {
        let key = (kernel.clone(), kernel.module().identity(), shifts, gated);
        if let Some(known) = self.variants.get(&key) {
            return known.clone();
        }
        let made = self.make_variant(kernel, &key.2, gated, device);
        self.variants.insert(key, made.clone());
        made
    }

    fn make_variant(
        &mut self,
        kernel: &Kernel,
        shifts: &[Shift],
        gated: bool,
        device: &DeviceDescription,
    ) -> Option<Variant> {
        let key = (kernel.module().clone(), kernel.module().identity());
        let module = *self.module_indices.entry(key).or_insert_with(|| {
            self.sources.push(Source { module: kernel.module().clone(), copies: String::new() });
            self.sources.len() - 1
        });
        let (entry, usage, table) = (kernel.entry(), kernel.usage(), kernel.module().variables());
        let shares_variables = usage.variables.iter().any(|&(index, _)| table.all[index].stays_behind());
        let mut name = entry.name.clone();
        let mut offsets: Vec<_> = entry.parameters.iter().map(|parameter| parameter.offset).collect();
        let mut bytes = entry.parameters.last().map_or(0, Declared::end) as usize;
        if !shifts.is_empty() || gated {
            let Image::Ptx(text) = kernel.module().image() else { return None };
            if usage.is_tied_to_module || shares_variables && !device.capabilities.variables {
                return None;
            }
            let first = bytes.next_multiple_of(8);
            bytes = Some(first + shifts.len() * TERM_BYTES + 8 * usize::from(gated))
                .filter(|&bytes| bytes <= device.limits.parameter_bytes as usize)?;
            offsets.extend((first as u32..bytes as u32).step_by(TERM_BYTES));
            name =
                format!("{name}__{}{}", if gated { "gated" } else { "sliced" }, self.variants.len()).into();
            let copy = shifted_entry(text, entry, &name, shifts, gated)?;
            self.sources[module].copies += &copy;
            self.copies.insert(name.clone());
        }
        let usage = shares_variables.then(|| Arc::new(usage));
        Some(Variant { module, name, parameter_offsets: offsets.into(), parameter_bytes: bytes, usage })
    }

    /// The index under which the runtime loads `variant`, to run as `launch` on up to `grid`.
    pub fn kernel(&mut self, variant: &Variant, launch: &Launch, grid: [u32; 3]) -> KernelId {
        let (module, name) = (variant.module, variant.name.clone());
        let key = (
            module,
            name.clone(),
            launch.block,
            launch.shared_bytes,
            [launch.cluster, launch.cooperative.then_some(grid)],
        );
        let index = *self.kernel_indices.entry(key).or_insert(self.kernels.len());
        if index == self.kernels.len() {
            let uses = variant.usage.iter().flat_map(|usage| &usage.variables);
            let variables =
                uses.map(|&(variable, access)| (self.variable(module, variable, access), access)).collect();
            let (launch, is_rewritten) =
                (Launch { grid: [1; 3], ..launch.clone() }, self.copies.contains(&name));
            self.kernels.push(KernelUse { module, name, launch, variables, is_rewritten });
        }
        for (largest, blocks) in self.kernels[index].launch.grid.iter_mut().zip(grid) {
            *largest = blocks.max(*largest);
        }
        KernelId(index as u64)
    }

    /// Notes an access to a variable of a source, and gives the plan's index for it.
    fn variable(&mut self, source: usize, index: usize, access: Access) -> usize {
        let known = *self.variable_indices.entry((source, index)).or_insert_with(|| {
            let module = self.sources[source].module.clone();
            self.variables.push(VariableUse { module, index, is_written: false });
            self.variables.len() - 1
        });
        self.variables[known].is_written |= access.writes();
        known
    }

    /// The modules to load, the kernels, which name them by position, and the variables of those.
    ///
    /// Rewritten entries go into an excerpt of their module, so that their cost does not grow with the
    /// rest of it. If they use pointers to functions, the program's other kernels of that module join them there.
    pub fn finish(mut self) -> Result<(Vec<ModuleUse>, Vec<KernelUse>, Vec<VariableUse>)> {
        let mut by_source = Vec::from_iter(self.sources.iter().map(|_| Vec::new()));
        self.kernels.iter_mut().for_each(|kernel| by_source[kernel.module].push(kernel));
        let mut modules = Vec::new();
        let mut assign = |module: ModuleUse, kernels: Vec<&mut KernelUse>| {
            modules.extend((!kernels.is_empty()).then_some(module));
            kernels.into_iter().for_each(|kernel| kernel.module = modules.len() - 1);
        };
        for (Source { module, copies }, kernels) in self.sources.into_iter().zip(by_source) {
            let (mut moved, mut left): (Vec<_>, Vec<_>) =
                kernels.into_iter().partition(|kernel| kernel.is_rewritten);
            if !moved.is_empty()
                && let Some(mut excerpt) = module.excerpt()
            {
                excerpt.add_needs_of(&copies);
                if excerpt.is_whole {
                    moved.append(&mut left);
                }
                let text = excerpt.write(&copies);
                let used = match excerpt.needs_addresses {
                    true => ModuleUse::Excerpt { text, of: module.clone() },
                    false => ModuleUse::Ready(Module::from_ptx(text)?),
                };
                assign(used, moved);
            }
            assign(ModuleUse::Ready(module), left);
        }
        Ok((modules, self.kernels, self.variables))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;
    use crate::ElementType::{I4, I64, U16};
    use crate::program::Param;
    use crate::program::kernel::rebase;

    /// An excerpt of the module with a gated copy of each kernel that shifts every integer and pointer, and
    /// the kernels for which none could be made.
    fn shift_everything(text: &[u8]) -> (String, Vec<String>) {
        let (module, mut code, mut refused) = (Module::from_ptx(text).unwrap(), Code::default(), Vec::new());
        let mut device = DeviceDescription::default();
        (device.limits.parameter_bytes, device.capabilities.variables) = (4096, true);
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
            if code.variant(&kernel, shifts, true, &device).is_none() {
                refused.push(entry.name.to_string());
            }
        }
        let (copies, mut excerpt) = (&code.sources[0].copies, module.excerpt().unwrap());
        excerpt.add_needs_of(copies);
        let text = excerpt.write(copies);
        let rebased =
            excerpt.needs_addresses.then(|| rebase(&text, module.variables(), |_| Ok(0x7f00 << 32)).unwrap());
        (rebased.unwrap_or(text), refused)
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

    const WITH_VARIABLES: &str = ".version 8.0 .target sm_80 .address_size 64
        .global .u32 total[2]; .const .align 16 .u32 weights[8]; .global .b8 $str[2] = {65};
        .func add() { red.global.add.u32 [total+4], 1; }
        .entry k(.param .u64 p) {
            .reg .b64 %a; .reg .b32 %r<4>; .reg .pred %q;
            ld.param.u64 %a, [p]; setp.eq.u64 %q, %a, 0;
            again: @!%q ld.const.v4.u32 {%r0, %r1, %r2, %r3}, [weights+16];
            mov.u64 %a, weights+4; ld.const.u32 %r0, [%a]; cvta.const.u64 %a, %a; cvta.to.const.u64 %a, %a;
            cvta.global.u64 %a, total; st.u32 [total], %r0; mov.u64 %a, $str; call add; }";

    #[test]
    fn a_rewritten_kernel_names_no_variable_and_keeps_its_strings() {
        let (text, refused) = shift_everything(WITH_VARIABLES.as_bytes());
        assert!(
            refused.is_empty() && ["total", "weights", "const"].iter().all(|it| !text.contains(it)),
            "{text}"
        );
        for part in [
            "$str[2] = {65};",
            "0x7f0000000000; @!%q ld.global.nc.v4.u32 {%r0, %r1, %r2, %r3}, [%__variable+16]; }",
            "0x7f0000000004; mov.u64 %a, %__variable; }",
            "red.global.add.u32 [%__variable+4], 1;",
        ] {
            assert!(text.contains(part), "{part} is not in {text}");
        }
    }

    /// `GREENROOM_PTX_FILES` may list more files to check, as `PATH` lists folders.
    #[test]
    #[ignore = "needs ptxas"]
    fn rewritten_modules_assemble() {
        let listed = std::env::var_os("GREENROOM_PTX_FILES");
        let files = listed.iter().flat_map(std::env::split_paths).map(|path| std::fs::read(path).unwrap());
        for text in [
            include_str!("builtin.ptx"),
            include_str!("counter.ptx"),
            include_str!("strided.ptx"),
            include_str!("table.ptx"),
            WITH_VARIABLES,
        ]
        .map(Vec::from)
        .into_iter()
        .chain(files)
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
