//! From buffers to the host's arrays.

use std::future::ready;
use std::panic::Location;
use std::sync::Arc;

use super::access::{HostAccess, Site, host_bytes};
use super::mapping::{Mapping, SharedBytes, read_sizes};
use crate::backend::{Access, Origin};
use crate::error::{Caller, at_caller, ensure};
use crate::event::OpRef;
use crate::runtime::{Chunk, Job};
use crate::state::{Holder, Lane, Mode};
use crate::sync::Mutex;
use crate::{Buffer, Element, Error, ErrorKind, MemoryKind, Result, Shape, Transfer, role};

const LABEL: &str = "download";

/// The part of a buffer to download, and how to read it.
struct Window {
    offset: usize,
    shape: Shape,
}

impl Buffer {
    /// Downloads the elements in row-major order, whatever the buffer's layout.
    ///
    /// `T` is the host type of the buffer's elements. Of a dynamic buffer, only the elements within
    /// its real sizes come.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Transfer<Vec<T>> {
        self.download_to_vec(self.whole::<T>(), Location::caller())
    }

    /// As [`Buffer::to_vec`], into an array of exactly the right length, which the transfer owns
    /// until it ends.
    #[track_caller]
    pub fn download_into<T: Element, D: AsMut<[T]> + Send + 'static>(&self, destination: D) -> Transfer<D> {
        self.download_to(self.whole::<T>(), destination, Location::caller())
    }

    /// As [`Buffer::to_vec`], into a borrowed array of exactly the right length. It blocks.
    #[track_caller]
    pub fn read_into<T: Element>(&self, destination: &mut [T]) -> Result<()> {
        struct Lent<T>(*mut [T]);
        // SAFETY: it stands for a `&mut [T]`, and elements are `Send`.
        unsafe impl<T: Element> Send for Lent<T> {}
        impl<T> AsMut<[T]> for Lent<T> {
            fn as_mut(&mut self) -> &mut [T] {
                // SAFETY: `read_into` keeps the borrow until the transfer has ended.
                unsafe { &mut *self.0 }
            }
        }
        at_caller(|_| role::check_may_block("read_into"))?;
        // Outside a callback, a wait returns only once the transfer has let go of its destination.
        self.download_into(Lent(destination)).wait().map(drop)
    }

    /// As [`Buffer::download_into`], for a destination that is asked for once the data is ready,
    /// with its real shape, and that may take its time. If it fails, only this download fails.
    #[track_caller]
    pub fn download_lazily<T, D, F>(
        &self,
        destination: impl FnOnce(&Shape) -> F + Send + 'static,
    ) -> Transfer<D>
    where
        T: Element,
        D: AsMut<[T]> + Send + 'static,
        F: Future<Output = Result<D>> + Send,
    {
        self.download_later(self.whole::<T>(), destination, Location::caller())
    }

    /// Downloads a range of the buffer's bytes, unconverted.
    #[track_caller]
    pub fn read_bytes(&self, offset: usize, len: usize) -> Transfer<Vec<u8>> {
        self.download_to_vec(self.byte_range(offset, len), Location::caller())
    }

    /// As [`Buffer::read_bytes`], into `len` bytes that may arrive later.
    #[track_caller]
    pub fn read_bytes_lazily<D: AsMut<[u8]> + Send + 'static>(
        &self,
        offset: usize,
        len: usize,
        destination: impl Future<Output = Result<D>> + Send + 'static,
    ) -> Transfer<D> {
        self.download_later(self.byte_range(offset, len), |_| destination, Location::caller())
    }

    /// The shape with each dynamic dimension at its real size, which is read from the device.
    #[track_caller]
    pub fn logical_shape(&self) -> Transfer<Shape> {
        let (at, kind, shape) = (Location::caller(), self.kind, self.shape.clone());
        self.spawn_reader(at, Holder::Runtime, None, move |mut access, output| async move {
            let result = async {
                let site = access.site(kind, (LABEL, at)).await?;
                *output.lock() = Some(real_shape(&site, &shape).await?);
                Ok(())
            };
            let result = result.await;
            access.finish(result)
        })
    }

    pub(super) fn check_range(&self, offset: usize, len: usize) -> Result<()> {
        let size = self.byte_size();
        ensure!(
            offset <= size && len <= size - offset,
            "{len} bytes at offset {offset} lie outside the buffer's {size}"
        );
        Ok(())
    }

    fn whole<T: Element>(&self) -> Result<Window> {
        let host_type = self.shape.element_type().host_type();
        ensure!(
            T::TYPE == host_type,
            "a buffer of {} downloads as {host_type}, not as {}",
            self.shape,
            T::TYPE
        );
        Ok(Window { offset: 0, shape: self.shape.clone() })
    }

    fn byte_range(&self, offset: usize, len: usize) -> Result<Window> {
        self.check_range(offset, len).map(|()| Window { offset, shape: Shape::of_bytes(len) })
    }

    fn download_to_vec<T: Element>(&self, window: Result<Window>, at: Caller) -> Transfer<Vec<T>> {
        let sized = |window: &Window| !window.shape.is_dynamic();
        match window
            .as_ref()
            .ok()
            .filter(|window| sized(window))
            .map(|window| new_vec(window.shape.element_count()))
        {
            Some(Ok(destination)) => self.download_to(window, destination, at),
            Some(Err(error)) => Transfer::refused(error.at(at), None),
            None => self.download_by_task(
                window,
                None,
                |shape| ready(new_vec(shape.element_count())),
                Holder::Runtime,
                at,
            ),
        }
    }

    fn download_to<T: Element, D: AsMut<[T]> + Send + 'static>(
        &self,
        window: Result<Window>,
        mut destination: D,
        at: Caller,
    ) -> Transfer<D> {
        let checked = window.and_then(|window| {
            self.device().check_callable()?;
            if window.shape.is_dynamic() {
                return Ok((window, None));
            }
            let mapping = Mapping::dense(&window.shape, None, size_of_val(destination.as_mut()))?;
            let staged = self.stage(&window, at)?.map(|(op, chunk)| (op, chunk, mapping));
            Ok((window, staged))
        });
        let (op, chunk, mapping) = match checked {
            Ok((_, Some(staged))) => staged,
            Ok((window, None)) => {
                let unasked = |_: &Shape| ready(Err(Error::invalid("the download has no destination")));
                return self.download_by_task(Ok(window), Some(destination), unasked, Holder::Runtime, at);
            }
            Err(refusal) => return Transfer::refused(refusal.at(at), Some(destination)),
        };
        // The reader makes the last copy itself, which spares a small download two hand-offs.
        let device = self.device().clone();
        Transfer::new(op.into(), move |arrived| {
            if arrived {
                let staged = chunk.region(mapping.len());
                device.note_host_access(staged, Access::Read, Origin { label: LABEL, location: at });
                // SAFETY: the copy into the chunk has ended, and the destination is ours alone.
                unsafe { mapping.scatter(host_bytes(staged), 0, SharedBytes::new(destination.as_mut())) };
            }
            Some(destination)
        })
    }

    /// Copies a window into one staging chunk, if it fits and one can be spared.
    fn stage(&self, window: &Window, at: Caller) -> Result<Option<(OpRef, Arc<Chunk>)>> {
        let (device, id, len) = (self.device(), self.handle.id, window.shape.byte_size());
        let chunk = (self.kind == MemoryKind::Device).then(|| device.spare_download_chunk(len)).flatten();
        let Some(chunk) = chunk.map(Arc::new) else { return Ok(None) };
        let op = device.submit(|core| -> Result<_> {
            let lane = if core.is_settled(id)? { Lane::DOWNLOAD } else { Lane::COPY_OUT };
            let addresses = [window.offset as u64, chunk.address()];
            let work = (lane, Job::Copy { len, label: LABEL });
            let op = core.device_op(work, &[(0, id, Mode::Read)], &addresses, (LABEL, at))?;
            core.keep_until_done(op, Box::new(chunk.clone()), false);
            Ok(op)
        })??;
        Ok(Some((OpRef::adopt(device, op), chunk)))
    }

    fn download_later<T, D, F>(
        &self,
        window: Result<Window>,
        destination: impl FnOnce(&Shape) -> F + Send + 'static,
        at: Caller,
    ) -> Transfer<D>
    where
        T: Element,
        D: AsMut<[T]> + Send + 'static,
        F: Future<Output = Result<D>> + Send,
    {
        let transfer = self.download_by_task(window, None, destination, Holder::Outside, at);
        self.device().runtime.expect_progress();
        transfer
    }

    /// Downloads into `given`, or else into what `ask` gives, which `asker` may be slow to do.
    fn download_by_task<T, D, F>(
        &self,
        window: Result<Window>,
        given: Option<D>,
        ask: impl FnOnce(&Shape) -> F + Send + 'static,
        asker: Holder,
        at: Caller,
    ) -> Transfer<D>
    where
        T: Element,
        D: AsMut<[T]> + Send + 'static,
        F: Future<Output = Result<D>> + Send,
    {
        let Window { offset, shape } = match window {
            Ok(window) => window,
            Err(refusal) => return Transfer::refused(refusal.at(at), given),
        };
        let kind = self.kind;
        self.spawn_reader(at, asker, given, move |mut access, output| async move {
            let result = async {
                let site = access.site(kind, (LABEL, at)).await?.offset_by(offset);
                let real = real_shape(&site, &shape).await?;
                let given = output.lock().take();
                let mut destination = match given {
                    Some(destination) => destination,
                    None => {
                        let destination = ask(&real).await?;
                        access.hold().set_holder(Holder::Runtime);
                        destination
                    }
                };
                let result = read_all(site, &shape, real.dims(), destination.as_mut()).await;
                *output.lock() = Some(destination);
                result
            };
            let result = result.await;
            access.finish(result)
        })
    }

    /// Accepts a read by the host, and runs `body` as a task that leaves its value in `output`.
    fn spawn_reader<V: Send + 'static, F: Future<Output = Result<()>> + Send + 'static>(
        &self,
        at: Caller,
        holder: Holder,
        initial: Option<V>,
        body: impl FnOnce(HostAccess, Arc<Mutex<Option<V>>>) -> F,
    ) -> Transfer<V> {
        let access = match HostAccess::begin(&self.handle, Mode::Read, holder, (LABEL, at)) {
            Ok(access) => access,
            Err(refusal) => return Transfer::refused(refusal.at(at), initial),
        };
        let output = Arc::new(Mutex::new(initial));
        let done = access.spawn((LABEL, at), |access| body(access, output.clone()));
        Transfer::new(done, move |_| output.lock().take())
    }
}

