//! The page: one HTML file with no scripts, which refers to nothing outside it.

use std::collections::HashMap;
use std::fmt::{self, Display, Result, Write};
use std::path::Path;

use fusee::internal::trace::summary;
use fusee_graph::{Location, Region};
use fusee_plan::{Account, Base, Place, Plan};
use fusee_shard::Gathered;

use super::pictures;
use super::timeline::{Event, Timeline, Work};
use crate::figures::bytes;

/// How much of a line of source is shown.
const LINE_LENGTH: usize = 160;

/// Text that is shown as it is, whatever it holds.
pub struct Escaped<'t>(pub &'t str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> Result {
        self.0.chars().try_for_each(|letter| match letter {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(letter)),
            _ => f.write_char(letter),
        })
    }
}

/// What the page is about.
pub struct Subject<'p> {
    pub file: &'p Path,
    pub target: String,
    pub plan: &'p Plan,
    pub account: &'p dyn Fn(&Region) -> Option<&'p Account>,
    /// How many devices run the plan.
    pub devices: usize,
    pub gathered: &'p [Gathered],
}

struct Page<'p> {
    out: String,
    subject: &'p Subject<'p>,
    /// The lines of each file that a location has named.
    sources: HashMap<String, Vec<String>>,
}

/// The page's text.
pub fn render<'p>(subject: &'p Subject<'p>) -> std::result::Result<String, fmt::Error> {
    let timeline = Timeline::of(subject.plan);
    // Each distinct kernel, with the events that run it.
    let (mut kernels, mut numbers) = (Vec::<(&Region, Vec<usize>)>::new(), HashMap::new());
    let mut anchors = Vec::new();
    for (position, event) in timeline.events.iter().enumerate() {
        let Work::Kernel(fused) = event.work else {
            anchors.push(format!("step{position}"));
            continue;
        };
        let number = *numbers.entry((&fused.graph, &event.name)).or_insert(kernels.len());
        kernels.resize_with(kernels.len().max(number + 1), || (&fused.graph, Vec::new()));
        kernels[number].1.push(position);
        anchors.push(format!("group{number}"));
    }

    let mut page = Page { out: String::new(), subject, sources: HashMap::new() };
    page.head(&timeline)?;
    page.pictures(&timeline, &anchors)?;
    page.gathers()?;
    page.copies(&timeline)?;
    writeln!(page.out, "<h2>Kernels</h2>")?;
    for (graph, runs) in &kernels {
        page.kernel(graph, &timeline.events[runs[0]], &anchors[runs[0]], runs)?;
    }
    page.calls(&timeline)?;
    writeln!(page.out, "</body></html>")?;
    Ok(page.out)
}

fn place(location: &Location) -> Escaped<'_> {
    Escaped(location.as_str().unwrap_or_default())
}

fn why_copied(from: Place, to: Place, in_loop: bool) -> String {
    match (from.base, to.base) {
        (Base::Parameter(position), _) => format!(
            "Argument {position} is changed or returned, and the caller keeps it. Donating it may \
             save the copy."
        ),
        (Base::Constant(_), _) => "A constant is changed or returned.".into(),
        _ if in_loop => "A loop's state is still read after its next value is made, or a branch \
                         gives a value that lies elsewhere."
            .into(),
        (_, Base::Result(position)) => {
            format!("Result {position} needs a buffer of its own, and its value lies elsewhere.")
        }
        _ => "A value is updated in place while its old contents are still needed.".into(),
    }
}

