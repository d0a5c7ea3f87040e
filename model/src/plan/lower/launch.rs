//! Kernel launches, the user's and the built-in ones.

use std::sync::Arc;

use super::Lowerer;
use super::opaque::Operands;
use crate::Result;
use crate::backend::{self, Access, Action, KernelId, Offset, Window};
use crate::error::ensure;
use crate::plan::bind::Field;
use crate::plan::builtin::{MOST_BLOCKS, grid_for, threads_for};
use crate::plan::number::{Base, DeviceTerm, Location, Number, Use};
use crate::plan::rewrite::{Shift, term_words};
use crate::plan::sizes::{Formula, Size};
use crate::program::kernel::Declared;
use crate::program::validate::struct_layout;
use crate::program::{self, Extent, Grid, Kernel, KernelArg, Launch, Strategy};

/// Where a launch's [`Operands`] go among its parameters.
struct Layout<'a> {
    kernel: &'a Kernel,
    grid: Grid,
    /// With nothing but raw struct bytes filled in.
    parameters: Vec<u8>,
    /// The offset of each pointer.
    pointers: Vec<u32>,
    /// The offset and width of each value.
    values: Vec<(u32, u8)>,
    /// What the kernel reaches through tables.
    indirect: Vec<Use>,
    /// The slot that gives the blocks along x, of which the grid then has the bound.
    blocks_slot: Option<usize>,
}

pub(super) struct Arguments<'a> {
    layout: Layout<'a>,
    operands: Operands,
}

impl<'a> Arguments<'a> {
    pub fn new(kernel: &'a Kernel, grid: Grid) -> Self {
        let parameters = vec![0; kernel.entry().parameters.last().map_or(0, Declared::end) as usize];
        let (pointers, values, indirect, blocks_slot) = Default::default();
        let layout = Layout { kernel, grid, parameters, pointers, values, indirect, blocks_slot };
        // Exact, because shrinking it later would leave a small hole in the heap for each step.
        let uses = Vec::with_capacity(kernel.params().iter().filter_map(|param| param.access()).count());
        Self { layout, operands: Operands { uses, values: Vec::new() } }
    }

    /// For one of our own kernels.
    fn of_words(
        kernel: &'a Kernel,
        grid: Grid,
        pointers: impl IntoIterator<Item = Location>,
        values: impl IntoIterator<Item = Number>,
    ) -> Self {
        let mut arguments = Self::new(kernel, grid);
        let accesses = kernel.params().iter().filter_map(|param| param.access());
        for (position, (pointer, access)) in pointers.into_iter().zip(accesses).enumerate() {
            arguments.pointer(position as u32 * 8, pointer.used(access, position));
        }
        for (position, value) in (arguments.operands.uses.len() as u32..).zip(values) {
            arguments.value(position * 8, 8, value);
        }
        arguments
    }

    pub fn pointer(&mut self, offset: u32, used: Use) {
        self.layout.pointers.push(offset);
        self.operands.uses.push(used);
    }

    pub fn value(&mut self, offset: u32, width: usize, value: Number) {
        self.layout.values.push((offset, width as u8));
        self.operands.values.push(value);
    }
}

impl Layout<'_> {
    /// The offset and width of each of [`Operands::numbers`].
    fn places(&self) -> impl Iterator<Item = (u32, u8)> {
        self.pointers.iter().map(|&offset| (offset, 8)).chain(self.values.iter().copied())
    }
}

/// The uses that float. A launch reads their terms, in order, through the operands that follow both lists.
fn windows(uses: &[Use], indirect: &[Use]) -> Option<Arc<[Window]>> {
    let mut term_operands = uses.len() + indirect.len()..;
    let window = |(operand, used): (usize, &Use)| {
        let offset =
            |(&DeviceTerm { element_type, ramp, .. }, operand)| Offset { operand, element_type, ramp };
        let offsets = used.at.start.device.iter().zip(&mut term_operands).map(offset).collect();
        Window { operand, len: used.at.len, offsets }
    };
    let windows = Vec::from_iter(uses.iter().enumerate().filter(|(_, used)| used.at.floats()).map(window));
    (!windows.is_empty()).then(|| windows.into())
}

