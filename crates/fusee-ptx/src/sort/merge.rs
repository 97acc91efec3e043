//! What one thread does to order items: a sorting network, and its share of a merge.

use fusee_kernel::lane::{Binary, Builder, Expr, Reg, Regs, Relation};

use super::item::{At, Item, Items};

/// A stretch of sorted items.
#[derive(Clone, Copy)]
pub struct Run {
    pub start: Reg,
    pub length: Reg,
}

/// Sorts items in registers with Batcher's odd-even network.
pub fn sort(b: &mut Builder, items: &mut [Item]) {
    let count = items.len();
    for level in 0..count.next_power_of_two().ilog2() {
        let run = 1 << level;
        for gap in (0..=level).rev().map(|level| 1 << level) {
            for i in (gap % run..count - gap).filter(|i| (i - gap % run) & gap == 0) {
                let j = i + gap;
                if i / (2 * run) == j / (2 * run) {
                    let (x, y) = (&items[i], &items[j]);
                    let swap = y.precedes(b, x);
                    (items[i], items[j]) =
                        (Item::select(b, swap, y, x), Item::select(b, swap, x, y));
                }
            }
        }
    }
}

/// How many of the first `rank` items in the merge of two runs come from the left one.
pub fn split(b: &mut Builder, items: Items, [left, right]: [Run; 2], rank: Reg) -> Reg {
    let (surplus, zero) = (b.sub(rank, right.length), b.int(b.kind(rank), 0));
    let bounds = [b.binary(Binary::Max, surplus, zero), b.binary(Binary::Min, rank, left.length)];
    let (bounds, right_end) = (bounds.map(|bound| b.splat(bound)), b.add(right.start, rank));
    b.repeat(&bounds, |b, bounds| {
        let (low, high) = (bounds[0], bounds[1]);
        // A lane that has finished loads padding twice, which leaves its bounds as they are.
        let open = b.compare(Relation::Lt, low, high);
        let sum = b.add(low, high);
        let middle = b.binary_int(Binary::ShiftRightUnsigned, sum, 1);
        let (i, j) = (b.add(left.start, middle), b.sub(right_end, middle));
        let x = items.load(b, At::masked(i, open));
        let y = items.load(b, At { ahead: -1, ..At::masked(j, open) });
        let (taken, past) = (x.precedes(b, &y), b.binary_int(Binary::Add, middle, 1));
        let (low, high) = (b.select(taken, past, low), b.select(taken, high, middle));
        let open = b.compare(Relation::Lt, low, high);
        (Regs::from_slice(&[low, high]), b.expr(Expr::Any(open)))
    })[0]
}

/// The first item of a run that a merge has not taken.
struct Cursor {
    item: Item,
    index: Reg,
    end: Reg,
}

impl Cursor {
    fn new(b: &mut Builder, items: Items, index: Reg, end: Reg) -> Cursor {
        let inside = b.compare(Relation::Lt, index, end);
        Cursor { item: items.load(b, At::masked(index, inside)), index, end }
    }

    fn select(b: &mut Builder, condition: Reg, if_true: &Cursor, if_false: &Cursor) -> Cursor {
        Cursor {
            item: Item::select(b, condition, &if_true.item, &if_false.item),
            index: b.select(condition, if_true.index, if_false.index),
            end: b.select(condition, if_true.end, if_false.end),
        }
    }
}

/// The `count` items of the merge of two runs that start at `rank`.
pub fn merge(b: &mut Builder, items: Items, runs: [Run; 2], rank: Reg, count: usize) -> Vec<Item> {
    let from_left = split(b, items, runs, rank);
    let from_right = b.sub(rank, from_left);
    let [mut x, mut y] = [(runs[0], from_left), (runs[1], from_right)].map(|(run, taken)| {
        let (index, end) = (b.add(run.start, taken), b.add(run.start, run.length));
        Cursor::new(b, items, index, end)
    });
    let next = |_| {
        let swap = y.item.precedes(b, &x.item);
        let (first, second) = (Cursor::select(b, swap, &y, &x), Cursor::select(b, swap, &x, &y));
        let index = b.binary_int(Binary::Add, first.index, 1);
        (x, y) = (Cursor::new(b, items, index, first.end), second);
        first.item
    };
    (0..count).map(next).collect()
}
