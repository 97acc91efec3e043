//! Argsort and selection.

use fusee_routines::Argsort;

use crate::support::{Buffer, Random, on_any_threads};

#[test]
fn agrees_with_a_stable_sort() {
    let mut random = Random(6);
    for (rows, length) in [(3, 1), (2, 50), (3, 700), (2, 3000), (1, 30_000)] {
        for (wide_keys, mask) in [
            (false, 0),
            (false, 0x70),
            (false, u32::MAX.into()),
            (true, 0xf << 40 | 3),
            (true, 3 << 62 | 0xff),
            (true, u64::MAX),
        ] {
            let mut keys: Vec<u64> = (0..rows * length).map(|_| random.bits() & mask).collect();
            if rows > 1 {
                // Each key of this row beats all before it.
                keys[..length].sort_by(|a, b| b.cmp(a));
            }
            let narrow: Vec<u32> = keys.iter().map(|&key| key as u32).collect();
            let buffer = if wide_keys { Buffer::of(&keys) } else { Buffer::of(&narrow) };
            let orders: Vec<_> = keys
                .chunks(length)
                .map(|keys| {
                    let mut order: Vec<i32> = (0..length as i32).collect();
                    order.sort_by_key(|&position| keys[position as usize]);
                    order
                })
                .collect();
            for keep in [1, length.div_ceil(20), length.div_ceil(2), length] {
                let sort = Argsort { wide_keys, rows, length, keep };
                let found = on_any_threads(Buffer::of(&vec![-1; rows * keep]), |out, workers| {
                    sort.run(buffer.bytes(), out.bytes_mut(), workers);
                });
                assert!(
                    found.integers().iter().eq(orders.iter().flat_map(|order| &order[..keep])),
                    "{sort:?}"
                );
            }
        }
    }
}
