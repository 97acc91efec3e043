//! Finds the diagonals outside which a sweep's mask holds.

use fusee_graph::{Band, Builder, DType, Fold, Region, Scalar, Sweep, Term, Value};

use crate::simplify::simplify;

/// The band of `sweep`, if beyond some diagonal, or two, its body needs no product.
pub(super) fn band(sweep: &Sweep) -> Option<Band> {
    let (least, beyond) = (1 - sweep.rows as i64, sweep.columns as i64);
    let limit = |term: &Term| if let Term::Before(limit) = *term { Some(limit) } else { None };
    let mut edges: Vec<i64> = sweep.terms.iter().filter_map(limit).collect();
    edges.retain(|&edge| least < edge && edge < beyond);
    if edges.is_empty() || edges.len() > 2 {
        return None;
    }
    edges.extend([least, beyond]);
    edges.sort_unstable();

    let (mut inside, mut outside) = (None, None);
    for zone in edges.windows(2) {
        let body = at_diagonal(sweep, zone[0])?;
        let [by_row, by_column] =
            [0, 1].map(|side| sweep.terms_of(&body).any(|term| term.varies()[side]));
        if by_column && (by_row || sweep.totals.iter().any(|total| total.fold == Fold::Max)) {
            if inside.replace((zone[0], zone[1])).is_some() {
                return None;
            }
        } else if *outside.get_or_insert_with(|| body.clone()) != body {
            return None;
        }
    }
    let ((start, end), outside) = inside.zip(outside)?;
    Some(Band { start, end, outside })
}

/// The body of `sweep`, simplified for one diagonal.
fn at_diagonal(sweep: &Sweep, diagonal: i64) -> Option<Region> {
    let mut b = Builder::new();
    let parameters = b.parameters_like(&sweep.body, sweep.body.parameters());
    let known = |(term, parameter): (&Term, Value)| match *term {
        Term::Before(limit) => b.scalar(Scalar::from_int(DType::Bool, (diagonal < limit).into())),
        _ => parameter,
    };
    let args: Vec<Value> = sweep.terms.iter().zip(parameters).map(known).collect();
    let results = b.inline(&sweep.body, &args);
    simplify(&b.finish(&results)).ok()
}
