//! Arithmetic on lists of axes, the slowest first. Lists that number devices alike are equal once
//! they are [`merged`].

use std::collections::BTreeSet;

use fusee_graph::Axis;

pub(crate) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// `axes`, with neighbours that are also neighbours in the mesh made one.
pub(crate) fn merged(axes: impl IntoIterator<Item = Axis>) -> Vec<Axis> {
    let mut merged: Vec<Axis> = Vec::new();
    for axis in axes.into_iter().filter(|axis| axis.size > 1) {
        match merged.last_mut() {
            Some(last) if last.stride == axis.stride * axis.size => {
                *last = Axis { stride: axis.stride, size: last.size * axis.size };
            }
            _ => merged.push(axis),
        }
    }
    merged
}

/// The longest start of `axes` whose number of places divides `extent`, and the rest.
pub(crate) fn split(axes: &[Axis], mut extent: usize) -> (Vec<Axis>, Vec<Axis>) {
    for (i, &Axis { stride, size }) in axes.iter().enumerate() {
        let fits = gcd(size, extent);
        if fits < size {
            let major = Axis { stride: stride * size / fits, size: fits };
            let minor = Axis { stride, size: size / fits };
            return (merged([&axes[..i], &[major]].concat()), [&[minor], &axes[i + 1..]].concat());
        }
        extent /= size;
    }
    (axes.to_vec(), Vec::new())
}

/// The longest start of `axes` that is made of whole named axes, given the strides at which those
/// begin and end.
pub(crate) fn named(axes: &[Axis], ends: &BTreeSet<usize>) -> Vec<Axis> {
    let mut kept = Vec::new();
    for axis in axes {
        let top = axis.stride * axis.size;
        let within = |&&end: &&usize| end.is_multiple_of(axis.stride) && top.is_multiple_of(end);
        let stride = ends.iter().find(within).filter(|_| ends.contains(&top));
        kept.extend(stride.map(|&stride| Axis { stride, size: top / stride }));
        if stride != Some(&axis.stride) {
            break;
        }
    }
    merged(kept)
}

/// What `longer` has after `start`, if it starts so.
pub(crate) fn after(longer: &[Axis], start: &[Axis]) -> Option<Vec<Axis>> {
    let (major, minor) = split(longer, Axis::count(start));
    (major == start).then_some(minor)
}

/// The longest start that two lists share.
pub(crate) fn common(a: &[Axis], b: &[Axis]) -> Vec<Axis> {
    let same = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let part = match (a.get(same), b.get(same)) {
        (Some(a), Some(b)) if a.stride * a.size == b.stride * b.size => {
            let size = gcd(a.size, b.size);
            Some(Axis { stride: a.stride * a.size / size, size })
        }
        _ => None,
    };
    merged(a[..same].iter().copied().chain(part))
}

/// The longest start of `axes` that overlaps none of `taken`.
pub(crate) fn free(axes: &[Axis], taken: &[Axis]) -> Vec<Axis> {
    let clear = |axis: &Axis| !taken.iter().any(|other| axis.overlaps(*other));
    let whole = axes.iter().take_while(|axis| clear(axis)).count();
    let part = axes.get(whole).and_then(|axis| {
        let sizes = (2..axis.size).rev().filter(|&size| axis.size.is_multiple_of(size));
        sizes.map(|size| Axis { stride: axis.stride * axis.size / size, size }).find(clear)
    });
    axes[..whole].iter().copied().chain(part).collect()
}
