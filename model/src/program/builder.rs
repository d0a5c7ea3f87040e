//! Writing a program down.

use std::collections::HashSet;
use std::ops::{Bound, RangeBounds};
use std::panic::Location;
use std::sync::Arc;

use super::narrowing::CounterLimit;
use super::slice::Windows;
use super::{
    Array, ArrayInfo, ArrayShape, Body, Counter, CustomCallSite, Definition, Grid, Index, Kernel, KernelArg,
    Launch, List, MatmulOptions, Op, Output, Owner, Parameter, Program, ScalarInfo, ScalarInput, Slices,
    Step, Storage, Value, values_of,
};
use crate::backend::Access;
use crate::error::ensure;
use crate::{Element, ElementType, Error, Result, Scalar, Shape, host_memory};

/// A [`Shape`], text such as `"f32[2,3]"`, or the result of making a shape.
pub trait IntoShape {
    /// The shape.
    fn into_shape(self) -> Result<Shape>;
}

macro_rules! shapes {
    ($($from:ty => |$shape:ident| $result:expr),+) => {$(
        impl IntoShape for $from {
            fn into_shape(self) -> Result<Shape> {
                let $shape = self;
                $result
            }
        }
    )+};
}

shapes!(
    Shape => |shape| Ok(shape),
    &Shape => |shape| Ok(shape.clone()),
    Result<Shape> => |result| result,
    &str => |text| text.parse(),
    String => |text| text.parse(),
    &String => |text| text.parse()
);

/// Collects the arrays and steps of a [`Program`].
///
/// Steps act as if they ran in the order that they are added; those that share no written memory
/// run side by side. Nothing fails here: [`build`](Self::build) reports the first mistake, with
/// its step and source line.
#[derive(Debug)]
pub struct Builder {
    /// Its `body` is the innermost open one.
    definition: Definition,
    depth: usize,
    /// The inputs that are outputs too.
    aliased: HashSet<Array>,
    /// Fill the outputs that cannot be the very array that was asked for.
    final_copies: Vec<Step>,
    error: Option<Error>,
}

/// Arrays and scalars.
impl Builder {
    pub(super) fn new(name: &str) -> Self {
        Self::resume(Definition {
            owner: Owner::new(),
            heritage: Default::default(),
            name: name.into(),
            arrays: Vec::new(),
            scalars: Vec::new(),
            counters: Vec::new(),
            parameters: Vec::new(),
            outputs: Vec::new(),
            body: Body::default(),
        })
    }

    pub(super) fn resume(mut definition: Definition) -> Self {
        let aliased = definition.outputs.iter().map(|output| output.array).collect();
        definition.body.steps.clear();
        Self { definition, depth: 0, aliased, final_copies: Vec::new(), error: None }
    }

    /// Declares the next argument: a buffer. If a step writes it and the caller does not donate
    /// it, the execution works on a copy.
    #[track_caller]
    pub fn input(&mut self, shape: impl Into<ArrayShape>) -> Array {
        let array = self.declare(shape, Storage::Input);
        self.definition.parameters.push(array.into());
        array
    }

    /// Declares the next argument: any number of type `T`.
    pub fn scalar<T: Element>(&mut self) -> ScalarInput {
        self.scalar_of(T::TYPE)
    }

    /// Declares the next argument: any number of the given type.
    pub fn scalar_of(&mut self, element_type: ElementType) -> ScalarInput {
        let range = element_type.is_integer().then(|| values_of(element_type));
        let scalar = ScalarInput { owner: self.definition.owner, index: self.definition.scalars.len() };
        self.definition.scalars.push(ScalarInfo { name: None, element_type, range });
        self.definition.parameters.push(scalar.into());
        scalar
    }

    /// Declares the next argument: an integer. An execution with one outside `range` is refused.
    pub fn scalar_in<T: Element + Into<i128>>(&mut self, range: impl RangeBounds<T>) -> ScalarInput {
        let end = |bound: Bound<&T>, inwards: i128, open: i128| match bound {
            Bound::Included(&value) => value.into(),
            Bound::Excluded(&value) => value.into() + inwards,
            Bound::Unbounded => open,
        };
        let (least, most) = values_of(T::TYPE).into_inner();
        let scalar = self.scalar::<T>();
        self.definition.scalars[scalar.index].range =
            Some(end(range.start_bound(), 1, least)..=end(range.end_bound(), -1, most));
        scalar
    }

