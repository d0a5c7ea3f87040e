//! The model, as steps of a program: an embedding, one hidden layer, a softmax and Adam.
//!
//! This file stands alone, so that other examples can include it by `#[path]`. All weights lie in
//! one flat array, so one launch updates them and one collective sums their gradients.

use std::ops::Range;

use greenroom::Param::{In, InOut, Out, Scalar};
use greenroom::program::ScalarInput;
use greenroom::{Array, Builder, Grid, Kernel, Module, Result, Shape};
use rand::{Rng, RngExt};

/// The examples in a step.
pub const BATCH: usize = 64;
/// The characters that the network sees before the one that it predicts.
pub const CONTEXT: usize = 3;
const EMBEDDING: usize = 12;
const FEATURES: usize = CONTEXT * EMBEDDING;
const HIDDEN: usize = 56;
const MEAN_DECAY: f32 = 0.9;
const SQUARE_DECAY: f32 = 0.99;

const THREADS: u32 = 128;
/// These two are as in `kernels.cu`.
const TILE: usize = 4;
const WARP: usize = 32;

pub struct Network {
    classes: usize,
    embed: Kernel,
    embed_backward: Kernel,
    multiply: Kernel,
    sum_columns: Kernel,
    activate: Kernel,
    activate_backward: Kernel,
    cross_entropy: Kernel,
    adam: Kernel,
}

/// A part of the flat weights.
pub struct Tensor {
    pub name: &'static str,
    pub elements: Range<usize>,
    columns: usize,
    /// Its weights start between plus and minus this.
    spread: f32,
}

/// An array of `f32`, seen as a matrix.
#[derive(Clone, Copy)]
struct Matrix {
    array: Array,
    rows: usize,
    columns: usize,
    strides: [i32; 2],
}

impl Matrix {
    fn new(array: Array, rows: usize, columns: usize) -> Self {
        Self { array, rows, columns, strides: [columns as i32, 1] }
    }

    fn temporary(p: &mut Builder, name: &str, rows: usize, columns: usize) -> Self {
        let array = p.temporary(Shape::of::<f32>([rows, columns]));
        p.name(array, name);
        Self::new(array, rows, columns)
    }

    fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, strides: [self.strides[1], self.strides[0]], ..self }
    }

    fn size(self) -> i32 {
        (self.rows * self.columns) as i32
    }
}

struct Activations {
    features: Matrix,
    hidden: Matrix,
    logits: Matrix,
}

impl Network {
    pub fn new(classes: usize) -> Result<Self> {
        let module = Module::from_ptx(include_str!("kernels.ptx"))?;
        let multiply = [In, Scalar, Scalar, In, Scalar, Scalar, In, Out, Scalar, Scalar, Scalar];
        Ok(Self {
            classes,
            embed: module.kernel("embed", [In, In, Out, Scalar, Scalar])?,
            embed_backward: module.kernel("embed_backward", [In, In, InOut, Scalar, Scalar])?,
            multiply: module.kernel("multiply", multiply)?,
            sum_columns: module.kernel("sum_columns", [In, Out, Scalar, Scalar])?,
            activate: module.kernel("activate", [InOut, Scalar])?,
            activate_backward: module.kernel("activate_backward", [In, InOut, Scalar])?,
            cross_entropy: module.kernel("cross_entropy", [In, In, Out, Out, Scalar, Scalar])?,
            adam: module.kernel("adam", [InOut, InOut, InOut, In, Scalar, Scalar, Scalar, Scalar])?,
        })
    }

    pub fn tensors(&self) -> [Tensor; 5] {
        let mut end = 0;
        [
            ("embedding", self.classes, EMBEDDING, 1.0),
            ("hidden weights", FEATURES, HIDDEN, 0.25),
            ("hidden bias", 1, HIDDEN, 0.0),
            ("output weights", HIDDEN, self.classes, 0.1),
            ("output bias", 1, self.classes, 0.0),
        ]
        .map(|(name, rows, columns, spread)| {
            end += rows * columns;
            Tensor { name, elements: end - rows * columns..end, columns, spread }
        })
    }

    pub fn weight_count(&self) -> usize {
        let [.., last] = self.tensors();
        last.elements.end
    }

