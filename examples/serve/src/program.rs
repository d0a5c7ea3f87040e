//! One step of GPT-2, for any number of rows, as a program.

use std::sync::LazyLock;

use anyhow::Result;
use greenroom::Param::{ByValue, In, InOut, Out, Scalar};
use greenroom::program::{MatmulOptions, Struct};
use greenroom::{Array, Builder, Element, Grid, Module, Program, Shape, f16};
use greenroom_gpt2::{Checkpoint, Config};

use crate::Limits;

static KERNELS: LazyLock<Module> =
    LazyLock::new(|| Module::from_ptx(include_str!("kernels.ptx")).expect("the committed PTX is sound"));

/// The cache of keys and values, as `kernels.cu` lays it out.
pub fn cache_shape(config: &Config, limits: &Limits, pages: usize) -> greenroom::Result<Shape> {
    Shape::of::<f16>([pages, config.layers, 2, config.heads, limits.page_length, 64])
}

/// It takes the counts of rows, picks and pages; the rows, the picks and the page tables; and then the cache and each
/// slot's latest token, which it returns.
pub fn step(checkpoint: &Checkpoint, limits: &Limits) -> Result<Program> {
    let config = checkpoint.config();
    let (width, heads, table_length) = (config.width(), config.heads, limits.pages_for(config.positions));
    // Tensor cores want aligned rows.
    let padded_vocabulary = config.vocabulary.next_multiple_of(8);
    let embed = KERNELS.kernel("embed", [Out, In, In, In, In])?;
    let normalise = KERNELS.kernel("normalise", [Out, InOut, In, In, In, In, Scalar])?;
    let remember = KERNELS.kernel("remember", [ByValue, In, In])?;
    let attend = KERNELS.kernel("attend", [Out, ByValue, In, In])?;
    let gelu = KERNELS.kernel("gelu", [InOut])?;
    let choose = KERNELS.kernel("choose", [InOut, In, In, In, Scalar, Scalar])?;

    let mut p = Program::builder("step");
    let [row_count, pick_count, page_count] = [(); 3].map(|()| p.scalar::<u32>());
    let rows = p.input(row_count.rows_of(Shape::of::<i32>([limits.rows, 3])?));
    let picks = p.input(pick_count.rows_of(Shape::of::<i32>([limits.sequences])?));
    let tables = p.input(Shape::of::<i32>([limits.sequences, table_length])?);
    let cache = p.input(page_count.rows_of(cache_shape(config, limits, limits.sequences * table_length)?));
    let latest = p.input(Shape::of::<i32>([limits.sequences])?);
    p.output_must_alias(cache);
    p.output_must_alias(latest);

    let [x, change] =
        [(); 2].map(|()| p.temporary(row_count.rows_of(format!("f32[{},{width}]", limits.rows))));
    let [normal, qkv, hidden] = [1, 3, 4]
        .map(|times| p.temporary(row_count.rows_of(format!("f16[{},{}]", limits.rows, times * width))));
    let last = p.temporary(pick_count.rows_of(Shape::of::<f16>([limits.sequences, width])?));
    let logits = p.temporary(pick_count.rows_of(Shape::of::<f32>([limits.sequences, padded_vocabulary])?));

    let weights = Weights(checkpoint);
    let tokens = weights.constant(&mut p, "wte.weight", &[padded_vocabulary, width], f16::from_f32)?;
    let positions = weights.constant(&mut p, "wpe.weight", &[config.positions, width], f32::from)?;
    let each_row = Grid::new(row_count, width / 2);
    let each_head = Grid::new((row_count, heads), (8 * config.positions).next_multiple_of(32).min(256));
    // SAFETY: for every launch, the arrays have the rows that its grid covers. `Model::run` demands that the rows,
    // picks and tables name only tokens, positions, slots and pages that exist, and that no two rows write one place.
    unsafe {
        p.launch(&embed, each_row, (x, rows, latest, tokens, positions));
        for layer in 0..config.layers {
            let name = |part| format!("h.{layer}.{part}");
            let sizes = [table_length, limits.page_length, config.layers, layer, heads];
            let paged =
                |pages: Struct| sizes.iter().fold(pages.reads(tables), |it, &size| it.value(size as i32));

            let (earlier, [gain, shift]) =
                ((layer > 0).then_some(change), weights.norm(&mut p, &name("ln_1"))?);
            p.launch(&normalise, each_row, (normal, x, earlier, None::<Array>, gain, shift, config.epsilon));
            weights.linear(&mut p, &name("attn.c_attn"), normal, qkv, f16::from_f32)?;
            p.launch(&remember, each_row, (paged(Struct::new().updates(cache)), rows, qkv));
            p.launch(&attend, each_head, (normal, paged(Struct::new().reads(cache)), rows, qkv));
            weights.linear(&mut p, &name("attn.c_proj"), normal, change, f32::from)?;

            let [gain, shift] = weights.norm(&mut p, &name("ln_2"))?;
            p.launch(&normalise, each_row, (normal, x, change, None::<Array>, gain, shift, config.epsilon));
            weights.linear(&mut p, &name("mlp.c_fc"), normal, hidden, f16::from_f32)?;
            p.launch(&gelu, each_row, (hidden,));
            weights.linear(&mut p, &name("mlp.c_proj"), hidden, change, f32::from)?;
        }
        let ([gain, shift], turned) = (weights.norm(&mut p, "ln_f")?, p.transposed(tokens));
        p.launch(
            &normalise,
            Grid::new(pick_count, width / 2),
            (last, x, change, picks, gain, shift, config.epsilon),
        );
        p.matmul(last, turned, logits);
        let each_pick = Grid::new(pick_count, config.vocabulary.next_multiple_of(32).min(1024));
        p.launch(&choose, each_pick, (latest, logits, picks, rows, config.vocabulary, padded_vocabulary));
    }
    Ok(p.build()?)
}

struct Weights<'a>(&'a Checkpoint);

impl Weights<'_> {
    /// Zeros make up any difference in size.
    fn constant<T: Element>(
        &self,
        p: &mut Builder,
        name: &str,
        dims: &[usize],
        convert: fn(f32) -> T,
    ) -> Result<Array> {
        let values = self.0.values(name)?.into_iter().chain(std::iter::repeat(0.0));
        let array = p.constant(&Vec::from_iter(values.take(dims.iter().product()).map(convert)), dims);
        p.name(array, name);
        Ok(array)
    }

    fn norm(&self, p: &mut Builder, name: &str) -> Result<[Array; 2]> {
        let mut part =
            |part| self.constant(p, &format!("{name}.{part}"), &[self.0.config().width()], f32::from);
        Ok([part("weight")?, part("bias")?])
    }

    /// `convert` gives the type of `to`, which the bias must have.
    fn linear<T: Element>(
        &self,
        p: &mut Builder,
        name: &str,
        from: Array,
        to: Array,
        convert: fn(f32) -> T,
    ) -> Result<()> {
        let (inputs, outputs) = (p.shape(from)?.dims()[1], p.shape(to)?.dims()[1]);
        let matrix = self.constant(p, &format!("{name}.weight"), &[inputs, outputs], f16::from_f32)?;
        let bias = self.constant(p, &format!("{name}.bias"), &[outputs], convert)?;
        p.matmul_with(from, matrix, to, MatmulOptions::default().bias(bias));
        Ok(())
    }
}
