//! Where a model's files come from: a folder, or the Hugging Face Hub and its cache.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFRepositorySync, RepoTypeModel};
use indicatif::{ProgressBar, ProgressStyle};

pub enum Source {
    Folder(PathBuf),
    Hub(HFRepositorySync<RepoTypeModel>),
}

impl Source {
    /// A folder that exists wins over a name on the Hub.
    pub fn new(model: &Path) -> Result<Self> {
        if model.is_dir() {
            return Ok(Self::Folder(model.into()));
        }
        let is_word = |part: &str| {
            part.starts_with(|it: char| it.is_ascii_alphanumeric())
                && part.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
        };
        let parts = model.to_str().and_then(|name| name.split_once('/'));
        let (owner, name) = parts
            .filter(|(owner, name)| is_word(owner) && is_word(name) && !model.exists())
            .with_context(|| {
                format!("{model:?} is neither a folder nor a name on the Hub, such as distilbert/distilgpt2")
            })?;
        Ok(Self::Hub(HFClientSync::new()?.model(owner, name)))
    }

    /// The path of a file, which is downloaded, with a progress bar, unless the cache has it.
    pub fn file(&self, file: &str) -> Result<PathBuf> {
        let repository = match self {
            Self::Folder(folder) => return Ok(folder.join(file)),
            Self::Hub(repository) => repository,
        };
        let request = || repository.download_file().filename(file);
        if let Ok(cached) = request().local_files_only(true).send() {
            return Ok(cached);
        }
        let name = repository.repo_path();
        eprintln!("downloading {file} of {name}");
        let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
        let bar = ProgressBar::no_length().with_style(style);
        let downloaded = request().progress(Meter(bar.clone())).send();
        bar.finish_and_clear();
        downloaded.with_context(|| format!("{name} is no folder, and its {file} cannot be downloaded"))
    }
}

struct Meter(ProgressBar);

impl ProgressHandler for Meter {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        let done = match event {
            DownloadEvent::Start { total_bytes, .. } => return self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => files.iter().map(|file| file.bytes_completed).sum(),
            DownloadEvent::AggregateProgress { bytes_completed, .. } => *bytes_completed,
            DownloadEvent::Complete => return,
        };
        self.0.set_position(self.0.position().max(done));
    }
}
