//! `fusee doctor`: what this machine has of what Fusee can use.

use std::fmt::{Display, Write};
use std::path::Path;
use std::sync::Arc;

use fusee::internal::{Result, toolchain};
use fusee_cuda::Arch;
use fusee_cuda::survey::{self, Card, Found};
use fusee_toolchain::{Flaw, Installed, Tool, Toolchain, Version};

/// The report so far.
#[derive(Default)]
struct Report(String);

impl Report {
    fn section(&mut self, title: &str) {
        let _ = writeln!(self.0, "\n{title}");
    }

    fn row(&mut self, label: &str, text: impl Display) {
        let _ = writeln!(self.0, "  {label:<22} {text}");
    }

    fn file(&mut self, label: &str, version: impl Display, path: &Path) {
        self.row(label, format_args!("{:<10} {}", version.to_string(), path.display()));
    }

    fn flaws(&mut self, version: Version, archs: &[Arch]) {
        let flaw: Option<Flaw> = archs.iter().find_map(|&arch| version.flaw(arch));
        flaw.iter().for_each(|flaw| self.row("", format_args!("warning: this version {flaw}")));
    }
}

pub fn run() -> Result<()> {
    let options = fusee::Options::from_env()?;
    let toolchain = toolchain(&options);
    let mut report = Report(format!("Fusee {}\n", env!("CARGO_PKG_VERSION")));
    processor(&mut report, &options);
    let archs = gpus(&mut report, &toolchain);

    report.section("Libraries, each needed only by the GPU programs that call it");
    for (name, found) in survey::libraries(&toolchain) {
        match found {
            Ok(Found { path, version }) => report.file(name, version, &path),
            Err(why) => report.row(name, why),
        }
    }
    report.section("Tools, for compiling and bundling with no GPU");
    for tool in Tool::ALL {
        match toolchain.find(tool) {
            Ok(Installed { path, version }) => {
                report.file(tool.name(), version, path);
                report.flaws(*version, if tool == Tool::Ptxas { &archs } else { &[] });
            }
            Err(why) => report.row(tool.name(), why),
        }
    }
    report.section("Cache");
    crate::cache::describe(toolchain.store())
        .iter()
        .for_each(|(label, text)| report.row(label, text));
    crate::print(&report.0)
}

fn processor(report: &mut Report, options: &fusee::Options) {
    let features = Vec::from_iter(fusee_cpu::known_features());
    report.section("Processor");
    for (label, present) in [("has", true), ("lacks", false)] {
        let names = features.iter().filter(|(_, found)| *found == present).map(|(name, _)| *name);
        let names = names.collect::<Vec<_>>().join(" ");
        if !names.is_empty() {
            report.row(label, names);
        }
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    report.row("threads", fusee::internal::threads(options).unwrap_or(cores));
    match fusee::Client::cpu(options) {
        Ok(_) => report.row("state", "usable"),
        Err(why) => report.row("state", why),
    }
}

/// Reports the driver and its cards, and returns the architectures that tools will serve.
fn gpus(report: &mut Report, toolchain: &Arc<Toolchain>) -> Vec<Arch> {
    report.section("GPUs");
    let (Found { path, version }, cards) = match survey::driver(toolchain) {
        Ok(found) => found,
        Err(why) => {
            report.row("driver", why);
            // Code may be compiled for any card, and the later ones have met more faults.
            return vec![Arch::SM_90];
        }
    };
    let archs: Vec<_> = cards.iter().flatten().map(|card| card.arch).collect();
    report.file("driver", format_args!("CUDA {}.{}", version.0, version.1), &path);
    report.flaws(version, &archs);
    for (ordinal, card) in cards.into_iter().enumerate() {
        let about = |Card { info, arch }| {
            format!("{}, {arch}, {} MiB", info.name, info.memory.unwrap_or(0) >> 20)
        };
        report.row(&format!("GPU {ordinal}"), card.map_or_else(|why| why.to_string(), about));
    }
    archs
}