    pub fn initial_weights(&self, random: &mut impl Rng) -> Vec<f32> {
        let spreads =
            self.tensors().into_iter().flat_map(|tensor| tensor.elements.map(move |_| tensor.spread));
        spreads.map(|spread| spread * random.random_range(-1.0..1.0)).collect()
    }

    /// Declares an input with one value for each weight.
    pub fn weights_input(&self, p: &mut Builder, name: &str) -> Array {
        let input = p.input(Shape::of::<f32>([self.weight_count()]));
        p.name(input, name);
        input
    }

    /// Adds the steps that give the logits of the class after each of `rows` contexts.
    ///
    /// # Safety
    /// `weights` is a [`weights_input`](Self::weights_input). In every run, `contexts` holds
    /// `rows` × [`CONTEXT`] classes of this network, as `i32`.
    pub unsafe fn logits(&self, p: &mut Builder, weights: Array, contexts: Array, rows: usize) -> Array {
        let layers = self.split(p, weights);
        // SAFETY: the caller vouches for the contexts.
        unsafe { self.forward(p, layers, contexts, rows) }.logits.array
    }

    /// Adds the steps that give the loss of each example, and the gradients of the mean loss.
    ///
    /// # Safety
    /// As for [`logits`](Self::logits), and `targets` holds a class for each.
    pub unsafe fn losses_and_gradients(
        &self,
        p: &mut Builder,
        weights: Array,
        (contexts, targets): (Array, Array),
        rows: usize,
    ) -> [Array; 2] {
        let gradients = p.temporary(Shape::of::<f32>([self.weight_count()]));
        let losses = p.temporary(Shape::of::<f32>([rows]));
        let layers @ [_, hidden_weights, _, output_weights, _] = self.split(p, weights);
        let [d_embedding, d_hidden_weights, d_hidden_bias, d_output_weights, d_output_bias] =
            self.split(p, gradients);
        // SAFETY: the caller vouches for the contexts.
        let Activations { features, hidden, logits } = unsafe { self.forward(p, layers, contexts, rows) };

        let d_logits = Matrix::temporary(p, "d_logits", rows, self.classes);
        let args = (logits.array, targets, losses, d_logits.array, rows as i32, self.classes as i32);
        // SAFETY: each whole warp takes one row of these arrays, and each target is a class.
        unsafe { p.launch(&self.cross_entropy, Grid::cover(rows * WARP, THREADS), args) };

        let d_hidden = Matrix::temporary(p, "d_hidden", rows, HIDDEN);
        self.layer_backward(
            p,
            (hidden, output_weights),
            d_logits,
            [d_hidden, d_output_weights, d_output_bias],
        );
        let args = (hidden.array, d_hidden.array, hidden.size());
        // SAFETY: both arrays have this size.
        unsafe { p.launch(&self.activate_backward, Grid::cover(hidden.size(), THREADS), args) };

        let d_features = Matrix::temporary(p, "d_features", rows, FEATURES);
        self.layer_backward(
            p,
            (features, hidden_weights),
            d_hidden,
            [d_features, d_hidden_weights, d_hidden_bias],
        );
        p.clear(d_embedding.array);
        let args = (d_features.array, contexts, d_embedding.array, EMBEDDING as i32, (rows * CONTEXT) as i32);
        // SAFETY: `d_features` has a row of this width for each token, and each token is a class.
        unsafe { p.launch(&self.embed_backward, Grid::new(1, EMBEDDING), args) };
        [losses, gradients]
    }

    /// Adds a step that gives a multiple of the gradients.
    ///
    /// # Safety
    /// The array has one `f32` for each weight.
    #[allow(dead_code, reason = "only the data_parallel example scales them")]
    pub unsafe fn scaled(&self, p: &mut Builder, gradients: Array, factor: f32) -> Array {
        let (factor, count) = (Matrix::new(p.constant(&[factor], [1]), 1, 1), self.weight_count());
        let scaled = Matrix::temporary(p, "scaled gradients", 1, count);
        self.product(p, factor, Matrix::new(gradients, 1, count), None, scaled);
        scaled.array
    }

