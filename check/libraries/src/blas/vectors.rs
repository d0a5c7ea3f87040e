//! Level 1: vectors.

use std::sync::{Arc, Mutex};

use greenroom_sim::raw::{Outcome, Task};

use super::matrix::{Element, Matrix};
use super::{Handle, enqueue};
use crate::pointer::{In, Out};
use crate::status::{Result, Status};

/// Puts one number where the handle's mode says. If that is the host's memory, the call waits for it.
fn reduce(
    handle: u64,
    (out, element): (Out<'_, u8>, Element),
    addresses: &[u64],
    compute: impl Fn(&mut Task<'_>) -> Outcome<f64> + Send + Sync + 'static,
) -> Result {
    let (Handle { stream, pointer_mode, .. }, out) = (Handle::of(handle)?, out.required()?);
    if pointer_mode == 1 {
        let place = Matrix::vector(out.address(), element, 1, 1);
        let store = move |task: &mut Task<'_>| compute(task).and_then(|value| place.write(task, &[value]));
        return enqueue(stream, &[addresses, &[place.address]].concat(), store).map(drop);
    }
    let (result, mut bytes) = (Arc::new(Mutex::new(0.0)), vec![0; element.bytes()]);
    let keep = Arc::clone(&result);
    let submitted =
        enqueue(stream, addresses, move |task| compute(task).map(|value| *crate::lock(&keep) = value))?;
    submitted.ok_or(Status::CAPTURE_UNSUPPORTED)?.wait()?;
    element.encode(*crate::lock(&result), &mut bytes);
    out.set_all(&bytes)
}

/// For the functions of one vector, which do nothing unless its step is positive.
fn forward(address: u64, element: Element, len: i32, step: i32) -> Matrix {
    Matrix::vector(address, element, if step > 0 { len.into() } else { 0 }, step.into())
}

/// The position from 1 of the first magnitude that no other `beats`, or 0.
fn extreme(handle: u64, x: Matrix, out: Out<'_, u8>, beats: fn(&f64, &f64) -> bool) -> Result {
    reduce(handle, (out, Element::I32), &[x.address], move |task| {
        let magnitudes = x.read(task)?.into_iter().map(f64::abs).zip(1..);
        Ok(magnitudes
            .reduce(|best, it| if beats(&it.0, &best.0) { it } else { best })
            .map_or(0, |it| it.1)
            .into())
    })
}

macro_rules! vectors {
    ($($element:ident: $scal:ident $axpy:ident $copy:ident $swap:ident $dot:ident $nrm2:ident $asum:ident $amax:ident $amin:ident;)*) => {
        calls! {$(
            fn $scal(handle: u64, len: i32, alpha: In<'_, u8>, x: u64, step: i32) {
                let (it, x) = (Handle::of(handle)?, forward(x, Element::$element, len, step));
                let alpha = it.scalar(alpha, x.element)?;
                enqueue(it.stream, &[x.address], move |task| {
                    let alpha = alpha.get(task)?;
                    x.scaled(task, alpha).and_then(|values| x.write(task, &values))
                })
                .map(drop)
            }

            fn $axpy(handle: u64, len: i32, alpha: In<'_, u8>, x: u64, x_step: i32, y: u64, y_step: i32) {
                let (it, [x, y]) = (Handle::of(handle)?, pair(Element::$element, len, (x, x_step), (y, y_step)));
                let alpha = it.scalar(alpha, x.element)?;
                enqueue(it.stream, &[x.address, y.address], move |task| {
                    let alpha = alpha.get(task)?;
                    let sums = Vec::from_iter(x.scaled(task, alpha)?.into_iter().zip(y.read(task)?).map(|(x, y)| x + y));
                    y.write(task, &sums)
                })
                .map(drop)
            }

            fn $copy(handle: u64, len: i32, x: u64, x_step: i32, y: u64, y_step: i32) {
                let [x, y] = pair(Element::$element, len, (x, x_step), (y, y_step));
                let copy = move |task: &mut Task<'_>| x.read(task).and_then(|values| y.write(task, &values));
                enqueue(Handle::of(handle)?.stream, &[x.address, y.address], copy).map(drop)
            }

            fn $swap(handle: u64, len: i32, x: u64, x_step: i32, y: u64, y_step: i32) {
                let [x, y] = pair(Element::$element, len, (x, x_step), (y, y_step));
                enqueue(Handle::of(handle)?.stream, &[x.address, y.address], move |task| {
                    let old = [x.read(task)?, y.read(task)?];
                    x.write(task, &old[1]).and_then(|()| y.write(task, &old[0]))
                })
                .map(drop)
            }

            fn $dot(handle: u64, len: i32, x: u64, x_step: i32, y: u64, y_step: i32, out: Out<'_, u8>) {
                let [x, y] = pair(Element::$element, len, (x, x_step), (y, y_step));
                reduce(handle, (out, x.element), &[x.address, y.address], move |task| {
                    Ok(x.read(task)?.into_iter().zip(y.read(task)?).fold(0.0, |sum, (x, y)| sum + x * y))
                })
            }

            fn $nrm2(handle: u64, len: i32, x: u64, step: i32, out: Out<'_, u8>) {
                let x = forward(x, Element::$element, len, step);
                reduce(handle, (out, x.element), &[x.address], move |task| Ok(x.read(task)?.into_iter().fold(0.0, f64::hypot)))
            }

            fn $asum(handle: u64, len: i32, x: u64, step: i32, out: Out<'_, u8>) {
                let x = forward(x, Element::$element, len, step);
                let sum = move |task: &mut Task<'_>| Ok(x.read(task)?.into_iter().fold(0.0, |sum, x| sum + x.abs()));
                reduce(handle, (out, x.element), &[x.address], sum)
            }

            fn $amax(handle: u64, len: i32, x: u64, step: i32, out: Out<'_, u8>) {
                extreme(handle, forward(x, Element::$element, len, step), out, f64::gt)
            }

            fn $amin(handle: u64, len: i32, x: u64, step: i32, out: Out<'_, u8>) {
                extreme(handle, forward(x, Element::$element, len, step), out, f64::lt)
            }
        )*}
    };
}

fn pair(element: Element, len: i32, x: (u64, i32), y: (u64, i32)) -> [Matrix; 2] {
    [x, y].map(|(address, step)| Matrix::vector(address, element, len.into(), step.into()))
}

vectors! {
    F32: cublasSscal_v2 cublasSaxpy_v2 cublasScopy_v2 cublasSswap_v2 cublasSdot_v2 cublasSnrm2_v2 cublasSasum_v2
        cublasIsamax_v2 cublasIsamin_v2;
    F64: cublasDscal_v2 cublasDaxpy_v2 cublasDcopy_v2 cublasDswap_v2 cublasDdot_v2 cublasDnrm2_v2 cublasDasum_v2
        cublasIdamax_v2 cublasIdamin_v2;
}
