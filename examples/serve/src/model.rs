//! The loaded program, and the state that is donated from each step to the next.

use anyhow::ensure;
use greenroom::{Buffer, Client, Device, Executable, Result, Shape};
use greenroom_gpt2::Checkpoint;

use crate::batcher::Batch;
use crate::{Limits, program};

pub struct Model {
    device: Device,
    step: Executable,
    limits: Limits,
    cache_shape: Shape,
    /// The cache and each slot's latest token, with the epoch that they belong to.
    state: Option<(u64, [Buffer; 2])>,
}

impl Model {
    /// Gives the cache as much of the device's remaining memory as it could ever use.
    pub fn load(client: &Client, checkpoint: &Checkpoint, limits: Limits) -> anyhow::Result<Self> {
        let (config, device) = (checkpoint.config(), client.device(0)?);
        let step = client.load(program::step(checkpoint, &limits)?)?;
        let longest = limits.pages_for(config.positions);
        let inputs = [3 * limits.rows, limits.sequences, limits.sequences * longest, limits.sequences];
        let each_step = inputs.map(|words| (4 * words).next_multiple_of(256)).iter().sum::<usize>();
        let (stats, scratch) = (device.memory_stats()?, step.lowering(&device)?.temporary_bytes);
        // Two steps may be in flight while a third is prepared.
        let left = stats
            .bytes_limit
            .saturating_sub(stats.bytes_in_use + scratch.next_multiple_of(256) + 3 * each_step);
        let page_bytes = program::cache_shape(config, &limits, 1)?.byte_size();
        let pages = limits.pages.unwrap_or(left / page_bytes).min(limits.sequences * longest);
        ensure!(
            pages >= longest,
            "the cache has room for {pages} pages of {page_bytes} bytes, and the longest text needs {longest}"
        );
        Ok(Self {
            cache_shape: program::cache_shape(config, &limits, pages)?,
            device,
            step,
            limits,
            state: None,
        })
    }

    pub fn pages(&self) -> usize {
        self.cache_shape.dims()[0]
    }

    /// Submits a step, and gives each slot's latest token as of its end. The next step donates that buffer.
    ///
    /// Only a `Batcher` makes a batch, so its rows, picks and tables are what the kernels rely on.
    pub fn run(&mut self, batch: &Batch) -> Result<Buffer> {
        let Self { device, limits, .. } = self;
        let [cache, latest] = match self.state.take().filter(|(epoch, _)| *epoch == batch.epoch) {
            Some((_, state)) => state,
            None => [
                device.zeros(&self.cache_shape)?.named("cache"),
                device.zeros(Shape::of::<i32>([limits.sequences])?)?.named("latest"),
            ],
        };
        let rows = device.upload(batch.rows.as_flattened(), [batch.rows.len(), 3])?;
        let picks = Vec::from_iter(batch.picks.iter().map(|pick| pick.row as i32));
        let picks = device.upload(&picks, [picks.len()])?;
        let tables =
            device.upload(&batch.tables, [limits.sequences, batch.tables.len() / limits.sequences])?;
        let [row_count, pick_count, page_count] =
            [&rows, &picks, &cache].map(|it| it.shape().dims()[0] as u32);
        let state = self.step.execute((
            row_count,
            pick_count,
            page_count,
            &rows,
            &picks,
            &tables,
            cache.donate(),
            latest.donate(),
        ))?;
        let (_, [_, latest]) = self.state.insert((batch.epoch, state));
        Ok(latest.clone())
    }
}
