//! Texture and surface objects. A handle is the address of a descriptor in device memory.

use greenroom_ptx::Texture;

use super::array::{FOR_SURFACES, Format};
use super::memory::Source;
use super::{Driver, free_when_idle, lock, lock_current};
use crate::pointer::{In, Out};
use crate::stack::Call;
use crate::status::{Result, Status};

pub(crate) const AS_INTEGERS: u32 = 1;
pub(crate) const NORMALISED: u32 = 2;
pub(crate) const SRGB: u32 = 0x10;
pub(crate) const SEAMLESS: u32 = 0x40;

/// The start of `CUDA_RESOURCE_DESC`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Resource {
    /// An array, a mipmapped one, linear memory or pitched memory.
    pub kind: u32,
    pub handle: u64,
    pub format: Format,
    /// The bytes; or the width, the height and the pitch.
    pub size: [usize; 3],
}

/// The start of `CUDA_TEXTURE_DESC`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Sampler {
    pub modes: [u32; 3],
    pub filter: u32,
    pub flags: u32,
    pub anisotropy: u32,
    pub level_filter: u32,
    pub detail: [f32; 3],
    pub border: [f32; 4],
}

impl Driver {
    fn texels_of(
        &mut self,
        Resource { kind, handle, format, size }: Resource,
        call: &Call,
    ) -> Result<Texture> {
        if kind < 2 {
            return Ok(self.arrays.get(handle)?.texture);
        }
        let (texture, is_buffer) = (format.texture()?, kind == 2);
        let texel = texture.texel_bytes() as usize;
        let [width, height, pitch] = if is_buffer { [size[0] / texel, 1, 0] } else { size };
        let is_within_limits =
            (1..=1 << 28).contains(&width) && (1..=65_000).contains(&height) && pitch < 1 << 21;
        Status::INVALID_VALUE.unless(
            kind < 4 && is_within_limits && (is_buffer || pitch % 32 == 0 && width * texel <= pitch),
        )?;
        Status::INVALID_VALUE.unless(handle.is_multiple_of(texel as u64))?;
        self.check_range(handle, (height - 1) * pitch + width * texel, call)?;
        let flags = texture.flags | if is_buffer { Texture::BUFFER } else { 0 };
        Ok(Texture {
            address: handle,
            size: [width as u32, height as u32, 0],
            pitch: pitch as u32,
            flags,
            ..texture
        })
    }
}

impl Sampler {
    fn applied_to(self, mut texture: Texture) -> Result<Texture> {
        if self.flags & (SRGB | SEAMLESS) != 0 {
            return Err(Status::lacking("sRGB or a seamless cube map"));
        }
        let (is_float, is_buffer) =
            (texture.flags & Texture::FLOAT != 0, texture.flags & Texture::BUFFER != 0);
        let has_fractions = !is_float && self.flags & AS_INTEGERS == 0 && texture.channel_bytes < 4;
        let is_filtered = self.filter == 1 && !is_buffer;
        Status::INVALID_VALUE.unless(
            self.modes.iter().all(|&it| it < 4)
                && self.filter < 2
                && (is_float || has_fractions || !is_filtered),
        )?;
        let flags = [
            (has_fractions, Texture::FRACTIONS),
            (self.flags & NORMALISED != 0, Texture::NORMALISED),
            (is_filtered, Texture::LINEAR),
            (self.level_filter == 1 && (is_float || has_fractions), Texture::LINEAR_LEVELS),
        ];
        texture.flags |= flags.iter().filter(|it| it.0).map(|it| it.1).sum::<u32>();
        texture.size[1] = texture.size[1].max(1);
        texture.modes[..3].copy_from_slice(&self.modes.map(|it| it as u8));
        let border = if is_buffer { [0; 4] } else { self.border.map(f32::to_bits) };
        Ok(Texture { detail: self.detail, border, ..texture })
    }
}

pub(crate) fn create_object(out: Out<'_, u64>, resource: Resource, sampler: Option<Sampler>) -> Result {
    let (call, (mut driver, current), out) = (Call::current(), lock_current()?, out.required()?);
    let texels = driver.texels_of(resource, &call)?;
    let texture = match sampler {
        Some(sampler) => sampler.applied_to(texels)?,
        None if resource.kind == 0 && driver.arrays.get(resource.handle)?.shape.flags & FOR_SURFACES != 0 => {
            texels
        }
        None => return Err(Status::INVALID_VALUE),
    };
    let address = driver.allocate(size_of::<Texture>(), Source::Opaque, current, current.context, &call)?;
    driver.machine.initialise(address, bytemuck::bytes_of(&texture));
    out.set(address)
}

pub(crate) fn refuse_view(view: u64) -> Result {
    if view == 0 { Ok(()) } else { Err(Status::lacking("a resource view")) }
}

calls! {
    fn cuTexObjectCreate(out: Out<'_, u64>, resource: In<'_, Resource>, sampler: In<'_, Sampler>, view: u64) {
        refuse_view(view).and_then(|()| create_object(out, resource.get()?, Some(sampler.get()?)))
    }

    fn cuSurfObjectCreate(out: Out<'_, u64>, resource: In<'_, Resource>) {
        create_object(out, resource.get()?, None)
    }

    fn cuTexObjectDestroy(object: u64) {
        if object == 0 {
            return lock().map(drop);
        }
        let call = Call::current();
        let source = lock()?.source_for_free(object, &call)?;
        Status::INVALID_VALUE.unless(source == Source::Opaque).and_then(|()| free_when_idle(object, &call))
    }

    fn cuSurfObjectDestroy(object: u64) {
        cuTexObjectDestroy(object)
    }
}
