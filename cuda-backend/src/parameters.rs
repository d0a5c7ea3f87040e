//! A launch's parameters, as the driver takes them.

use std::ffi::c_void;
use std::ptr;

use greenroom_model::backend::Launch;
use greenroom_model::{Error, Result};
use greenroom_ptx_syntax::tensor_map::{Element, TensorMap, swizzle_number};
use smallvec::SmallVec;

use crate::driver::call;
use crate::driver::sys::CUtensorMap;

/// It can be used again, so that updates do not allocate.
#[derive(Default)]
pub(crate) struct Parameters {
    pointers: SmallVec<[*mut c_void; 32]>,
    tensor_maps: Vec<CUtensorMap>,
}

// SAFETY: the pointers are rewritten before each use.
unsafe impl Send for Parameters {}

impl Parameters {
    /// A pointer to each parameter, until this or the launch changes. The driver only reads through them.
    #[inline]
    pub fn of_launch(&mut self, launch: &Launch) -> Result<*mut *mut c_void> {
        let start = launch.parameters.as_ptr().cast_mut();
        self.pointers.clear();
        self.pointers.extend(
            launch.parameter_offsets.iter().map(|&offset| start.wrapping_add(offset as usize).cast()),
        );
        if let Some(offsets) = &launch.tensor_maps {
            self.tensor_maps =
                offsets.iter().map(|&it| encode(&launch.parameters[it as usize..])).collect::<Result<_>>()?;
            let places =
                self.pointers.iter_mut().zip(&*launch.parameter_offsets).filter(|it| offsets.contains(it.1));
            places
                .zip(&mut self.tensor_maps)
                .for_each(|((pointer, _), map)| *pointer = ptr::from_mut(map).cast());
        }
        Ok(self.pointers.as_mut_ptr())
    }

    pub fn of_words(&mut self, words: &mut [u64]) -> *mut *mut c_void {
        self.pointers.clear();
        self.pointers.extend(words.iter_mut().map(|word| ptr::from_mut(word).cast()));
        self.pointers.as_mut_ptr()
    }
}

fn encode(bytes: &[u8]) -> Result<CUtensorMap> {
    const L2_PROMOTION_128B: u32 = 2;
    let map = bytes.first_chunk().ok_or("it is cut short".into()).and_then(TensorMap::decode);
    let map = map.map_err(|why| Error::invalid(format!("a tensor map is not valid: {why}")))?;
    let element = Element::BY_DRIVER_NUMBER.iter().take_while(|&&it| it != map.element).count() as u32;
    let mut encoded = CUtensorMap([0; _]);
    // SAFETY: each list is as long as the rank needs, and the driver does not follow the address.
    unsafe {
        call!(cuTensorMapEncodeTiled(
            &mut encoded,
            element,
            map.rank as u32,
            ptr::without_provenance_mut(map.address as usize),
            map.sizes.as_ptr(),
            map.strides.as_ptr(),
            map.tile.as_ptr(),
            map.steps.as_ptr(),
            0,
            swizzle_number(map.swizzle),
            L2_PROMOTION_128B,
            map.fills_nan.into()
        ))
    }?;
    Ok(encoded)
}