    /// Adds a step of Adam, in place. `rate` takes a [`corrected_rate`].
    ///
    /// # Safety
    /// Each array has one `f32` for each weight.
    pub unsafe fn update(&self, p: &mut Builder, state: [Array; 3], gradients: Array, rate: ScalarInput) {
        let ([weights, means, squares], count) = (state, self.weight_count() as i32);
        let args = (weights, means, squares, gradients, rate, MEAN_DECAY, SQUARE_DECAY, count);
        // SAFETY: the kernel touches the first `count` elements of each array.
        unsafe { p.launch(&self.adam, Grid::cover(count, THREADS), args) };
    }

    fn split(&self, p: &mut Builder, flat: Array) -> [Matrix; 5] {
        self.tensors().map(|Tensor { elements, columns, .. }| {
            let rows = elements.len() / columns;
            let view = p.view(flat, elements.start * size_of::<f32>(), Shape::of::<f32>([rows, columns]));
            Matrix::new(view, rows, columns)
        })
    }

    /// # Safety
    /// As for [`logits`](Self::logits).
    unsafe fn forward(
        &self,
        p: &mut Builder,
        layers: [Matrix; 5],
        contexts: Array,
        rows: usize,
    ) -> Activations {
        let [embedding, hidden_weights, hidden_bias, output_weights, output_bias] = layers;
        let features = Matrix::temporary(p, "features", rows, FEATURES);
        let args = (embedding.array, contexts, features.array, EMBEDDING as i32, features.size());
        // SAFETY: `features` has a row of this width for each token, and each token is a class.
        unsafe { p.launch(&self.embed, Grid::cover(features.size(), THREADS), args) };

        let hidden = Matrix::temporary(p, "hidden", rows, HIDDEN);
        self.product(p, features, hidden_weights, Some(hidden_bias), hidden);
        // SAFETY: the array has this size.
        unsafe {
            p.launch(&self.activate, Grid::cover(hidden.size(), THREADS), (hidden.array, hidden.size()))
        };

        let logits = Matrix::temporary(p, "logits", rows, self.classes);
        self.product(p, hidden, output_weights, Some(output_bias), logits);
        Activations { features, hidden, logits }
    }

    /// Takes `d_out` back through `input × weights + bias`. The three steps run side by side.
    fn layer_backward(
        &self,
        p: &mut Builder,
        (input, weights): (Matrix, Matrix),
        d_out: Matrix,
        into: [Matrix; 3],
    ) {
        let [d_input, d_weights, d_bias] = into;
        self.product(p, d_out, weights.transposed(), None, d_input);
        self.product(p, input.transposed(), d_out, None, d_weights);
        assert_eq!(d_bias.columns, d_out.columns);
        let args = (d_out.array, d_bias.array, d_out.rows as i32, d_out.columns as i32);
        // SAFETY: the sizes are those of `d_out`, and `d_bias` is as wide.
        unsafe { p.launch(&self.sum_columns, Grid::cover(d_out.columns, THREADS), args) };
    }

    fn product(&self, p: &mut Builder, a: Matrix, b: Matrix, bias: Option<Matrix>, out: Matrix) {
        assert_eq!((a.rows, a.columns, b.columns), (out.rows, b.rows, out.columns));
        assert!(bias.is_none_or(|bias| bias.columns == out.columns));
        let tiles = out.rows.div_ceil(TILE) * out.columns.div_ceil(TILE);
        let ([a_row, a_column], [b_row, b_column]) = (a.strides, b.strides);
        let ([m, n, k], bias) =
            ([a.rows, b.columns, b.rows].map(|size| size as i32), bias.map(|bias| bias.array));
        let args = (a.array, a_row, a_column, b.array, b_row, b_column, bias, out.array, m, n, k);
        // SAFETY: the sizes agree, and each matrix's strides stay within its array.
        unsafe { p.launch(&self.multiply, Grid::cover(tiles, THREADS), args) };
    }
}

/// The learning rate of a step, counted from 1, corrected for the moments' start at zero.
pub fn corrected_rate(rate: f32, step: u32) -> f32 {
    rate * (1.0 - SQUARE_DECAY.powf(step as f32)).sqrt() / (1.0 - MEAN_DECAY.powf(step as f32))
}