impl Lowerer<'_> {
    pub(super) fn launch(&mut self, launch: &Launch) -> Result<()> {
        let kernel = &launch.kernel;
        kernel.module().check_runs_on(self.target.device)?;
        // The user cannot know to wait for the kernels that we put in front.
        let is_prepared = self.has_dense_copies || launch.tables().next().is_some();
        let grid = Grid { starts_early: launch.grid.starts_early && !is_prepared, ..launch.grid };
        let mut arguments = Arguments::new(kernel, grid);
        for (position, (arg, declared)) in launch.args.iter().zip(&kernel.entry().parameters).enumerate() {
            match (arg, kernel.params()[position].access()) {
                (KernelArg::Array(array), Some(access)) => {
                    arguments.pointer(declared.offset, self.locate(*array)?.used(access, position));
                }
                (KernelArg::TensorMap(map, array), Some(access)) => {
                    let (encoded, at) = (map.encode(self.shape(*array))?, self.locate(*array)?);
                    ensure!(
                        at.start.alignment() >= 16,
                        "argument {position}: a tensor map's array must start at a multiple of 16 bytes"
                    );
                    arguments.layout.parameters[declared.offset as usize..][..encoded.len()]
                        .copy_from_slice(&encoded);
                    arguments.pointer(declared.offset, at.used(access, position));
                }
                (KernelArg::Table(arrays), Some(access)) => {
                    let members =
                        arrays.iter().map(|&array| self.locate(array)).collect::<Result<Vec<_>>>()?;
                    arguments.pointer(declared.offset, self.table(&members)?.used(Access::Read, position));
                    arguments.layout.indirect.extend(members.into_iter().map(|it| it.used(access, position)));
                }
                (KernelArg::Value(value), _) => {
                    if let program::Value::Size(size) = *value {
                        declared
                            .check_sign(size)
                            .map_err(|it| it.context(format_args!("argument {position}")))?;
                    }
                    arguments.value(declared.offset, declared.size as usize, self.value(value))
                }
                (KernelArg::Struct(members), _) => {
                    for (bytes, field) in struct_layout(self.program, members) {
                        let offset = declared.offset + bytes.start as u32;
                        match field {
                            program::Field::Pointer(array, access) => {
                                arguments.pointer(offset, self.locate(*array)?.used(*access, position));
                            }
                            program::Field::Value(value) => {
                                arguments.value(offset, bytes.len(), self.value(value))
                            }
                            program::Field::Bytes(raw) => {
                                arguments.layout.parameters[offset as usize..][..raw.len()]
                                    .copy_from_slice(raw);
                            }
                        }
                    }
                }
                _ => {}
            }
        }
        self.dispatch(&arguments.layout, arguments.operands)
    }

    pub(super) fn builtin(
        &mut self,
        kernel: &Kernel,
        grid: Grid,
        pointers: impl IntoIterator<Item = Location>,
        values: impl IntoIterator<Item = Number>,
    ) -> Result<()> {
        self.launch_builtin(Arguments::of_words(kernel, grid, pointers, values))
    }

    /// As [`builtin`](Self::builtin), for a kernel that strides over `bytes`, at most `bound`, in pieces of `width`.
    pub(super) fn builtin_over(
        &mut self,
        kernel: &Kernel,
        (bytes, bound, width): (&Size, usize, usize),
        pointers: impl IntoIterator<Item = Location>,
        values: impl IntoIterator<Item = Number>,
    ) -> Result<()> {
        let mut arguments = Arguments::of_words(kernel, grid_for(bound / width), pointers, values);
        if !bytes.is_fixed() {
            let (divisor, most) = ((width * threads_for(bound / width)) as u64, MOST_BLOCKS as u64);
            arguments.layout.blocks_slot =
                Some(self.sizes.slot(Formula::Quotient { size: bytes.clone(), divisor, most }));
        }
        self.launch_builtin(arguments)
    }

    pub(super) fn launch_builtin(&mut self, mut arguments: Arguments<'_>) -> Result<()> {
        let sent = self.try_launch(&arguments.layout, &mut arguments.operands)?;
        ensure!(sent, "its windows depend on more device values than a kernel's parameters can describe");
        Ok(())
    }

    fn dispatch(&mut self, layout: &Layout<'_>, mut operands: Operands) -> Result<()> {
        let shifted = operands.numbers().any(|number| !number.device.is_empty());
        if !self.try_launch(layout, &mut operands)? {
            return self.opaque(operands, &mut |lowerer, mut operands| {
                lowerer.try_launch(layout, &mut operands).map(drop)
            });
        }
        if shifted {
            self.decide(Strategy::OffsetInKernel);
        }
        Ok(())
    }

    /// Writes the launch and takes `operands`, unless the kernel cannot be made to read its device terms.
    fn try_launch(&mut self, layout: &Layout<'_>, operands: &mut Operands) -> Result<bool> {
        let mut shifts = Vec::new();
        for (number, (offset, width)) in operands.numbers().zip(layout.places()) {
            shifts.extend(number.device.iter().map(|term| Shift {
                offset,
                width,
                element_type: term.element_type,
            }));
        }
        // The host encodes a tensor map, so a kernel cannot move it.
        let tensor_maps = layout.kernel.tensor_maps();
        if shifts.iter().any(|shift| tensor_maps.as_ref().is_some_and(|maps| maps.contains(&shift.offset))) {
            return Ok(false);
        }
        let limits = &self.target.device.limits;
        limits.check_parameters(layout.parameters.len())?;
        let gated = self
            .gate
            .as_ref()
            .and_then(|_| self.code.variant(layout.kernel, shifts.clone(), true, self.target.device));
        self.gate.take_if(|_| gated.is_none());
        // A gated copy may return without waiting, and so end before the kernels that it follows.
        let starts_early =
            layout.grid.starts_early && self.target.device.capabilities.early_starts && gated.is_none();
        let Some(variant) =
            gated.or_else(|| self.code.variant(layout.kernel, shifts, false, self.target.device))
        else {
            return Ok(false);
        };

        let mut launch = backend::Launch {
            kernel: KernelId(0),
            grid: [0; 3],
            block: limits.block_of(&layout.grid)?,
            cluster: layout.grid.cluster,
            tensor_maps,
            shared_bytes: layout.grid.shared_bytes,
            cooperative: layout.grid.cooperative,
            starts_early,
            parameters: layout.parameters.clone(),
            parameter_offsets: variant.parameter_offsets.clone(),
            windows: self
                .target
                .device
                .capabilities
                .checks
                .then(|| windows(&operands.uses, &layout.indirect))
                .flatten(),
        };
        launch.parameters.resize(variant.parameter_bytes, 0);
        let mut fields = Vec::with_capacity(operands.uses.len());
        let largest_grid = self.blocks(&layout.grid, &mut launch.grid, &mut fields)?;
        fields.extend(
            layout
                .blocks_slot
                .map(|slot| (Field::Grid { axis: 0, divisor: 1 }, Number::of(Base::Slot(slot)))),
        );
        launch.kernel = self.code.kernel(&variant, &launch, largest_grid);
        if largest_grid.contains(&0) {
            return Ok(true);
        }

        let mut set = |offset: u32, width: u8, number: Number| match number.as_constant() {
            Some(bits) => launch.parameters[offset as usize..][..width.into()]
                .copy_from_slice(&bits.to_le_bytes()[..width.into()]),
            None => fields.push((Field::Parameter { offset, width }, number)),
        };
        let mut term_offsets = variant.parameter_offsets.iter().skip(layout.kernel.params().len());
        let mut term_reads = Vec::new();
        for (number, (offset, width)) in operands.numbers().zip(layout.places()) {
            for (term, &at) in number.device.iter().zip(&mut term_offsets) {
                set(at, 8, term.at.start.clone());
                (1..)
                    .zip(term_words(term))
                    .for_each(|(index, word)| set(at + index * 8, 8, Number::constant(word)));
                term_reads.push(
                    term.at.clone().used(Access::Read, layout.kernel.params().len() + term_reads.len()),
                );
            }
            set(offset, width, Number { device: Default::default(), host: number.host.clone(), ..*number });
        }
        if let (Some(gate), Some(&at)) = (&self.gate, term_offsets.next()) {
            set(at, 8, gate.start.clone());
            term_reads.push(gate.clone().used(Access::Read, layout.kernel.params().len() + term_reads.len()));
        }
        let anchored =
            std::mem::take(&mut operands.uses).into_iter().map(|used| Use { at: used.at.anchored(), ..used });
        let mut uses: Vec<_> = anchored.chain(layout.indirect.iter().cloned()).collect();
        let entry_reads = term_reads.len() as u32;
        uses.append(&mut term_reads);
        uses.shrink_to_fit();
        fields.shrink_to_fit();
        self.command(Action::Launch(launch), fields, uses, &layout.kernel.entry().name);
        if let Some(item) = self.tape.present().last_mut() {
            item.entry_reads = entry_reads;
        }
        Ok(true)
    }

    /// Sets the axes that are fixed and adds fields for the rest. It returns the largest grid.
    fn blocks(
        &mut self,
        grid: &Grid,
        fixed: &mut [u32; 3],
        fields: &mut Vec<(Field, Number)>,
    ) -> Result<[u32; 3]> {
        let mut largest = [0; 3];
        for axis in 0..3 {
            let most = self.target.device.limits.grid[axis];
            match grid.blocks.0[axis] {
                Extent::Fixed(blocks) => {
                    fixed[axis] = self.target.device.limits.blocks_along(axis, blocks)?;
                    largest[axis] = fixed[axis];
                }
                Extent::Scalar { scalar, divisor } => {
                    let slot = self.scalar_slots[scalar.index];
                    let limit = i128::from(most) * i128::from(divisor);
                    let rule = self.scalar_rules[slot].as_mut().expect("every scalar has a rule");
                    rule.grid_limit = Some(rule.grid_limit.map_or(limit, |known| known.min(limit)));
                    let highest = rule.range.as_ref().map_or(limit, |range| (*range.end()).clamp(0, limit));
                    largest[axis] = (highest as u128).div_ceil(divisor.into()) as u32;
                    fields.push((Field::Grid { axis: axis as u8, divisor }, Number::of(Base::Slot(slot))));
                }
            }
        }
        Ok(largest)
    }
}
