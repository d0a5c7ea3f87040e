//! Uploads with arbitrary shapes, layouts and strides, against an element-by-element reference.

use greenroom::{ElementType, ErrorKind, MemorySpace, Shape};

/// Uploads what `choices` describe, which may be invalid, and checks the refusal, or else both the
/// stored bytes and the download. It panics where they are wrong.
pub fn check(space: &MemorySpace, choices: &[u8]) {
    let mut choices = choices.iter().copied();
    let mut below = |count: usize| usize::from(choices.next().unwrap_or(0)) % count;

    let element =
        [ElementType::U8, ElementType::U2, ElementType::U4, ElementType::U16, ElementType::U64][below(5)];
    let width = element.host_bytes();
    let bounds: Vec<_> = (0..below(5)).map(|_| (below(5) + 1) % 5).collect();
    let (mut shape, mut sizes, mut layout) =
        (Shape::new(element, &bounds).unwrap(), bounds.clone(), Vec::new());
    for (dim, size) in sizes.iter_mut().enumerate() {
        layout.insert(below(dim + 1), dim);
        if below(4) == 3 {
            (shape, *size) = (shape.with_dynamic_dim(dim).unwrap(), below(*size + 1));
        }
    }
    let shape = shape.with_layout(&layout).unwrap();
    let stride = |choice: usize| match choice {
        254 => isize::MAX,
        255 => isize::MIN,
        0..64 => choice as isize - 32,
        _ => (choice as isize % 24 - 6) * width as isize,
    };
    let (strides, origin): (Vec<_>, _) = (sizes.iter().map(|_| stride(below(256))).collect(), below(256));
    let host: Vec<u8> = (0..8 * below(256)).map(|index| (index * 7 % 251) as u8).collect();

    let upload = || space.upload_as(&shape).untyped().sizes(&sizes).strides(origin, &strides);
    let (exact, truncated) = (upload().copy(&host), upload().truncating().copy(&host));
    let indices = all_indices(&sizes);
    let value_at = |index: &Vec<usize>| {
        let reach: i128 = index.iter().zip(&strides).map(|(&at, &stride)| at as i128 * stride as i128).sum();
        let bytes = host.get(usize::try_from(origin as i128 + reach).ok()?..)?.get(..width)?;
        Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    };
    let Some(given) = indices.iter().map(value_at).collect::<Option<Vec<_>>>() else {
        return assert_eq!(
            [exact, truncated].map(|it| it.unwrap_err().kind()),
            [ErrorKind::InvalidArgument; 2]
        );
    };
    let expected = Vec::from_iter(given.iter().map(|value| value & u64::MAX >> (64 - element.bits())));
    assert_eq!(exact.is_ok(), given == expected, "{given:?} as {shape}");

    let buffer = exact.or(truncated).unwrap();
    let stored = buffer.read_bytes(0, buffer.byte_size()).wait().unwrap();
    for (index, &value) in indices.iter().zip(&expected) {
        let position = layout.iter().rev().fold(0, |position, &dim| position * bounds[dim] + index[dim]);
        let bit = |offset: usize| u64::from(stored[offset / 8] >> (offset % 8) & 1);
        let bits = (0..element.bits()).map(|n| bit(position * element.bits() + n) << n);
        assert_eq!(bits.sum::<u64>(), value, "element {index:?} of {shape}");
    }
    let downloaded: Vec<u64> = match width {
        1 => buffer.to_vec::<u8>().wait().unwrap().into_iter().map(Into::into).collect(),
        2 => buffer.to_vec::<u16>().wait().unwrap().into_iter().map(Into::into).collect(),
        _ => buffer.to_vec().wait().unwrap(),
    };
    assert_eq!(downloaded, expected, "{shape} with the sizes {sizes:?}");
}

/// In row-major order.
fn all_indices(sizes: &[usize]) -> Vec<Vec<usize>> {
    sizes.iter().fold(vec![Vec::new()], |prefixes, &size| {
        prefixes
            .iter()
            .flat_map(|prefix| (0..size).map(move |last| [&prefix[..], &[last]].concat()))
            .collect()
    })
}
