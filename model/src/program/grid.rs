//! How many blocks and threads a launch has.

use super::ScalarInput;

/// A size along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Extent {
    /// The same in every run.
    Fixed(i64),
    /// A run-time scalar divided by `divisor`, rounded up.
    Scalar {
        /// The scalar, an integer. An execution that makes it negative is refused.
        scalar: ScalarInput,
        /// At least 1.
        divisor: u32,
    },
}

impl ScalarInput {
    /// The blocks that cover this many items, at `items_per_block` each.
    pub fn div_ceil(self, items_per_block: u32) -> Extent {
        Extent::Scalar { scalar: self, divisor: items_per_block }
    }
}

impl From<ScalarInput> for Extent {
    fn from(scalar: ScalarInput) -> Self {
        scalar.div_ceil(1)
    }
}

macro_rules! fixed {
    ($($integer:ty),+) => {$(
        impl From<$integer> for Extent {
            fn from(size: $integer) -> Self {
                Self::Fixed((size as i128).min(i64::MAX.into()) as i64)
            }
        }
    )+};
}

fixed!(i32, i64, u32, u64, usize);

/// Sizes along x, y and z, made from one [`Extent`] or from an array or tuple of two or three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axes(pub [Extent; 3]);

impl<X: Into<Extent>> From<X> for Axes {
    fn from(x: X) -> Self {
        (x, 1, 1).into()
    }
}

impl<X: Into<Extent>, Y: Into<Extent>> From<(X, Y)> for Axes {
    fn from((x, y): (X, Y)) -> Self {
        (x, y, 1).into()
    }
}

impl<X: Into<Extent>, Y: Into<Extent>, Z: Into<Extent>> From<(X, Y, Z)> for Axes {
    fn from((x, y, z): (X, Y, Z)) -> Self {
        Self([x.into(), y.into(), z.into()])
    }
}

impl<T: Into<Extent>> From<[T; 2]> for Axes {
    fn from([x, y]: [T; 2]) -> Self {
        (x, y).into()
    }
}

impl<T: Into<Extent>> From<[T; 3]> for Axes {
    fn from(sizes: [T; 3]) -> Self {
        Self(sizes.map(Into::into))
    }
}

/// The configuration of a launch.
///
/// ```
/// use greenroom_model::Grid;
///
/// assert_eq!(Grid::cover(1000, 256), Grid::new(4, 256));
/// let tiles = Grid::new([8, 8], [16, 16]).shared_memory(64 * 1024);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grid {
    /// The blocks. With a zero among them, nothing runs.
    pub blocks: Axes,
    /// The threads of a block, which are fixed.
    pub threads: Axes,
    /// The blocks of a cluster, unless there are none or the kernel says so itself.
    pub cluster: Option<[u32; 3]>,
    /// The dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// Whether all blocks run at once, so that they can wait for each other.
    pub cooperative: bool,
    /// Whether the kernel may start before those that it follows have ended.
    pub starts_early: bool,
}

impl Grid {
    /// So many blocks of so many threads.
    pub fn new(blocks: impl Into<Axes>, threads: impl Into<Axes>) -> Self {
        let (blocks, threads) = (blocks.into(), threads.into());
        Self { blocks, threads, cluster: None, shared_bytes: 0, cooperative: false, starts_early: false }
    }

    /// Enough blocks of `threads` to give each of `items` a thread. `items` may be a run-time scalar.
    pub fn cover(items: impl Into<Extent>, threads: u32) -> Self {
        let blocks = match items.into() {
            Extent::Fixed(items @ 1..) => Extent::Fixed((items - 1) / i64::from(threads.max(1)) + 1),
            Extent::Scalar { scalar, divisor } => scalar.div_ceil(divisor.saturating_mul(threads)),
            other => other,
        };
        Self::new(blocks, threads)
    }

    /// Gives each block dynamic shared memory, up to the device's limit.
    #[must_use]
    pub fn shared_memory(self, bytes: u32) -> Self {
        Self { shared_bytes: bytes, ..self }
    }

    /// Groups the blocks in clusters, which run together and reach each other's shared memory. It needs
    /// compute capability 9.0. Along an axis where a cluster has several blocks, the grid's size is fixed and a
    /// multiple of that.
    #[must_use]
    pub fn cluster(self, blocks: [u32; 3]) -> Self {
        Self { cluster: Some(blocks), ..self }
    }

    /// Makes all blocks run at once, so that the kernel can synchronise its whole grid.
    #[must_use]
    pub fn cooperative(self) -> Self {
        Self { cooperative: true, ..self }
    }

    /// Lets the kernel start while the kernels that it follows still run, which CUDA calls
    /// programmatic dependent launch. [`Lowering`](super::Lowering) counts the launches that do.
    ///
    /// The kernel must execute `griddepcontrol.wait`. Until then it may not touch what an earlier
    /// kernel of the program writes, nor write what one reads.
    #[must_use]
    pub fn start_early(self) -> Self {
        Self { starts_early: true, ..self }
    }
}
