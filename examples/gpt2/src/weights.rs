//! The weights, in the layouts that the kernels read, and their upload.

use anyhow::Result;
use greenroom::{Array, Buffer, Builder, Device, Element, Shape, TransferManager, bf16};

use crate::{Checkpoint, Config};

/// Something for each array of weights: its place among the buffers, or the program's name for it.
pub(crate) struct Weights<T> {
    pub by_position: T,
    pub layers: Vec<Layer<T>>,
    /// Its matrix also embeds the tokens.
    pub head: Normed<T>,
}

pub(crate) struct Layer<T> {
    pub qkv: Normed<T>,
    pub attention_out: Grouped<T>,
    pub up: Normed<T>,
    pub down: Grouped<T>,
}

/// A layer norm and the matrix after it: `NormedMatrix` in the kernels.
pub(crate) struct Normed<T> {
    pub rows: usize,
    pub matrix: T,
    pub gain: T,
    pub terms: T,
}

/// A matrix as `[inputs / 8, outputs, 8]`, so that neighbouring threads read neighbouring outputs.
pub(crate) struct Grouped<T> {
    pub matrix: T,
    pub bias: T,
}

struct Lister<'a, T> {
    width: usize,
    declare: &'a mut dyn FnMut(String, Shape) -> T,
}

impl<T> Lister<'_, T> {
    fn array<E: Element>(&mut self, name: String, dims: &[usize]) -> Result<T> {
        Ok((self.declare)(name, Shape::of::<E>(dims)?))
    }

    fn normed(&mut self, name: &str, rows: usize) -> Result<Normed<T>> {
        Ok(Normed {
            rows,
            matrix: self.array::<bf16>(name.into(), &[rows, self.width])?,
            gain: self.array::<f32>(format!("{name} gain"), &[self.width])?,
            terms: self.array::<f32>(format!("{name} terms"), &[rows, 2])?,
        })
    }

    fn grouped(&mut self, name: &str, inputs: usize) -> Result<Grouped<T>> {
        Ok(Grouped {
            matrix: self.array::<bf16>(name.into(), &[inputs / 8, self.width, 8])?,
            bias: self.array::<f32>(format!("{name} bias"), &[self.width])?,
        })
    }
}

impl<T> Weights<T> {
    /// Calls `declare` with the name and shape of each array, always in the same order.
    fn list(config: &Config, declare: &mut dyn FnMut(String, Shape) -> T) -> Result<Self> {
        let width = config.width();
        let mut lister = Lister { width, declare };
        let layer = |n| {
            Ok(Layer {
                qkv: lister.normed(&format!("h.{n}.attn.c_attn"), 3 * width)?,
                attention_out: lister.grouped(&format!("h.{n}.attn.c_proj"), width)?,
                up: lister.normed(&format!("h.{n}.mlp.c_fc"), 4 * width)?,
                down: lister.grouped(&format!("h.{n}.mlp.c_proj"), 4 * width)?,
            })
        };
        Ok(Self {
            layers: (0..config.layers).map(layer).collect::<Result<_>>()?,
            by_position: lister.array::<bf16>("wpe".into(), &[config.positions, width])?,
            head: lister.normed("wte", config.vocabulary)?,
        })
    }
}

/// Declares the weights as a program's next arguments.
pub(crate) fn declare(p: &mut Builder, config: &Config) -> Result<Weights<Array>> {
    Weights::list(config, &mut |name, shape| {
        let array = p.input(shape);
        p.name(array, &name);
        array
    })
}

/// Gives those arguments. Each array is on its way to the device while the next is converted.
pub(crate) fn upload(device: &Device, checkpoint: &Checkpoint) -> Result<Vec<Buffer>> {
    let (mut names, mut shapes) = (Vec::new(), Vec::new());
    let places = Weights::list(checkpoint.config(), &mut |name, shape| {
        names.push(name);
        shapes.push(shape);
        shapes.len() - 1
    })?;
    let (manager, buffers) = device.memory().transfer_manager(&shapes)?;
    let uploader = Uploader { checkpoint, manager, names: &names, width: checkpoint.config().width() };
    for (n, layer) in places.layers.iter().enumerate() {
        uploader.linear_after_norm(&layer.qkv, &format!("h.{n}.ln_1"))?;
        uploader.grouped(&layer.attention_out)?;
        uploader.linear_after_norm(&layer.up, &format!("h.{n}.ln_2"))?;
        uploader.grouped(&layer.down)?;
    }
    uploader.manager.write_array(places.by_position, uploader.matrix(places.by_position)?)?;
    let no_bias = vec![0.0; places.head.rows];
    uploader.normed(&places.head, "ln_f", uploader.matrix(places.head.matrix)?, &no_bias)?;
    Ok(buffers.into_iter().zip(&names).map(|(buffer, name)| buffer.named(name)).collect())
}

struct Uploader<'a> {
    checkpoint: &'a Checkpoint,
    manager: TransferManager,
    names: &'a [String],
    width: usize,
}

impl Uploader<'_> {
    fn matrix(&self, place: usize) -> Result<Vec<bf16>> {
        self.checkpoint.converted(&format!("{}.weight", self.names[place]), bf16::from_f32)
    }

    fn bias(&self, matrix: usize) -> Result<Vec<f32>> {
        self.checkpoint.values(&format!("{}.bias", self.names[matrix]))
    }

    fn linear_after_norm(&self, places: &Normed<usize>, norm: &str) -> Result<()> {
        let rows = regroup(&self.matrix(places.matrix)?, self.width, places.rows)?;
        self.normed(places, norm, rows, &self.bias(places.matrix)?)
    }

    fn normed(&self, places: &Normed<usize>, norm: &str, matrix: Vec<bf16>, bias: &[f32]) -> Result<()> {
        let gain = self.checkpoint.values(&format!("{norm}.weight"))?;
        let shift = self.checkpoint.values(&format!("{norm}.bias"))?;
        let dot = |row: &[bf16], vector: &[f32]| {
            row.iter().zip(vector).map(|(w, &x)| f64::from(w.to_f32() * x)).sum::<f64>() as f32
        };
        let rows = matrix.chunks(self.width).zip(bias);
        let terms: Vec<_> = rows.flat_map(|(row, bias)| [dot(row, &gain), dot(row, &shift) + bias]).collect();
        self.manager.write_array(places.matrix, matrix)?;
        self.manager.write_array(places.gain, gain)?;
        self.manager.write_array(places.terms, terms)?;
        Ok(())
    }

    fn grouped(&self, places: &Grouped<usize>) -> Result<()> {
        self.manager.write_array(places.matrix, regroup(&self.matrix(places.matrix)?, 8, self.width)?)?;
        self.manager.write_array(places.bias, self.bias(places.matrix)?)?;
        Ok(())
    }
}

/// Turns `[inputs, outputs]` into `[inputs / group, outputs, group]`.
fn regroup(matrix: &[bf16], group: usize, outputs: usize) -> Result<Vec<bf16>> {
    let mut regrouped = crate::checkpoint::with_capacity(matrix.len())?;
    for rows in matrix.chunks(group * outputs) {
        for output in 0..outputs {
            regrouped.extend((0..group).map(|input| rows[input * outputs + output]));
        }
    }
    Ok(regrouped)
}
