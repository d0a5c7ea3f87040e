//! CUDA arrays, textures and surfaces, whose descriptions differ from the driver's.

use greenroom_ptx::Texture;

use super::copy::Extent;
use super::device::bind;
use crate::driver::{self, ArrayShape, Format};
use crate::pointer::{In, Out, result_of};
use crate::status::{Result, Status};

/// The flags of each `cudaChannelFormatKind` of plain numbers.
const KINDS: [u32; 3] = [Texture::SIGNED, 0, Texture::FLOAT];

/// `cudaChannelFormatDesc`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Channels {
    bits: [i32; 4],
    kind: u32,
}

/// The start of `cudaResourceDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Resource {
    kind: u32,
    handle: u64,
    channels: Channels,
    size: [usize; 3],
}

/// `cudaTextureDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Sampler {
    modes: [u32; 3],
    filter: u32,
    reads_fractions: u32,
    is_srgb: u32,
    border: [f32; 4],
    is_normalised: u32,
    anisotropy: u32,
    level_filter: u32,
    detail: [f32; 3],
    is_exact_between_levels: u32,
    is_seamless: u32,
}

impl Channels {
    fn format(self) -> Result<Format> {
        if self.kind > 3 {
            return Err(Status::lacking("a packed, compressed or video format"));
        }
        let count = self.bits.iter().take_while(|&&it| it == self.bits[0]).count();
        let is_ours = |&&(_, bytes, flags): &&(u32, u8, u32)| {
            8 * i32::from(bytes) == self.bits[0] && KINDS.get(self.kind as usize) == Some(&flags)
        };
        let found = Format::ALL
            .iter()
            .find(is_ours)
            .filter(|_| count != 3 && self.bits[count..].iter().all(|&it| it == 0));
        found.map(|it| Format(it.0, count as u32)).ok_or(Status::INVALID_CHANNEL_DESCRIPTOR)
    }

    fn of(format: Format) -> Result<Self> {
        let it = format.texture()?;
        let bits =
            std::array::from_fn(
                |nth| if nth < it.channels.into() { 8 * i32::from(it.channel_bytes) } else { 0 },
            );
        Ok(Self { bits, kind: KINDS.iter().take_while(|&&flags| flags != it.flags).count() as u32 })
    }
}

impl Resource {
    fn for_driver(self) -> Result<driver::Resource> {
        bind()?;
        let Self { kind, handle, channels, size } = self;
        Ok(driver::Resource {
            kind,
            handle,
            format: if kind < 2 { Format::default() } else { channels.format()? },
            size,
        })
    }
}

impl Sampler {
    fn for_driver(self) -> driver::Sampler {
        let Self { modes, filter, anisotropy, level_filter, detail, border, .. } = self;
        let flags = [
            (self.reads_fractions == 0, driver::AS_INTEGERS),
            (self.is_normalised != 0, driver::NORMALISED),
            (self.is_srgb != 0, driver::SRGB),
            (self.is_seamless != 0, driver::SEAMLESS),
        ];
        let flags = flags.iter().filter(|it| it.0).map(|it| it.1).sum();
        driver::Sampler { modes, filter, flags, anisotropy, level_filter, detail, border }
    }
}

fn shape(
    channels: In<'_, Channels>,
    Extent { width, height, depth }: Extent,
    flags: u32,
) -> Result<ArrayShape> {
    bind()?;
    Ok(ArrayShape { size: [width, height, depth], format: channels.get()?.format()?, flags })
}

exports! {
    Channels => Channels, Option::unwrap_or_default;

    fn cudaCreateChannelDesc(x: i32, y: i32, z: i32, w: i32, kind: u32) {
        Channels { bits: [x, y, z, w], kind }
    }
}

exports! {
    Result => u32, super::finish;

    fn cudaMallocArray(out: Out<'_, u64>, channels: In<'_, Channels>, width: usize, height: usize, flags: u32) {
        cudaMalloc3DArray(out, channels, Extent { width, height, depth: 0 }, flags)
    }

    fn cudaMalloc3DArray(out: Out<'_, u64>, channels: In<'_, Channels>, extent: Extent, flags: u32) {
        driver::cuArray3DCreate_v2(out, In::from(&shape(channels, extent, flags)?))
    }

    fn cudaMallocMipmappedArray(out: Out<'_, u64>, channels: In<'_, Channels>, extent: Extent, levels: u32, flags: u32) {
        driver::cuMipmappedArrayCreate(out, In::from(&shape(channels, extent, flags)?), levels)
    }

    fn cudaFreeArray(array: u64) {
        bind().and_then(|_| if array == 0 { Ok(()) } else { driver::cuArrayDestroy(array) })
    }

    fn cudaFreeMipmappedArray(array: u64) {
        cudaFreeArray(array)
    }

    fn cudaArrayGetInfo(channels: Out<'_, Channels>, extent: Out<'_, [usize; 3]>, flags: Out<'_, u32>, array: u64) {
        let shape = result_of(|out| driver::cuArray3DGetDescriptor_v2(out, array))?;
        extent.offer(shape.size);
        flags.offer(shape.flags);
        Channels::of(shape.format).map(|it| channels.offer(it))
    }

    fn cudaGetChannelDesc(channels: Out<'_, Channels>, array: u64) {
        cudaArrayGetInfo(channels.required()?, Out::null(), Out::null(), array)
    }

    fn cudaCreateTextureObject(out: Out<'_, u64>, resource: In<'_, Resource>, sampler: In<'_, Sampler>, view: u64) {
        driver::refuse_view(view)?;
        driver::create_object(out, resource.get()?.for_driver()?, Some(sampler.get()?.for_driver()))
    }

    fn cudaCreateSurfaceObject(out: Out<'_, u64>, resource: In<'_, Resource>) {
        driver::create_object(out, resource.get()?.for_driver()?, None)
    }
}

forwards! {
    bind;
    cudaGetMipmappedArrayLevel = cuMipmappedArrayGetLevel(out: Out<'_, u64>, array: u64, level: u32);
    cudaDestroyTextureObject = cuTexObjectDestroy(object: u64);
    cudaDestroySurfaceObject = cuSurfObjectDestroy(object: u64);
}
