//! Levels 2 and 3: products and sums of matrices.

use super::matrix::{Element, Matrix, product};
use super::{Handle, enqueue};
use crate::pointer::In;
use crate::status::{Result, Status};

type Factor<'a> = In<'a, u8>;
type Sizes<'a> = In<'a, i32>;

/// A matrix as a call gives it: its address, its type, and its leading dimension.
type Given = (u64, Element, i32);

/// Where the matrices of a batch are.
#[derive(Clone, Copy)]
enum Batch {
    /// So many elements apart, for each operand.
    Strided([i64; 3]),
    /// Each operand's address is that of a list of addresses.
    Listed,
}

const SINGLE: (Batch, i32) = (Batch::Strided([0; 3]), 1);

fn gemm(
    handle: u64,
    operations: [u32; 2],
    sizes: [i32; 3],
    (factors, scale): ([Factor<'_>; 2], Element),
    [a, b, c]: [Given; 3],
    (batch, count): (Batch, i32),
) -> Result {
    let (it, [m, n, k]) = (Handle::of(handle)?, sizes.map(i64::from));
    let matrix = |(address, element, leading): Given, size, operation| {
        Matrix::operand(address, element, size, leading.into(), operation)
    };
    let operands =
        [matrix(a, [m, k], operations[0])?, matrix(b, [k, n], operations[1])?, matrix(c, [m, n], 0)?];
    let factors = [it.scalar(factors[0], scale)?, it.scalar(factors[1], scale)?];
    Status::INVALID_VALUE.unless(count >= 0)?;
    enqueue(it.stream, &[a.0, b.0, c.0], move |task| {
        (0..i64::from(count)).try_for_each(|index| {
            let mut operands = operands;
            for (nth, operand) in operands.iter_mut().enumerate() {
                match batch {
                    Batch::Strided(strides) => *operand = operand.moved(index.wrapping_mul(strides[nth])),
                    Batch::Listed => {
                        let mut address = [0; 8];
                        task.read(operand.address.wrapping_add_signed(8 * index), &mut address)?;
                        operand.address = u64::from_le_bytes(address);
                    }
                }
            }
            product(task, factors, operands).and_then(|values| operands[2].write(task, &values))
        })
    })
    .map(drop)
}

macro_rules! products {
    ($($element:ident: $single:ident $listed:ident $strided:ident;)*) => {
        calls! {$(
            fn $single(
                handle: u64, op_a: u32, op_b: u32, m: i32, n: i32, k: i32,
                alpha: Factor<'_>, a: u64, lda: i32, b: u64, ldb: i32, beta: Factor<'_>, c: u64, ldc: i32,
            ) {
                $strided(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1)
            }

            fn $listed(
                handle: u64, op_a: u32, op_b: u32, m: i32, n: i32, k: i32,
                alpha: Factor<'_>, a: u64, lda: i32, b: u64, ldb: i32, beta: Factor<'_>, c: u64, ldc: i32, count: i32,
            ) {
                let operands = [(a, lda), (b, ldb), (c, ldc)].map(|(address, leading)| (address, Element::$element, leading));
                gemm(handle, [op_a, op_b], [m, n, k], ([alpha, beta], Element::$element), operands, (Batch::Listed, count))
            }

            fn $strided(
                handle: u64, op_a: u32, op_b: u32, m: i32, n: i32, k: i32,
                alpha: Factor<'_>, a: u64, lda: i32, stride_a: i64, b: u64, ldb: i32, stride_b: i64,
                beta: Factor<'_>, c: u64, ldc: i32, stride_c: i64, count: i32,
            ) {
                let operands = [(a, lda), (b, ldb), (c, ldc)].map(|(address, leading)| (address, Element::$element, leading));
                let batch = (Batch::Strided([stride_a, stride_b, stride_c]), count);
                gemm(handle, [op_a, op_b], [m, n, k], ([alpha, beta], Element::$element), operands, batch)
            }
        )*}
    };
}

products! {
    F16: cublasHgemm cublasHgemmBatched cublasHgemmStridedBatched;
    F32: cublasSgemm_v2 cublasSgemmBatched cublasSgemmStridedBatched;
    F64: cublasDgemm_v2 cublasDgemmBatched cublasDgemmStridedBatched;
}

fn typed(operands: [(u64, u32, i32); 3]) -> Result<[Given; 3]> {
    let [a, b, c] = operands.map(|(address, code, leading)| Ok((address, Element::of(code)?, leading)));
    Ok([a?, b?, c?])
}

calls! {
    fn cublasGemmEx(
        handle: u64, op_a: u32, op_b: u32, m: i32, n: i32, k: i32,
        alpha: Factor<'_>, a: u64, type_a: u32, lda: i32, b: u64, type_b: u32, ldb: i32,
        beta: Factor<'_>, c: u64, type_c: u32, ldc: i32, computation: u32,
    ) {
        let operands = typed([(a, type_a, lda), (b, type_b, ldb), (c, type_c, ldc)])?;
        gemm(handle, [op_a, op_b], [m, n, k], ([alpha, beta], Element::of_computation(computation)?), operands, SINGLE)
    }

    fn cublasSgemmEx(
        handle: u64, op_a: u32, op_b: u32, m: i32, n: i32, k: i32,
        alpha: Factor<'_>, a: u64, type_a: u32, lda: i32, b: u64, type_b: u32, ldb: i32,
        beta: Factor<'_>, c: u64, type_c: u32, ldc: i32,
    ) {
        let operands = typed([(a, type_a, lda), (b, type_b, ldb), (c, type_c, ldc)])?;
        gemm(handle, [op_a, op_b], [m, n, k], ([alpha, beta], Element::F32), operands, SINGLE)
    }

    fn cublasGemmBatchedEx(
        handle: u64, op_a: u32, op_b: u32, m: i32, n: i32, k: i32,
        alpha: Factor<'_>, a: u64, type_a: u32, lda: i32, b: u64, type_b: u32, ldb: i32,
        beta: Factor<'_>, c: u64, type_c: u32, ldc: i32, count: i32, computation: u32,
    ) {
        let operands = typed([(a, type_a, lda), (b, type_b, ldb), (c, type_c, ldc)])?;
        let factors = ([alpha, beta], Element::of_computation(computation)?);
        gemm(handle, [op_a, op_b], [m, n, k], factors, operands, (Batch::Listed, count))
    }

    /// Each group is a batch with sizes and factors of its own. The lists of addresses run through all groups.
    fn cublasGemmGroupedBatchedEx(
        handle: u64, op_a: In<'_, u32>, op_b: In<'_, u32>, m: Sizes<'_>, n: Sizes<'_>, k: Sizes<'_>,
        alpha: Factor<'_>, a: u64, type_a: u32, lda: Sizes<'_>, b: u64, type_b: u32, ldb: Sizes<'_>,
        beta: Factor<'_>, c: u64, type_c: u32, ldc: Sizes<'_>, groups: i32, counts: Sizes<'_>, computation: u32,
    ) {
        let (scale, mut lists) = (Element::of_computation(computation)?, [a, b, c]);
        (0..groups.max(0) as usize).try_for_each(|at| {
            let ([a, b, c], count) = (lists, counts.at(at)?);
            lists = lists.map(|list| list.wrapping_add_signed(8 * i64::from(count)));
            let operands = typed([(a, type_a, lda.at(at)?), (b, type_b, ldb.at(at)?), (c, type_c, ldc.at(at)?)])?;
            let factors = ([alpha, beta].map(|it| it.skip(at * scale.bytes())), scale);
            gemm(handle, [op_a.at(at)?, op_b.at(at)?], [m.at(at)?, n.at(at)?, k.at(at)?], factors, operands, (Batch::Listed, count))
        })
    }

    fn cublasGemmStridedBatchedEx(
        handle: u64, op_a: u32, op_b: u32, m: i32, n: i32, k: i32,
        alpha: Factor<'_>, a: u64, type_a: u32, lda: i32, stride_a: i64, b: u64, type_b: u32, ldb: i32, stride_b: i64,
        beta: Factor<'_>, c: u64, type_c: u32, ldc: i32, stride_c: i64, count: i32, computation: u32,
    ) {
        let operands = typed([(a, type_a, lda), (b, type_b, ldb), (c, type_c, ldc)])?;
        let factors = ([alpha, beta], Element::of_computation(computation)?);
        gemm(handle, [op_a, op_b], [m, n, k], factors, operands, (Batch::Strided([stride_a, stride_b, stride_c]), count))
    }
}

macro_rules! others {
    ($($element:ident: $gemv:ident $geam:ident;)*) => {
        calls! {$(
            fn $gemv(
                handle: u64, operation: u32, m: i32, n: i32, alpha: Factor<'_>, a: u64, lda: i32,
                x: u64, x_step: i32, beta: Factor<'_>, y: u64, y_step: i32,
            ) {
                let (it, element) = (Handle::of(handle)?, Element::$element);
                let a = Matrix::new(a, element, [m.into(), n.into()], lda.into())?.apply(operation)?;
                Status::INVALID_VALUE.unless(x_step != 0 && y_step != 0)?;
                let x = Matrix::vector(x, element, a.columns as i64, x_step.into());
                let y = Matrix::vector(y, element, a.rows as i64, y_step.into());
                let factors = [it.scalar(alpha, element)?, it.scalar(beta, element)?];
                enqueue(it.stream, &[a.address, x.address, y.address], move |task| {
                    product(task, factors, [a, x, y]).and_then(|values| y.write(task, &values))
                })
                .map(drop)
            }

            fn $geam(
                handle: u64, op_a: u32, op_b: u32, m: i32, n: i32, alpha: Factor<'_>, a: u64, lda: i32,
                beta: Factor<'_>, b: u64, ldb: i32, c: u64, ldc: i32,
            ) {
                let (it, element) = (Handle::of(handle)?, Element::$element);
                let matrix = |address, leading: i32, op| Matrix::operand(address, element, [m.into(), n.into()], leading.into(), op);
                let [a, b, c] = [matrix(a, lda, op_a)?, matrix(b, ldb, op_b)?, matrix(c, ldc, 0)?];
                let [alpha, beta] = [it.scalar(alpha, element)?, it.scalar(beta, element)?];
                enqueue(it.stream, &[a.address, b.address, c.address], move |task| {
                    let (alpha, beta) = (alpha.get(task)?, beta.get(task)?);
                    let terms = a.scaled(task, alpha)?.into_iter().zip(b.scaled(task, beta)?);
                    c.write(task, &Vec::from_iter(terms.map(|(a, b)| a + b)))
                })
                .map(drop)
            }
        )*}
    };
}

others! {
    F32: cublasSgemv_v2 cublasSgeam;
    F64: cublasDgemv_v2 cublasDgeam;
}
