//! Keeping NaNs and overflows from a routine that cannot take them. Such a routine waits for its stream
//! anyway, and takes far longer than a copy, so the host does the looking.

use greenroom_model::backend::Region;
use greenroom_model::{ElementType, Result};

use crate::driver::call;
use crate::driver::sys::CUstream;

const CHUNK_BYTES: usize = 1 << 20;
/// Rotations keep a matrix's Frobenius norm. Their sums need this much room above it.
const HEADROOM: f64 = 4.0;

/// Waits for the stream, and says whether a real or complex matrix has a NaN, or could overflow as it is rotated.
///
/// # Safety
/// The stream is live, and may read the array.
pub(super) unsafe fn may_overflow(array: Region, element: ElementType, stream: CUstream) -> Result<bool> {
    let (mut chunk, mut sum) = (vec![0u8; CHUNK_BYTES], 0.0);
    for offset in (0..array.len).step_by(CHUNK_BYTES) {
        let bytes = &mut chunk[..CHUNK_BYTES.min(array.len - offset)];
        let (to, from) = (bytes.as_mut_ptr() as u64, array.address + offset as u64);
        // SAFETY: the caller's promise, and the copy has ended before `bytes` is read or freed.
        unsafe {
            call!(cuMemcpyAsync(to, from, bytes.len(), stream))?;
            call!(cuStreamSynchronize(stream))?;
        }
        sum += relative_squares(bytes, element);
    }
    Ok(sum.is_nan() || sum.sqrt() * HEADROOM > 1.0)
}

/// The sum of the squares of some floats, each over the largest of their type.
fn relative_squares(bytes: &[u8], element: ElementType) -> f64 {
    // Small ones add nothing, and would be slow as subnormals.
    let square = |x: f64, largest: f64| if x.abs() < largest * 1e-12 { 0.0 } else { (x / largest).powi(2) };
    match element {
        ElementType::F32 | ElementType::C64 => {
            bytes.as_chunks().0.iter().map(|&it| square(f32::from_le_bytes(it).into(), f32::MAX.into())).sum()
        }
        _ => bytes.as_chunks().0.iter().map(|&it| square(f64::from_le_bytes(it), f64::MAX)).sum(),
    }
}

/// Sets every bit, which makes each float a NaN and each status -1.
///
/// # Safety
/// The stream is live, and may write the results.
pub(super) unsafe fn fill_with_failure(results: &[Region], stream: CUstream) -> Result<()> {
    for result in results {
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemsetD8Async(result.address, u8::MAX, result.len, stream)) }?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn squares_are_summed_without_overflow_and_keep_a_nan() {
        let of_f32 = |x: [f32; 3]| relative_squares(bytemuck::cast_slice(&x), ElementType::C64);
        let of_f64 = |x: [f64; 3]| relative_squares(bytemuck::cast_slice(&x), ElementType::F64);
        assert_eq!(of_f32([1.0, f32::MAX / 2.0, f32::MIN]), 1.25);
        assert_eq!(of_f64([1e200, f64::MAX / 2.0, f64::MIN]), 1.25);
        assert_eq!(of_f32([0.0, f32::NEG_INFINITY, 0.0]), f64::INFINITY);
        assert!(of_f32([0.0, 1.0, f32::NAN]).is_nan() && of_f64([f64::NAN, 1.0, 0.0]).is_nan());
    }
}
