//! The pictures of a plan and of its memory, as SVG. Both have one column for each event.

use std::fmt::{Result, Write};

use super::page::Escaped;
use super::timeline::{Tenancy, Timeline, Work};
use crate::figures::bytes;

/// The width that a picture fills, unless its columns would be too narrow or too wide.
const WIDTH: f64 = 940.0;
const COLUMN_WIDTHS: [f64; 2] = [3.0, 64.0];
/// The room for the labels of the vertical axis.
const MARGIN: f64 = 64.0;
const BARS: f64 = 110.0;
const ARCS: f64 = 70.0;
/// The height of each level of loops and branches.
const LEVEL: f64 = 20.0;
const ARENA: f64 = 220.0;
/// The width of a letter.
const LETTER: f64 = 6.5;

fn column(timeline: &Timeline) -> f64 {
    (WIDTH / timeline.events.len() as f64).clamp(COLUMN_WIDTHS[0], COLUMN_WIDTHS[1])
}

/// Starts a picture whose vertical axis runs from zero at `top + height` to `most` bytes at `top`.
fn open(
    out: &mut String,
    timeline: &Timeline,
    label: &str,
    [top, height, below]: [f64; 3],
    most: usize,
) -> Result {
    let (width, total) =
        (MARGIN + column(timeline) * timeline.events.len() as f64, top + height + below);
    write!(
        out,
        r#"<svg width="{:.0}" height="{total}" role="img" aria-label="{label}">"#,
        width + 2.0
    )?;
    for (y, value) in [(top, most), (top + height, 0)] {
        write!(out, r#"<path class="axis" d="M{} {y}H{width:.0}"/>"#, MARGIN - 4.0)?;
        write!(
            out,
            r#"<text x="{}" y="{}" text-anchor="end">{}</text>"#,
            MARGIN - 8.0,
            y + 4.0,
            bytes(value as f64)
        )?;
    }
    Ok(())
}

/// A bar for each event, as high as the bytes that it moves. Loops span them from above, and arcs
/// below join each value's writer to its readers. A bar links to the anchor that `anchors` gives it.
pub fn plan(out: &mut String, timeline: &Timeline, anchors: &[String]) -> Result {
    let column = column(timeline);
    let x = |event: usize| MARGIN + column * event as f64;
    let levels = timeline.scopes.iter().map(|scope| scope.depth + 1).max().unwrap_or(0);
    let top = 10.0 + LEVEL * levels as f64;
    let most = timeline.events.iter().map(|event| event.traffic).max().unwrap_or(0).max(1);
    open(out, timeline, "The steps of the plan", [top, BARS, ARCS], most)?;

    for scope in &timeline.scopes {
        let (left, y, name) =
            (x(scope.events.start), LEVEL * scope.depth as f64, Escaped(&scope.name));
        let width = column * scope.events.len() as f64 - 1.0;
        write!(
            out,
            r#"<rect class="scope" x="{left:.1}" y="{y}" width="{width:.1}" height="{}" rx="3">"#,
            LEVEL - 3.0
        )?;
        write!(out, "<title>{name}</title></rect>")?;
        if LETTER * scope.name.len() as f64 + 8.0 < width {
            write!(out, r#"<text x="{:.1}" y="{}">{name}</text>"#, left + 4.0, y + 12.5)?;
        }
    }
    let floor = top + BARS;
    for &[writer, reader] in &timeline.flows {
        let (start, span) = (x(writer) + column / 2.0, x(reader) - x(writer));
        let depth = (ARCS - 4.0) * (span / (span + 150.0)) * 2.0;
        write!(
            out,
            r#"<path class="flow" d="M{start:.1} {floor}q{:.1} {depth:.1} {span:.1} 0"/>"#,
            span / 2.0
        )?;
    }
    for (number, (event, anchor)) in timeline.events.iter().zip(anchors).enumerate() {
        let class = match event.work {
            Work::Kernel(_) => "kernel",
            Work::Library => "library",
            Work::Copy { .. } => "copy",
            Work::Outside => "outside",
        };
        let height = (BARS * event.traffic as f64 / most as f64).max(4.0);
        let (left, y, width) = (x(number) + column * 0.1, floor - height, column * 0.8);
        write!(out, r##"<a href="#{anchor}"><rect class="{class}" x="{left:.1}" y="{y:.1}" "##)?;
        write!(out, r#"width="{width:.1}" height="{height:.1}"><title>Step {number}: "#)?;
        let (name, line) = (Escaped(&event.name), Escaped(event.location.as_str().unwrap_or("")));
        writeln!(out, "{name}, {}\n{line}</title></rect></a>", bytes(event.traffic as f64))?;
    }
    writeln!(out, "</svg>")
}

/// A box for each value in the arena: its addresses upwards, and the events that need it across.
pub fn memory(out: &mut String, timeline: &Timeline, arena: usize) -> Result {
    let (column, top) = (column(timeline), 10.0);
    open(out, timeline, "The temporary memory over time", [top, ARENA, 8.0], arena)?;
    for &Tenancy { place, span: [first, last] } in &timeline.tenancies {
        let scale = ARENA / arena as f64;
        let (left, width) = (MARGIN + column * first as f64, column * (last - first + 1) as f64);
        let height = (scale * place.bytes as f64).max(1.5);
        let y = top + ARENA - scale * place.offset as f64 - height;
        write!(
            out,
            r#"<rect class="value" x="{left:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}">"#
        )?;
        let (size, writer) = (bytes(place.bytes as f64), Escaped(&timeline.events[first].name));
        writeln!(out, "<title>{size} from {writer}, steps {first} to {last}</title></rect>")?;
    }
    writeln!(out, "</svg>")
}
