//! The sizes of a model, as `config.json` gives them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

/// The width of an attention head in every GPT-2.
pub(crate) const HEAD: usize = 64;

/// The sizes of a model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Config {
    /// The number of layers.
    pub layers: usize,
    /// The number of attention heads, each 64 wide.
    pub heads: usize,
    /// The number of different tokens.
    pub vocabulary: usize,
    /// The most tokens that the model can read.
    pub positions: usize,
    /// What a layer norm adds to the variance.
    pub epsilon: f32,
    /// The token that ends a text.
    pub stop_token: Option<u32>,
}

impl Config {
    /// GPT-2 with 124 million weights.
    pub const SMALL: Self = Self {
        layers: 12,
        heads: 12,
        vocabulary: 50_257,
        positions: 1024,
        epsilon: 1e-5,
        stop_token: Some(50_256),
    };

    /// A model for tests.
    pub const TINY: Self =
        Self { layers: 2, heads: 2, vocabulary: 50, positions: 12, stop_token: None, ..Self::SMALL };

    /// The length of the vector that stands for a token.
    pub fn width(&self) -> usize {
        self.heads * HEAD
    }

    /// Refuses a prompt that is empty, is too long, or has a token that the model lacks.
    pub fn check_prompt(&self, prompt: &[u32]) -> Result<()> {
        let (length, Self { positions, vocabulary, .. }) = (prompt.len(), *self);
        let highest = prompt.iter().max().context("the prompt is empty: give some text to continue")?;
        ensure!(
            length <= positions,
            "the prompt is too long: it has {length} tokens, and the model reads {positions}"
        );
        ensure!(
            (*highest as usize) < vocabulary,
            "the prompt has token {highest}, and the model knows only {vocabulary}"
        );
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (what, size, most) in [
            ("layers", self.layers, 256),
            ("heads", self.heads, 32),
            ("different tokens", self.vocabulary, 1 << 20),
            ("positions", self.positions, 1 << 16),
        ] {
            ensure!((1..=most).contains(&size), "a model has 1 to {most} {what}, not {size}");
        }
        ensure!(
            self.epsilon > 0.0 && self.epsilon <= 1.0,
            "a layer norm's epsilon cannot be {}",
            self.epsilon
        );
        Ok(())
    }

    /// Reads a `config.json`, and refuses a model that the kernels cannot run.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::from_json(&encoding_rs::UTF_8.decode(&fs::read(path)?).0);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn from_json(text: &str) -> Result<Self> {
        let json: Value = serde_json::from_str(text).context("it is not JSON")?;
        let kind = &json["model_type"];
        ensure!(kind.is_null() || kind == "gpt2", "its model_type is {kind}, not \"gpt2\"");
        let size = |key: &str| {
            let size = json[key].as_u64().and_then(|size| usize::try_from(size).ok());
            size.with_context(|| format!("it gives no whole number for {key}"))
        };
        let config = Self {
            layers: size("n_layer")?,
            heads: size("n_head")?,
            vocabulary: size("vocab_size")?,
            positions: size("n_positions")?,
            epsilon: json["layer_norm_epsilon"].as_f64().map_or(Self::SMALL.epsilon, |it| it as f32),
            stop_token: json["eos_token_id"].as_u64().and_then(|it| it.try_into().ok()),
        };
        config.check()?;
        ensure!(size("n_embd")? == config.width(), "its heads are not {HEAD} wide, as the kernels need");
        for (key, supported) in [
            ("activation_function", json!("gelu_new")),
            ("n_inner", json!(4 * config.width())),
            ("scale_attn_weights", json!(true)),
            ("scale_attn_by_inverse_layer_idx", json!(false)),
            ("tie_word_embeddings", json!(true)),
        ] {
            let given = &json[key];
            ensure!(
                given.is_null() || *given == supported,
                "its {key} is {given}, and only {supported} is supported"
            );
        }
        Ok(config)
    }

    pub(crate) fn to_json(self) -> Value {
        json!({
            "model_type": "gpt2",
            "n_layer": self.layers,
            "n_head": self.heads,
            "n_embd": self.width(),
            "vocab_size": self.vocabulary,
            "n_positions": self.positions,
            "layer_norm_epsilon": self.epsilon,
            "bos_token_id": self.stop_token,
            "eos_token_id": self.stop_token,
        })
    }
}