    /// Declares a read-only array, with its values in row-major order.
    #[track_caller]
    pub fn constant<T: Element>(&mut self, values: &[T], dims: impl AsRef<[usize]>) -> Array {
        self.constant_bytes(bytemuck::cast_slice(values), Shape::of::<T>(dims))
    }

    /// Declares a read-only array, with its bytes as they lie on a device.
    #[track_caller]
    pub fn constant_bytes(&mut self, bytes: &[u8], shape: impl IntoShape) -> Array {
        let bytes = self.share(bytes, "a constant");
        let array = self.declare(shape.into_shape(), Storage::Constant(bytes));
        self.check(super::validate::declaration(&self.definition, array));
        array
    }

    /// Declares scratch memory, which starts out holding nothing. One that is declared inside a
    /// loop, an arm or another nested step exists only there, afresh each time.
    #[track_caller]
    pub fn temporary(&mut self, shape: impl Into<ArrayShape>) -> Array {
        let array = self.declare(shape, Storage::Temporary);
        self.definition.body.temporaries.push(array);
        array
    }

    /// Declares a [temporary](Self::temporary) in pinned host memory, which takes none of the device's.
    ///
    /// Only launches, copies and fills may use it. They reach it over the host's link, which is slow.
    #[track_caller]
    pub fn pinned_temporary(&mut self, shape: impl Into<ArrayShape>) -> Array {
        let array = self.temporary(shape);
        self.definition.arrays[array.index].is_pinned = true;
        array
    }

    /// Declares the next result: a new buffer for steps to write.
    #[track_caller]
    pub fn new_output(&mut self, shape: impl Into<ArrayShape>) -> Array {
        let array = self.declare(shape, Storage::Output);
        self.definition.outputs.push(Output { array, must_alias: false });
        array
    }

    /// Makes the next result what `array` holds when the program ends.
    ///
    /// An input's result aliases it: donating the input reuses its memory. A temporary becomes a
    /// new buffer. A constant, a view, a pinned temporary or an array that is already a result is copied.
    #[track_caller]
    pub fn output(&mut self, mut array: Array) {
        let Some(info) = self.check(self.definition.array(array).cloned()) else { return };
        match info.storage {
            Storage::Temporary if !info.is_pinned => {
                self.definition.arrays[array.index].storage = Storage::Output
            }
            Storage::Input if self.aliased.insert(array) => {}
            _ => {
                let from = array;
                array =
                    self.declare(ArrayShape { shape: Ok(info.shape), sizes: info.sizes }, Storage::Output);
                self.final_copies.push(located(Op::Copy { from, to: array }));
            }
        }
        self.definition.outputs.push(Output { array, must_alias: false });
    }

    /// Like [`output`](Self::output) of an input, but an execution that does not donate that input
    /// is refused instead of paying for a copy.
    #[track_caller]
    pub fn output_must_alias(&mut self, input: Array) {
        self.aliased.insert(input);
        self.definition.outputs.push(Output { array: input, must_alias: true });
    }

    /// The memory of `array` from `byte_offset` on, seen with another shape or element type. If `array`
    /// has run-time sizes, the view covers all of it and takes them over.
    #[track_caller]
    pub fn view(&mut self, array: Array, byte_offset: usize, shape: impl IntoShape) -> Array {
        let view = self.declare(shape.into_shape(), Storage::View { of: array, offset: byte_offset });
        let inside = super::validate::view_fits(&self.definition, view);
        if self.check(inside).is_some() {
            let arrays = &mut self.definition.arrays;
            let (of, offset) = match arrays[array.index].storage {
                Storage::View { of, offset } => (of, offset + byte_offset),
                _ => (array, byte_offset),
            };
            arrays[view.index].storage = Storage::View { of, offset };
            let sizes = arrays[of.index].sizes_of_view(offset, &arrays[view.index].shape);
            self.definition.arrays[view.index].sizes = self.check(sizes).unwrap_or_default();
        }
        view
    }

    /// The elements of `array`, in memory order, with other dimensions.
    #[track_caller]
    pub fn reshape(&mut self, array: Array, dims: impl AsRef<[usize]>) -> Array {
        let shape = self.shape(array).and_then(|old| {
            let new = Shape::new(old.element_type(), dims)?;
            ensure!(new.element_count() == old.element_count(), "{old} cannot be reshaped to {new}");
            Ok(new)
        });
        self.view(array, 0, shape)
    }