async fn real_shape(site: &Site, shape: &Shape) -> Result<Shape> {
    let Some(offset) = shape.sizes_offset() else { return Ok(shape.clone()) };
    // SAFETY: the sizes are the end of the buffer, which the caller's access keeps from changing.
    let stored = unsafe { site.read(offset..shape.byte_size()) }.await?;
    Shape::new(shape.element_type(), read_sizes(shape, &stored)?)?.with_layout(shape.layout())
}

async fn read_all<T: Element>(
    site: Site,
    shape: &Shape,
    sizes: &[usize],
    destination: &mut [T],
) -> Result<()> {
    let mapping = Mapping::dense(shape, Some(sizes), size_of_val(destination))?;
    let host = SharedBytes::new(destination);
    let shared = Arc::new((site.clone(), mapping));
    site.for_each_chunk(shape.data_bytes(), move |range| {
        let shared = shared.clone();
        async move {
            let (site, mapping) = &*shared;
            // SAFETY: the caller's access keeps the buffer from changing. `destination` stays
            // borrowed until every chunk has ended, and each chunk has different elements.
            unsafe { mapping.scatter(&site.read(range.clone()).await?, range.start, host) };
            Ok(())
        }
    })
    .await
}

fn new_vec<T: Element>(count: usize) -> Result<Vec<T>> {
    let mut values = bytemuck::allocation::try_zeroed_vec(count).map_err(|()| {
        Error::new(
            ErrorKind::ResourceExhausted,
            format!("no host memory for {count} elements of {}", T::TYPE),
        )
    })?;
    prefer_huge_pages(&mut values);
    Ok(values)
}

/// Faulting in a fresh array 4 KiB at a time takes longer than the download itself.
fn prefer_huge_pages<T>(values: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = values.as_mut_ptr().cast::<u8>();
    let skip = start.align_offset(HUGE_PAGE);
    let len = size_of_val(values).saturating_sub(skip) / HUGE_PAGE * HUGE_PAGE;
    #[cfg(target_os = "linux")]
    if len > 0 {
        // SAFETY: the range lies within the array, and this advice does not change its contents.
        unsafe { libc::madvise(start.add(skip).cast(), len, libc::MADV_HUGEPAGE) };
    }
    #[cfg(not(target_os = "linux"))]
    let _ = len;
}
