//! Matrices and numbers in a device's memory. All arithmetic is in `f64`, and only results are rounded.

use greenroom_sim::raw::{Outcome, Task};
use greenroom_sim::{Finding, FindingKind};
use half::{bf16, f16};

use crate::pointer::In;
use crate::status::{Result, Status};

/// A `cudaDataType`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Element {
    F16,
    BF16,
    F32,
    F64,
    I8,
    I32,
}

impl Element {
    pub fn of(code: u32) -> Result<Self> {
        Ok(match code {
            0 => Self::F32,
            1 => Self::F64,
            2 => Self::F16,
            3 => Self::I8,
            10 => Self::I32,
            14 => Self::BF16,
            _ => return Err(Status::lacking(format_args!("the data type {code}"))),
        })
    }

    /// The type of the factors, for a `cublasComputeType_t` or for the data type that older programs pass as one.
    pub fn of_computation(code: u32) -> Result<Self> {
        match code {
            64 | 65 => Ok(Self::F16),
            68 | 69 | 74..=78 => Ok(Self::F32),
            70 | 71 | 79 => Ok(Self::F64),
            72 | 73 => Ok(Self::I32),
            _ => Self::of(code),
        }
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::I8 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 => 8,
        }
    }

    pub fn decode(self, bytes: &[u8]) -> f64 {
        use bytemuck::pod_read_unaligned as read;
        match self {
            Self::F16 => read::<f16>(bytes).to_f64(),
            Self::BF16 => read::<bf16>(bytes).to_f64(),
            Self::F32 => read::<f32>(bytes).into(),
            Self::F64 => read(bytes),
            Self::I8 => read::<i8>(bytes).into(),
            Self::I32 => read::<i32>(bytes).into(),
        }
    }

    pub fn encode(self, value: f64, bytes: &mut [u8]) {
        match self {
            Self::F16 => bytes.copy_from_slice(&f16::from_f64(value).to_le_bytes()),
            Self::BF16 => bytes.copy_from_slice(&bf16::from_f64(value).to_le_bytes()),
            Self::F32 => bytes.copy_from_slice(&(value as f32).to_le_bytes()),
            Self::F64 => bytes.copy_from_slice(&value.to_le_bytes()),
            Self::I8 => bytes.copy_from_slice(&(value.round_ties_even() as i8).to_le_bytes()),
            Self::I32 => bytes.copy_from_slice(&(value as i64 as i32).to_le_bytes()),
        }
    }
}

/// A factor, such as `alpha`.
#[derive(Clone, Copy)]
pub(super) enum Scalar {
    Given(f64),
    OnDevice(Matrix),
}

impl Scalar {
    pub fn new(pointer: In<'_, u8>, element: Element, is_on_device: bool) -> Result<Self> {
        Status::INVALID_VALUE.unless(!pointer.is_null())?;
        Ok(match is_on_device {
            true => Self::OnDevice(Matrix::vector(pointer.address(), element, 1, 1)),
            false => Self::Given(element.decode(pointer.bytes(element.bytes())?)),
        })
    }

    pub fn get(self, task: &mut Task<'_>) -> Outcome<f64> {
        match self {
            Self::Given(value) => Ok(value),
            Self::OnDevice(place) => Ok(place.read(task)?[0]),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub address: u64,
    pub element: Element,
    pub rows: usize,
    pub columns: usize,
    /// From one row to the next, and from one column to the next, in elements.
    strides: [i64; 2],
}

/// Zeros, unless the host has no room for them.
pub(crate) fn zeros<T: Clone + Default>(len: usize) -> Outcome<Vec<T>> {
    let mut values = Vec::new();
    let is_short = |_| Finding::custom(FindingKind::Limit, "the host has no memory for a library's operands");
    values.try_reserve_exact(len).map_err(is_short)?;
    values.resize(len, T::default());
    Ok(values)
}

impl Matrix {
    /// Stored by columns, each `leading` elements after the last.
    pub fn new(address: u64, element: Element, [rows, columns]: [i64; 2], leading: i64) -> Result<Self> {
        Status::INVALID_VALUE.unless(rows >= 0 && columns >= 0 && leading >= rows.max(1))?;
        Ok(Self { address, element, rows: rows as usize, columns: columns as usize, strides: [1, leading] })
    }

    /// What has this size once a `cublasOperation_t` is applied.
    pub fn operand(
        address: u64,
        element: Element,
        [rows, columns]: [i64; 2],
        leading: i64,
        operation: u32,
    ) -> Result<Self> {
        let size = if operation == 0 { [rows, columns] } else { [columns, rows] };
        Self::new(address, element, size, leading)?.apply(operation)
    }

    /// A column. With a negative step it starts at its last element, as in BLAS.
    pub fn vector(address: u64, element: Element, len: i64, step: i64) -> Self {
        let it = Self { address, element, rows: len.max(0) as usize, columns: 1, strides: [step, 0] };
        it.moved((1 - len.max(1)).wrapping_mul(step.min(0)))
    }

    pub fn apply(self, operation: u32) -> Result<Self> {
        Status::INVALID_VALUE.unless(operation <= 2)?;
        Ok(if operation == 0 { self } else { self.transposed() })
    }

    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, strides: [self.strides[1], self.strides[0]], ..self }
    }