    /// A matrix, or a batch of them, with rows and columns swapped. Nothing moves.
    #[track_caller]
    pub fn transposed(&mut self, array: Array) -> Array {
        let shape = self.shape(array).and_then(|old| {
            ensure!(old.rank() >= 2, "{old} is not a matrix, so it cannot be transposed");
            let rows = old.rank() - 2;
            let swap = |dim: usize| if dim < rows { dim } else { 2 * rows + 1 - dim };
            let dims: Vec<_> = (0..old.rank()).map(|dim| old.dims()[swap(dim)]).collect();
            let layout: Vec<_> = old.layout().iter().copied().map(swap).collect();
            Shape::new(old.element_type(), dims)?.with_layout(layout)
        });
        self.view(array, 0, shape)
    }

    /// Names an array or a run-time scalar, for errors, findings and dumps.
    #[track_caller]
    pub fn name(&mut self, what: impl Into<Parameter>, name: &str) {
        let definition = &mut self.definition;
        let named = match what.into() {
            Parameter::Buffer(array) => {
                definition.array(array).map(drop).map(|()| &mut definition.arrays[array.index].name)
            }
            Parameter::Scalar(scalar) => {
                definition.scalar(scalar).map(drop).map(|()| &mut definition.scalars[scalar.index].name)
            }
        };
        let named = named.map(|slot| *slot = Some(name.into()));
        self.check(named);
    }

    /// The shape of an array, with any run-time sizes at their bounds, unless it is another builder's.
    pub fn shape(&self, array: Array) -> Result<Shape> {
        Ok(self.definition.array(array)?.shape.clone())
    }

    #[track_caller]
    pub(super) fn declare(&mut self, shape: impl Into<ArrayShape>, storage: Storage) -> Array {
        let ArrayShape { shape, sizes } = shape.into();
        let shape = self.check(shape).unwrap_or_else(|| Shape::scalar(ElementType::U8));
        self.definition.arrays.push(ArrayInfo { name: None, shape, sizes, storage, is_pinned: false });
        Array { owner: self.definition.owner, index: self.definition.arrays.len() - 1 }
    }

    pub(super) fn sizes(&self, array: Array) -> &[super::RunTimeSize] {
        self.definition.array(array).map_or(&[], |info| &info.sizes)
    }

    /// The most that an integer scalar can be, as a size.
    pub(super) fn most_of(&self, scalar: ScalarInput) -> usize {
        let range = self.definition.scalar(scalar).ok().and_then(|info| info.range.as_ref());
        range.map_or(usize::MAX, |range| (*range.end()).clamp(0, usize::MAX as i128) as usize)
    }

    #[track_caller]
    fn share(&mut self, bytes: &[u8], what: &str) -> Arc<[u8]> {
        self.check(host_memory::shared(bytes).map_err(|error| error.context(what))).unwrap_or_default()
    }

    /// Keeps the first error for `build`.
    #[track_caller]
    fn check<T>(&mut self, result: Result<T>) -> Option<T> {
        if let (Err(error), None) = (&result, &self.error) {
            let context = format_args!("program {:?}", self.definition.name);
            self.error = Some(error.clone().context(context).at(Location::caller()));
        }
        result.ok()
    }
}

#[track_caller]
fn located(op: Op) -> Step {
    Step { op, location: Some(Location::caller()) }
}

/// Steps.
impl Builder {
    /// Runs a kernel. `args` is a tuple, an array, a slice or a `Vec`, with an [`Array`] for each
    /// pointer (`None` for null, or a `Vec` of them for a table of pointers), a number, [`ScalarInput`] or [`Counter`] for each scalar, and a
    /// [`Struct`](super::Struct) for each struct.
    ///
    /// # Safety
    /// With this grid and these arguments, and for every value that the scalars and counters among
    /// them may take in any run, whatever steps are around it, the kernel touches only the arrays that it is given and only as its
    /// [`Param`](super::Param)s say. It keeps the rules of [`Grid::start_early`], if the grid asks for
    /// that. The simulator checks these claims on every run, except that a read of an `Out` array
    /// shows only where nothing has written it.
    #[track_caller]
    pub unsafe fn launch(&mut self, kernel: &Kernel, grid: Grid, args: impl List<KernelArg>) {
        self.push(Op::Launch(Box::new(Launch { kernel: kernel.clone(), grid, args: args.into_items() })));
    }

    /// Copies an array to one of the same shape, dimensions of size 1 aside. They may overlap.
    #[track_caller]
    pub fn copy(&mut self, from: Array, to: Array) {
        self.push(Op::Copy { from, to });
    }

