//! Loading a program on one device.

use std::sync::Arc;

use crate::backend::{Action, Image, KernelId, Matmul, MatmulId, Node, Operand, VIEW_ALIGNMENT};
use crate::error::Caller;
use crate::plan::{Constants, ModuleUse, Plan, Stage, Target, VariableUse};
use crate::program::Program;
use crate::program::kernel::rebase;
use crate::runtime::{Loaded, Resources};
use crate::state::Slot;
use crate::{Buffer, Device, Module, Result, Shape};

/// Up to this size the constants are gathered on the host, which saves a transfer for each.
const MOST_GATHERED_BYTES: usize = 1 << 20;

impl Loaded {
    pub(super) fn new(device: &Device, program: &Program, graphs: bool, at: Caller) -> Result<Arc<Self>> {
        device.check_callable()?;
        device.with(|core| core.check_alive())??;
        let (state, runtime) = (device.state(), &device.runtime);
        runtime.run_ready_unloads();
        let description = device.description();
        let uses_libraries = crate::env::libraries()?;
        let library_function = |name: &str, shapes: &[Shape]| {
            let found = uses_libraries.then(|| state.backend.library_function(name, shapes))?;
            found.inspect_err(|error| tracing::debug!(name, %error, "a library call falls back")).ok()
        };
        let mut plan = Plan::new(
            program,
            &Target {
                device: description,
                graphs,
                conditional_nodes: description.capabilities.conditional_nodes
                    && runtime.options.conditional_nodes,
                mock_collectives: runtime.options.cluster.mock_collectives,
                custom_calls: &|name| runtime.custom_calls.lock().get(name).cloned(),
                library_functions: &library_function,
            },
        )?;
        let _span = tracing::debug_span!("load", program = &*plan.name, %device).entered();

        let mut held = Resources {
            device: device.clone(),
            location: at,
            modules: Vec::new(),
            matmuls: Vec::new(),
            key: None,
            may_have_run: false.into(),
        };
        let modules = plan.modules.iter().map(|code| ready(device, code, at)).collect::<Result<Vec<_>>>()?;
        let cubins = device.compile_modules(&modules);
        for (module, cubin) in modules.iter().zip(&cubins) {
            let image = cubin.as_deref().map_or(module.image(), Image::Cubin);
            held.modules.push(device.acquire_image(module, image, at)?);
        }
        let (variables, operands) = load_variables(&plan, &mut held)?;
        let kernels = plan.kernels.iter().map(|kernel| {
            let loaded = state.backend.load_kernel(held.modules[kernel.module], &kernel.name, &kernel.launch);
            loaded.map_err(|error| error.context(format_args!("in the kernel {}", kernel.name)))
        });
        let kernels = kernels.collect::<Result<Vec<_>>>()?;
        for matmul in &plan.matmuls {
            // Any argument may be a view, which is less aligned than our own memory.
            let alignment = matmul.alignment.min(VIEW_ALIGNMENT);
            held.matmuls.push(state.backend.prepare_matmul(&Matmul { alignment, ..*matmul })?);
        }

        let mut sections = Vec::from_iter(plan.sections.iter_mut().map(|it| std::mem::take(&mut it.nodes)));
        for node in sections.iter_mut().flatten() {
            link(node, (&kernels, &operands), &held.matmuls, description.capabilities.stand_ins)?;
        }
        let constants = upload_constants(device, &mut plan)?.map(|it| (it.handle, it.shape.byte_size()));
        let key = *held.key.insert(state.graphs.lock().add_program(sections));
        let is_host_driven = !plan.stages.iter().all(|stage| matches!(stage, Stage::Section(_)));
        let arena_name = format!("temporaries of {}", plan.name).into();
        Ok(Arc::new(Self { plan, key, constants, variables, arena_name, is_host_driven, resources: held }))
    }
}

fn ready(device: &Device, code: &ModuleUse, at: Caller) -> Result<Module> {
    match code {
        ModuleUse::Ready(module) => Ok(module.clone()),
        ModuleUse::Excerpt { text, of } => {
            let address_of = |variable| Ok(device.load_variable(of, variable, at)?.region?.address);
            Module::from_ptx(rebase(text, of.variables(), address_of)?)
        }
    }
}

/// The variables that a kernel reaches in another module than its own.
type Shared = Vec<Operand>;

/// The slots that order a run on the plan's variables, and what each kernel shares.
fn load_variables(plan: &Plan, held: &mut Resources) -> Result<(Box<[Slot<'static>]>, Vec<Shared>)> {
    let (mut slots, mut regions) = (Vec::new(), Vec::new());
    for VariableUse { module, index, is_written } in &plan.variables {
        held.modules.push(held.device.acquire_module(module, held.location)?);
        let loaded = held.device.load_variable(module, *index, held.location)?;
        if !module.variables().all[*index].is_fixed {
            slots.push(Slot::Variable { buffer: loaded.buffer, is_written: *is_written });
        }
        regions.push(loaded.region.ok());
    }
    let shared = plan.kernels.iter().map(|kernel| {
        let uses = kernel.variables.iter().filter(|_| kernel.is_rewritten);
        uses.filter_map(|&(variable, access)| {
            Some(Operand::new(regions[variable]?, access, Operand::VARIABLE))
        })
        .collect()
    });
    Ok((slots.into(), shared.collect()))
}

/// Replaces the plan's numbers for kernels and matrix products with the backend's ids.
fn link(
    node: &mut Node,
    (kernels, shared): (&[KernelId], &[Shared]),
    matmuls: &[MatmulId],
    stand_ins: bool,
) -> Result<()> {
    match &mut node.command.action {
        Action::Launch(launch) => {
            node.command.operands.extend_from_slice(&shared[launch.kernel.0 as usize]);
            launch.kernel = kernels[launch.kernel.0 as usize];
        }
        Action::Matmul(matmul) => *matmul = matmuls[matmul.0 as usize],
        Action::Custom { call, .. } => call.check_runs_on(stand_ins)?,
        _ => {}
    }
    Ok(())
}

fn upload_constants(device: &Device, plan: &mut Plan) -> Result<Option<Buffer>> {
    let name = format!("constants of {}", plan.name);
    let Some(buffer) = start_upload(std::mem::take(&mut plan.constants), device, &name)? else {
        return Ok(None);
    };
    // Poisoned constants would fail every run, so a failure must fail the load instead.
    buffer.ready().op().and_then(|op| op.block_until(None)).transpose()?;
    Ok(Some(buffer))
}

/// Starts to fill the buffer of a program's constants, if it has any.
#[track_caller]
fn start_upload(constants: Constants, device: &Device, name: &str) -> Result<Option<Buffer>> {
    let (len, pieces) = (constants.byte_size(), constants.into_pieces());
    let (memory, shape) = (device.memory(), Shape::of_bytes(len));
    if len <= MOST_GATHERED_BYTES {
        let mut all = vec![0; len];
        pieces.iter().for_each(|(bytes, offset)| all[*offset..][..bytes.len()].copy_from_slice(bytes));
        return if all.is_empty() {
            Ok(None)
        } else {
            memory.upload_as(&shape).named(name).copy(&all).map(Some)
        };
    }
    let (manager, mut buffers) = memory.transfer_manager(&[shape])?;
    for (bytes, offset) in pieces {
        match offset + bytes.len() == len {
            true => manager.write_last_chunk(0, offset, bytes)?,
            false => manager.write_chunk(0, offset, bytes)?,
        };
    }
    Ok(buffers.pop().map(|buffer| buffer.named(name)))
}