    pub fn moved(self, elements: i64) -> Self {
        Self {
            address: self.address.wrapping_add_signed(elements.wrapping_mul(self.element.bytes() as i64)),
            ..self
        }
    }

    pub fn len(&self) -> usize {
        self.rows.saturating_mul(self.columns)
    }

    /// Each run of neighbouring elements: its address and length, and the index of its first and the step between them
    /// in the order of columns.
    fn runs(self) -> impl Iterator<Item = (u64, usize, usize, usize)> {
        let (Self { rows, columns, .. }, [down, across]) = (self, self.strides);
        let (height, width) = if down == 1 {
            (rows, 1)
        } else if across == 1 {
            (1, columns)
        } else {
            (1, 1)
        };
        let starts = (0..columns)
            .step_by(width.max(1))
            .flat_map(move |x| (0..rows).step_by(height.max(1)).map(move |y| (y, x)));
        starts.map(move |(y, x)| {
            let address = self
                .moved((y as i64).wrapping_mul(down).wrapping_add((x as i64).wrapping_mul(across)))
                .address;
            (address, height * width, y + x * rows, if width > 1 { rows } else { 1 })
        })
    }

    /// Its values, column by column.
    pub fn read(self, task: &mut Task<'_>) -> Outcome<Vec<f64>> {
        let (mut values, size) = (zeros(self.len())?, self.element.bytes());
        for (address, len, first, step) in self.runs() {
            let mut bytes = zeros(len * size)?;
            task.read(address, &mut bytes)?;
            let places = values[first..].iter_mut().step_by(step);
            places.zip(bytes.chunks(size)).for_each(|(place, bytes)| *place = self.element.decode(bytes));
        }
        Ok(values)
    }

    pub fn write(self, task: &mut Task<'_>, values: &[f64]) -> Outcome<()> {
        self.runs().try_for_each(|(address, len, first, step)| {
            let mut bytes = zeros(len * self.element.bytes())?;
            let places = bytes.chunks_mut(self.element.bytes());
            places
                .zip(values[first..].iter().step_by(step))
                .for_each(|(place, &value)| self.element.encode(value, place));
            task.write(address, &bytes)
        })
    }

    /// Its values times a factor. As in BLAS, nothing is read if that is zero.
    pub fn scaled(self, task: &mut Task<'_>, factor: f64) -> Outcome<Vec<f64>> {
        let mut values = if factor == 0.0 { zeros(self.len())? } else { self.read(task)? };
        values.iter_mut().for_each(|value| *value *= factor);
        Ok(values)
    }
}

/// `alpha × a × b + beta × c`.
pub(super) fn product(
    task: &mut Task<'_>,
    [alpha, beta]: [Scalar; 2],
    [a, b, c]: [Matrix; 3],
) -> Outcome<Vec<f64>> {
    let (alpha, beta) = (alpha.get(task)?, beta.get(task)?);
    let mut result = c.scaled(task, beta)?;
    if alpha != 0.0 && !result.is_empty() {
        let ([m, k, n], left, right) = ([c.rows, a.columns, c.columns], a.read(task)?, b.read(task)?);
        assert!(left.len() == m * k && right.len() == k * n);
        let (a, b, c) = (left.as_ptr(), right.as_ptr(), result.as_mut_ptr());
        // SAFETY: all three are dense, by columns, and of these sizes.
        unsafe {
            matrixmultiply::dgemm(m, k, n, alpha, a, 1, m as isize, b, 1, k as isize, 1.0, c, 1, m as isize)
        };
    }
    Ok(result)
}