    /// Sets every element to a constant, a run-time scalar or a counter.
    #[track_caller]
    pub fn fill(&mut self, array: Array, value: impl Into<Value>) {
        self.push(Op::Fill { array, value: value.into() });
    }

    /// Sets every byte to zero, whatever the element type.
    #[track_caller]
    pub fn clear(&mut self, array: Array) {
        // A view of bytes could not keep several run-time sizes.
        if let Some(info) = self.definition.array(array).ok().filter(|info| !info.sizes.is_empty())
            && let Ok(zero) = Scalar::from_bits(info.shape.element_type(), 0)
        {
            return self.fill(array, zero);
        }
        let shape = self.shape(array).and_then(|shape| Shape::of::<u8>([shape.byte_size()]));
        let bytes = self.view(array, 0, shape);
        self.fill(bytes, 0u8);
    }

    /// Computes `out = lhs × rhs`, for `[m,k]` and `[k,n]` matrices of `f16`, `bf16`, `f32` or `f64`.
    ///
    /// Leading dimensions are a batch, and an input without them serves the whole batch. An input
    /// may be [`transposed`](Self::transposed). `out` is row-major, of the inputs' type or of `f32`
    /// for 16-bit inputs.
    #[track_caller]
    pub fn matmul(&mut self, lhs: Array, rhs: Array, out: Array) {
        self.matmul_with(lhs, rhs, out, MatmulOptions::default());
    }

    /// As [`matmul`](Self::matmul), with options.
    #[track_caller]
    pub fn matmul_with(&mut self, lhs: Array, rhs: Array, out: Array, options: MatmulOptions) {
        self.push(Op::Matmul { lhs, rhs, bias: options.bias, out, tf32: options.tf32 });
    }

    /// Calls the function that the client has registered as `name` when the program loads.
    ///
    /// # Safety
    /// Given arrays of these shapes and these attributes, that function touches only the arrays,
    /// and only as each [`Access`] says. The simulator checks this claim for its stand-in.
    #[track_caller]
    pub unsafe fn custom_call(
        &mut self,
        name: &str,
        arguments: impl IntoIterator<Item = (Array, Access)>,
        attributes: &[u8],
    ) {
        let attributes = self.share(attributes, "the attributes of a custom call");
        let arguments = arguments.into_iter().collect();
        self.push(Op::CustomCall(CustomCallSite { name: name.into(), arguments, attributes }));
    }

    /// Calls the function of this name in one of the device's libraries. Where the device has none for
    /// arrays of these shapes, `fallback` runs instead. Loading makes the choice.
    ///
    /// # Safety
    /// Each [`Access`] is the one that the function documents, and no argument that it writes overlaps another.
    #[track_caller]
    pub unsafe fn library_call(
        &mut self,
        name: &str,
        arguments: impl IntoIterator<Item = (Array, Access)>,
        fallback: impl FnOnce(&mut Self),
    ) {
        let arguments = arguments.into_iter().collect();
        let call = Box::new(CustomCallSite { name: name.into(), arguments, attributes: Default::default() });
        let fallback = self.nested(fallback);
        self.push(Op::LibraryCall { call, fallback });
    }

    /// Groups steps under a name, which labels them in traces and findings.
    #[track_caller]
    pub fn sequence(&mut self, name: &str, body: impl FnOnce(&mut Self)) {
        let body = self.nested(body);
        self.push(Op::Sequence { name: name.into(), body });
    }

    /// Runs `body` `count` times with the counter at 0, 1 and so on; not at all if `count` is zero
    /// or less. `count` is any [`Index`], and is read once.
    #[track_caller]
    pub fn repeat(&mut self, count: impl Into<Index>, body: impl FnOnce(&mut Self, Counter)) {
        let count = count.into();
        let counter = Counter { owner: self.definition.owner, index: self.definition.counters.len() };
        // Validation reports a count that names nothing.
        self.definition.counters.push(self.definition.most_iterations(&count).unwrap_or(0));
        let body = self.nested(|p| body(p, counter));
        if count.source.is_none() && count.start > CounterLimit::LEAST.into() {
            let limit = CounterLimit::of(&self.definition, counter, &body);
            self.check(limit.map_or(Ok(()), |limit| limit.check(count.start)));
        }
        self.push(Op::Repeat { count, counter, body });
    }