impl Page<'_> {
    fn head(&mut self, timeline: &Timeline) -> Result {
        let (out, Subject { plan, file, target, devices, .. }) = (&mut self.out, self.subject);
        let (name, file) = (Escaped(&plan.name), file.to_string_lossy());
        writeln!(out, r#"<!doctype html><html lang="en"><head><meta charset="utf-8">"#)?;
        writeln!(out, r#"<meta name="viewport" content="width=device-width, initial-scale=1">"#)?;
        writeln!(out, "<title>{name}</title><style>\n{}</style></head>", include_str!("page.css"))?;
        let file = Escaped(&file);
        write!(out, r#"<body><h1>{name}</h1><p class="note">{file}, planned for {target}"#)?;
        if *devices > 1 {
            write!(out, ". This is what each of its {devices} devices runs")?;
        }
        writeln!(out, "</p>")?;

        let count = |is: fn(&Work) -> bool| {
            timeline.events.iter().filter(|e| is(&e.work)).count().to_string()
        };
        let size = |total: usize| bytes(total as f64);
        let figures = [
            (count(|work| matches!(work, Work::Kernel(_))), "runs of kernels"),
            (count(|work| matches!(work, Work::Library)), "library calls"),
            (count(|work| matches!(work, Work::Copy { .. })), "copies"),
            (size(plan.parameters.iter().map(|ty| ty.bytes()).sum()), "of arguments"),
            (size(plan.results.iter().map(|result| result.ty.bytes()).sum()), "of results"),
            (size(plan.arena_bytes), "of temporary memory"),
        ];
        write!(out, r#"<div class="figures">"#)?;
        figures
            .iter()
            .try_for_each(|(figure, of)| write!(out, "<div><b>{figure}</b>{of}</div>"))?;
        writeln!(out, "</div>")
    }

    fn pictures(&mut self, timeline: &Timeline, anchors: &[String]) -> Result {
        let (out, arena) = (&mut self.out, self.subject.plan.arena_bytes);
        if timeline.events.is_empty() {
            return writeln!(out, "<p>The plan has no steps.</p>");
        }
        write!(
            out,
            r#"<div class="pictures"><h2>The plan</h2><p class="note">Steps run from left to right, and a
loop's body is shown once. A bar is as high as the bytes that its step moves. Arcs lead from each
value to its readers.</p><p class="note">"#
        )?;
        let keys = [
            ("kernel", "kernel"),
            ("library", "library call"),
            ("copy", "copy"),
            ("outside", "other call"),
        ];
        keys.iter().try_for_each(|(class, name)| {
            write!(out, r#"<span class="key {class}"></span>{name}"#)
        })?;
        write!(out, "</p>")?;
        pictures::plan(out, timeline, anchors)?;
        write!(out, "<h2>Memory over time</h2>")?;
        if arena == 0 {
            return writeln!(out, "<p>The plan needs no temporary memory.</p></div>");
        }
        write!(
            out,
            r#"<p class="note">Each box is a temporary value, at its addresses, for the steps that need it.</p>"#
        )?;
        pictures::memory(out, timeline, arena)?;
        writeln!(out, "</div>")
    }

    /// A table with a row for each event that `cells` describes.
    fn table<const N: usize>(
        &mut self,
        timeline: &Timeline,
        (title, headings): (&str, [&str; N]),
        cells: impl Fn(&Event) -> Option<[String; N]>,
    ) -> Result {
        let events = timeline.events.iter().enumerate();
        let rows: Vec<_> = events.filter_map(|(step, event)| Some((step, cells(event)?))).collect();
        writeln!(self.out, "<h2>{title}</h2>")?;
        if rows.is_empty() {
            return writeln!(self.out, "<p>There are none.</p>");
        }
        writeln!(self.out, "<table><tr><th>Step<th>{}", headings.join("<th>"))?;
        for (step, cells) in rows {
            let cells = cells.map(|cell| Escaped(&cell).to_string());
            writeln!(self.out, r#"<tr id="step{step}"><td>{step}<td>{}"#, cells.join("<td>"))?;
        }
        writeln!(self.out, "</table>")
    }

    /// The operations of a sharded program whose work and memory are not divided.
    fn gathers(&mut self) -> Result {
        let Subject { devices, gathered, .. } = *self.subject;
        if devices == 1 {
            return Ok(());
        }
        writeln!(self.out, "<h2>Operations that gather their operands</h2>")?;
        if gathered.is_empty() {
            return writeln!(self.out, "<p>There are none.</p>");
        }
        writeln!(
            self.out,
            r#"<p class="note">These have no rule for a dimension in which an operand is cut.</p>
<table><tr><th>Operation<th>Gathered by each device<th>Source"#
        )?;
        for Gathered { operation, location, bytes: size } in gathered {
            let text = location.as_str().and_then(|line| self.source(line)).unwrap_or_default();
            let (size, line, text) = (bytes(*size as f64), place(location), Escaped(&text));
            writeln!(self.out, "<tr><td>{operation}<td>{size}<td>{line} <code>{text}</code>")?;
        }
        writeln!(self.out, "</table>")
    }

    fn copies(&mut self, timeline: &Timeline) -> Result {
        self.table(timeline, ("Copies that remain", ["Size", "From", "To", "Why"]), |event| {
            let Work::Copy { from, to } = event.work else { return None };
            let size = bytes(from.bytes as f64).replace(' ', "\u{a0}");
            Some([size, from.to_string(), to.to_string(), why_copied(from, to, event.in_loop)])
        })
    }

    fn calls(&mut self, timeline: &Timeline) -> Result {
        self.table(timeline, ("Calls", ["Call", "Moves", "Source"]), |event| {
            let line = event.location.as_str().unwrap_or_default().to_owned();
            let cells = [event.name.clone(), bytes(event.traffic as f64), line];
            matches!(event.work, Work::Library | Work::Outside).then_some(cells)
        })
    }

    fn kernel(&mut self, graph: &Region, event: &Event, anchor: &str, runs: &[usize]) -> Result {
        let steps: Vec<_> = runs.iter().map(usize::to_string).collect();
        writeln!(
            self.out,
            r#"<section id="{anchor}"><h3>{}: {}</h3><p class="note">Moves {}, at {} {}</p>"#,
            Escaped(&event.name),
            summary(graph),
            bytes(event.traffic as f64),
            if runs.len() == 1 { "step" } else { "steps" },
            steps.join(", "),
        )?;
        let account = (self.subject.account)(graph);
        let lines = account.map_or(std::slice::from_ref(&event.location), |known| &known.lines);
        let lines: Vec<_> = lines.iter().filter_map(Location::as_str).collect();
        if !lines.is_empty() {
            writeln!(self.out, "<h4>Source lines</h4>")?;
        }
        for line in lines {
            let text = self.source(line).unwrap_or_default();
            writeln!(
                self.out,
                r#"<div><span class="note">{}</span> <code>{}</code></div>"#,
                Escaped(line),
                Escaped(&text)
            )?;
        }
        writeln!(self.out, "<h4>Why fusion stopped here</h4><ul>")?;
        let stops = account.map_or(&[][..], |known| &known.stops);
        if stops.is_empty() {
            let reason = match event.work {
                Work::Kernel(fused) if fused.sweep().is_some() => {
                    "It holds products and the reductions between them, and so runs alone."
                }
                _ => "It writes a buffer that a later step or the caller needs.",
            };
            writeln!(self.out, "<li>{reason}")?;
        }
        for stop in stops {
            let ((operation, ty), reason) = (&stop.value, Escaped(&stop.reason));
            write!(self.out, "<li>The <code>{ty}</code> of <code>{operation}</code> {reason}.")?;
            writeln!(self.out, r#" <span class="note">{}</span>"#, place(&stop.reader))?;
        }
        let text = graph.to_string();
        writeln!(
            self.out,
            "</ul><details><summary>Operations</summary><pre>{}</pre></details></section>",
            Escaped(&text)
        )
    }

    /// The text at `file:line`. A program can name any file, and the page may be passed on, so
    /// only Python files and the program itself are quoted.
    fn source(&mut self, location: &str) -> Option<String> {
        let (file, line) = location.rsplit_once(':')?;
        let lines = self.sources.entry(file.to_owned()).or_insert_with(|| {
            let path = Path::new(file);
            let is_quoted = path == self.subject.file || file.ends_with(".py");
            let text =
                (is_quoted && path.is_file()).then(|| std::fs::read_to_string(path).ok()).flatten();
            let shorten = |line: &str| line.trim().chars().take(LINE_LENGTH).collect();
            text.unwrap_or_default().lines().map(shorten).collect()
        });
        lines.get(line.parse::<usize>().ok()?.checked_sub(1)?).cloned()
    }
}
