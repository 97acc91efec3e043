//! Matrix products.

use fusee_routines::{Epilogue, Layout, Number, Operands, Product};

use crate::support::{Buffer, C, NUMBERS, Random, assert_close, on_any_threads};

/// A layout with slack between lines and matrices, and the buffer's length.
fn layout(
    random: &mut Random,
    transposed: bool,
    [batch, rows, columns]: [usize; 3],
) -> (Layout, usize) {
    let slack = random.pick(&[0, 0, 3]);
    let (row, column) = if transposed { (1, rows + slack) } else { (columns + slack, 1) };
    let span = (rows - 1) * row + (columns - 1) * column + 1;
    let layout = Layout { offset: slack, batch: random.pick(&[0, span, span + 1]), row, column };
    (layout, slack + (batch - 1) * layout.batch + span)
}

fn operands(
    random: &mut Random,
    number: Number,
    shape: [usize; 4],
    transposed: [bool; 2],
) -> (Product, [Vec<C>; 2]) {
    let [batch, rows, depth, columns] = shape;
    let (lhs, lhs_length) = layout(random, transposed[0], [batch, rows, depth]);
    let (rhs, rhs_length) = layout(random, transposed[1], [batch, depth, columns]);
    let product = Product {
        number,
        narrow: None,
        narrow_result: false,
        batch,
        rows,
        columns,
        depth,
        lhs,
        rhs,
        in_panels: false,
        epilogue: Epilogue::NONE,
    };
    (product, [lhs_length, rhs_length].map(|length| random.values(number, length)))
}

fn run(product: &Product, operands: &[Vec<C>; 2]) -> Vec<C> {
    let [lhs, rhs] = operands.each_ref().map(|values| Buffer::new(product.number, values));
    let blank = Buffer::poisoned(product.number, product.batch * product.rows * product.columns);
    let out = on_any_threads(blank, |out, workers| {
        let operands = Operands { factors: [lhs.bytes(), rhs.bytes()], addend: None, bias: None };
        product.run(operands, out.bytes_mut(), workers)
    });
    out.values(product.number)
}

fn check(random: &mut Random, number: Number, shape: [usize; 4], transposed: [bool; 2]) {
    let (product, values) = operands(random, number, shape, transposed);
    let Product { batch, rows, columns, depth, lhs, rhs, .. } = product;
    let at = |layout: Layout, item, row, column| {
        layout.offset + item * layout.batch + row * layout.row + column * layout.column
    };
    let element = |index: usize| {
        let (item, row, column) =
            (index / (rows * columns), index / columns % rows, index % columns);
        (0..depth)
            .map(|k| values[0][at(lhs, item, row, k)] * values[1][at(rhs, item, k, column)])
            .sum()
    };
    let expected: Vec<C> = (0..batch * rows * columns).map(element).collect();
    assert_close(&run(&product, &values), &expected, 0.0, &product);
}

#[test]
fn small_shapes_in_every_layout() {
    let mut random = Random(1);
    for _ in 0..500 {
        let mut extent = || random.pick(&[1, 1, 2, 3, 5, 6, 7, 8, 13, 16, 17, 33, 70]);
        let shape = [1 + extent() % 2, extent(), extent(), extent()];
        let (number, transposed) =
            (random.pick(&NUMBERS), [0, 1].map(|_| random.pick(&[false, true])));
        check(&mut random, number, shape, transposed);
    }
}

#[test]
fn shapes_that_are_blocked_or_split() {
    let mut random = Random(2);
    let shapes = [
        [1, 1, 300, 1100],
        [1, 5, 130, 900],
        [1, 700, 200, 1],
        [1, 2, 9000, 7],
        [1, 14, 1100, 30],
        [1, 13, 260, 270],
        [1, 200, 30, 70],
    ];
    for shape in shapes {
        for transposed in [[false, false], [false, true], [true, false], [true, true]] {
            let number = random.pick(&[Number::F32, Number::F32, Number::F64, Number::C64]);
            check(&mut random, number, shape, transposed);
        }
    }
}

#[test]
fn rounding_does_not_depend_on_the_threads() {
    let mut random = Random(3);
    for shape in [[1, 1, 600, 700], [1, 20, 1200, 40], [2, 70, 70, 70], [1, 3, 5000, 9]] {
        let transposed = [false, shape[3] < 10];
        let (product, values) = operands(&mut random, Number::F32, shape, transposed);
        let inexact = values.map(|values| values.iter().map(|value| value / 3.1).collect());
        assert!(run(&product, &inexact).iter().all(|value| value.is_finite()));
    }
}