    /// Runs `body` for as long as `condition`, one `bool` or integer, is not zero. It is read
    /// before each iteration, and `body` must write it.
    #[track_caller]
    pub fn repeat_while(&mut self, condition: Array, body: impl FnOnce(&mut Self)) {
        let body = self.nested(body);
        self.push(Op::While { condition, body });
    }

    /// Runs the one of `arm_count` arms that `index` picks; the last if it is out of range,
    /// negative included. `arm` is called to write down each arm, with its number.
    #[track_caller]
    pub fn branch(
        &mut self,
        index: impl Into<Index>,
        arm_count: usize,
        mut arm: impl FnMut(&mut Self, usize),
    ) {
        let arms = (0..arm_count.min(Program::MAX_STEPS + 1)).map(|n| self.nested(|p| arm(p, n))).collect();
        self.push(Op::Branch { index: index.into(), arms });
    }

    /// Runs `then` if `condition`, a `bool` or an integer, is not zero, and `otherwise` if it is.
    #[track_caller]
    pub fn if_else(
        &mut self,
        condition: impl Into<Index>,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        let then = self.nested(then);
        let arms = vec![self.nested(otherwise), then];
        self.push(Op::Branch { index: condition.into(), arms });
    }

    /// Gives `body` a window on each [`Slice`](super::Slice). Writes to a window land in the array
    /// that it is on. Offsets are read once, when this step starts.
    ///
    /// ```
    /// # let mut p = greenroom_model::Program::builder("reverse");
    /// let (x, y) = (p.input("f32[10,64]"), p.new_output("f32[10,64]"));
    /// p.repeat(10, |p, i| {
    ///     p.sliced((x.row(i), y.row(9 - i)), |p, (from, to)| p.copy(from, to));
    /// });
    /// # p.build().unwrap();
    /// ```
    #[track_caller]
    pub fn sliced<S: Slices>(&mut self, slices: S, body: impl FnOnce(&mut Self, S::Arrays)) {
        let mut windows = Windows::default();
        let arrays = slices.open(self, &mut windows);
        let body = self.nested(|p| body(p, arrays));
        self.push(Op::Sliced { windows: windows.0, body });
    }

    /// Writes down steps and returns them as one, instead of adding them. It makes the
    /// replacements in [`Program::transform`].
    #[track_caller]
    #[must_use]
    pub fn record(&mut self, body: impl FnOnce(&mut Self)) -> Step {
        let mut body = self.nested(body);
        match body.steps.len() {
            1 if body.temporaries.is_empty() => body.steps.remove(0),
            _ => located(Op::Sequence { name: "".into(), body }),
        }
    }

    /// Adds a step that this builder recorded, or that the program being transformed holds.
    pub fn add(&mut self, step: Step) {
        self.definition.body.steps.push(step);
    }

    /// Checks the program.
    pub fn build(self) -> Result<Program> {
        self.finish(Vec::new())
    }

    #[track_caller]
    pub(super) fn push(&mut self, op: Op) {
        self.add(located(op));
    }

    #[track_caller]
    fn nested(&mut self, write: impl FnOnce(&mut Self)) -> Body {
        // Stopping here keeps a runaway recursion off the stack.
        if self.check(super::validate::nesting(self.depth + 1)).is_none() {
            return Body::default();
        }
        let outer = std::mem::take(&mut self.definition.body);
        self.depth += 1;
        write(self);
        self.depth = self.depth.saturating_sub(1);
        self.close_body(outer)
    }

    fn close_body(&mut self, outer: Body) -> Body {
        let mut body = std::mem::replace(&mut self.definition.body, outer);
        let is_temporary = |info: &ArrayInfo| matches!(info.storage, Storage::Temporary);
        body.temporaries.retain(|&array| self.definition.array(array).is_ok_and(is_temporary));
        // Many bodies have one step, and would keep room for four as long as the program lasts.
        body.steps.shrink_to_fit();
        body
    }

    /// Refuses a mistake so far, or steps that a transform added to no body.
    pub(super) fn check_idle(&self) -> Result<()> {
        self.error.clone().map_or(Ok(()), Err)?;
        ensure!(
            self.definition.body.steps.is_empty(),
            "a transform must add its steps inside `Builder::record`, and use the step that it returns"
        );
        Ok(())
    }

    pub(super) fn finish(mut self, steps: Vec<Step>) -> Result<Program> {
        self.error.take().map_or(Ok(()), Err)?;
        let mut body = self.close_body(Body::default());
        body.steps.extend(steps.into_iter().chain(self.final_copies));
        Program::checked(Definition { body, ..self.definition })
    }
}
