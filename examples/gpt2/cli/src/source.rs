//! Where a model's files come from: a folder, or the Hugging Face Hub and its cache.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hf_hub::api::sync::{ApiBuilder, ApiRepo};

pub enum Source {
    Folder(PathBuf),
    Hub { name: String, repository: Box<ApiRepo> },
}

impl Source {
    /// A folder that exists wins over a name on the Hub.
    pub fn new(model: &Path) -> Result<Self> {
        if model.is_dir() {
            return Ok(Self::Folder(model.into()));
        }
        let name = model.to_string_lossy().into_owned();
        let is_word = |part: &str| {
            part.starts_with(|it: char| it.is_ascii_alphanumeric())
                && part.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
        };
        ensure!(
            !model.exists()
                && name.split_once('/').is_some_and(|(owner, rest)| is_word(owner) && is_word(rest)),
            "{name:?} is neither a folder nor a name on the Hub, such as distilbert/distilgpt2"
        );
        let api = ApiBuilder::from_env().with_progress(true).with_retries(3).build()?;
        Ok(Self::Hub { repository: api.model(name.clone()).into(), name })
    }

    /// The path of a file, which is downloaded, with a progress bar, unless the cache has it.
    pub fn file(&self, file: &str) -> Result<PathBuf> {
        match self {
            Self::Folder(folder) => Ok(folder.join(file)),
            Self::Hub { name, repository } => repository.get(file).with_context(|| {
                format!(
                    "there is no folder {name}, and {file} of the model of that name cannot be downloaded"
                )
            }),
        }
    }
}
