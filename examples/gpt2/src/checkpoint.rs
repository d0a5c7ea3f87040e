//! A model as `transformers` stores it: `config.json` and `model.safetensors`.

use std::collections::HashMap;
use std::fmt;
use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use greenroom::{bf16, f16};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use crate::Config;

/// A model's sizes and weights, in the host's memory.
pub struct Checkpoint {
    config: Config,
    bytes: Vec<u8>,
    tensors: HashMap<String, Tensor>,
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint").field("config", &self.config).finish_non_exhaustive()
    }
}

struct Tensor {
    dtype: Dtype,
    dims: Vec<usize>,
    bytes: Range<usize>,
}

/// The name and dimensions of each tensor that a model needs.
fn contents(config: &Config) -> Vec<(String, Vec<usize>)> {
    let width = config.width();
    let mut weights = vec![("ln_f".to_owned(), vec![width])];
    for layer in 0..config.layers {
        let parts = [
            ("ln_1", vec![width]),
            ("attn.c_attn", vec![width, 3 * width]),
            ("attn.c_proj", vec![width, width]),
            ("ln_2", vec![width]),
            ("mlp.c_fc", vec![width, 4 * width]),
            ("mlp.c_proj", vec![4 * width, width]),
        ];
        weights.extend(parts.map(|(name, dims)| (format!("h.{layer}.{name}"), dims)));
    }
    let with_bias = |(name, dims): (String, Vec<usize>)| {
        [(format!("{name}.bias"), dims[dims.len() - 1..].to_vec()), (format!("{name}.weight"), dims)]
    };
    let embeddings = [("wte.weight", config.vocabulary), ("wpe.weight", config.positions)];
    let embeddings = embeddings.map(|(name, rows)| (name.to_owned(), vec![rows, width]));
    weights.into_iter().flat_map(with_bias).chain(embeddings).collect()
}

impl Checkpoint {
    /// The name of the file with the sizes.
    pub const CONFIG: &str = "config.json";
    /// The name of the file with the weights.
    pub const WEIGHTS: &str = "model.safetensors";

    /// Reads a folder, and checks that it has every tensor, in `f32`, `f16` or `bf16`.
    pub fn read(folder: &Path) -> Result<Self> {
        Self::read_weights(Config::read(&folder.join(Self::CONFIG))?, &folder.join(Self::WEIGHTS))
    }

    /// The same, for a model whose sizes are known.
    pub fn read_weights(config: Config, path: &Path) -> Result<Self> {
        config.check()?;
        let read = || Self::parse(config, fs::read(path)?);
        read().with_context(|| format!("cannot read the weights in {}", path.display()))
    }

    fn parse(config: Config, bytes: Vec<u8>) -> Result<Self> {
        let (header, metadata) = SafeTensors::read_metadata(&bytes).map_err(|error| match error {
            SafeTensorError::MetadataIncompleteBuffer => {
                anyhow!("its {} bytes are not the size that its header gives; is it truncated?", bytes.len())
            }
            other => anyhow!("it is truncated, or is not a safetensors file ({other})"),
        })?;
        let mut tensors = HashMap::new();
        for (name, dims) in contents(&config) {
            let info = metadata.info(&name).or_else(|| metadata.info(&format!("transformer.{name}")));
            let info = info.with_context(|| format!("the tensor {name} is missing"))?;
            ensure!(info.shape == dims, "{name} is {:?}, and {} asks for {dims:?}", info.shape, Self::CONFIG);
            if !matches!(info.dtype, Dtype::F32 | Dtype::F16 | Dtype::BF16) {
                bail!("{name} holds {}, not F32, F16 or BF16", info.dtype);
            }
            let (start, end) = info.data_offsets;
            tensors.insert(
                name,
                Tensor { dtype: info.dtype, dims, bytes: 8 + header + start..8 + header + end },
            );
        }
        Ok(Self { config, bytes, tensors })
    }

    /// Seeded `bf16` weights, scaled so that every part of the model moves the logits.
    pub fn random(config: Config, seed: u64) -> Result<Self> {
        config.check()?;
        let (mut rng, mut bytes, mut tensors) = (ChaCha8Rng::seed_from_u64(seed), Vec::new(), HashMap::new());
        for (name, dims) in contents(&config) {
            let (centre, reach) = match dims[..] {
                [_] if name.ends_with("weight") => (1.0, 0.5),
                [_] => (0.0, 0.1),
                [_, width] if name == "wte.weight" => (0.0, 3.0 / (width as f32).sqrt()),
                [_, _] if name == "wpe.weight" => (0.0, 0.5),
                _ => (0.0, 2.0 / (dims[0] as f32).sqrt()),
            };
            let (start, len) = (bytes.len(), 2 * dims.iter().product::<usize>());
            bytes.try_reserve_exact(len).with_context(|| format!("the host has no memory for {name}"))?;
            bytes.resize(start + len, 0);
            rng.fill(&mut bytes[start..]);
            for pair in bytes[start..].as_chunks_mut().0 {
                let unit = f32::from(i16::from_le_bytes(*pair)) / 32_768.0;
                *pair = bf16::from_f32(centre + reach * unit).to_le_bytes();
            }
            tensors.insert(name, Tensor { dtype: Dtype::BF16, dims, bytes: start..bytes.len() });
        }
        Ok(Self { config, bytes, tensors })
    }

    /// Writes both files into a folder that exists.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let view = |it: &Tensor| TensorView::new(it.dtype, it.dims.clone(), &self.bytes[it.bytes.clone()]);
        let views = self.tensors.iter().map(|(name, tensor)| Ok((name, view(tensor)?)));
        let format = HashMap::from([("format".into(), "pt".into())]);
        let write = || {
            fs::write(folder.join(Self::CONFIG), format!("{:#}\n", self.config.to_json()))?;
            let views = views.collect::<Result<Vec<_>>>()?;
            anyhow::Ok(safetensors::serialize_to_file(views, Some(format), &folder.join(Self::WEIGHTS))?)
        };
        write().with_context(|| format!("cannot write a model to {}", folder.display()))
    }

    /// The sizes.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// A tensor's values, by its name in `transformers`, such as `h.0.ln_1.weight`.
    pub fn values(&self, name: &str) -> Result<Vec<f32>> {
        self.converted(name, |value| value)
    }

    /// The same, with each value converted as it is read.
    pub(crate) fn converted<T>(&self, name: &str, convert: impl Fn(f32) -> T) -> Result<Vec<T>> {
        let tensor = self.tensors.get(name).with_context(|| format!("the model has no tensor {name}"))?;
        let bytes = &self.bytes[tensor.bytes.clone()];
        let mut values = with_capacity(tensor.dims.iter().product()).with_context(|| name.to_owned())?;
        let mut is_finite = true;
        let mut take = |value: f32| {
            is_finite &= value.is_finite();
            convert(value)
        };
        match tensor.dtype {
            Dtype::F32 => values.extend(bytes.as_chunks().0.iter().map(|&it| take(f32::from_le_bytes(it)))),
            Dtype::F16 => {
                values.extend(bytes.as_chunks().0.iter().map(|&it| take(f16::from_le_bytes(it).to_f32())))
            }
            _ => values.extend(bytes.as_chunks().0.iter().map(|&it| take(bf16::from_le_bytes(it).to_f32()))),
        }
        ensure!(is_finite, "the tensor {name} holds an infinity or a NaN");
        Ok(values)
    }
}

/// An empty vector with room for a tensor, or an error where `Vec::with_capacity` would abort.
pub(crate) fn with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(count).with_context(|| format!("the host has no memory for {count} weights"))?;
    Ok(values)
}
