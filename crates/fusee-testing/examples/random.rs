//! The long run of random programs. It goes on past a wrong result, a crash or a hang.
//!
//! ```text
//! cargo run --release -p fusee-testing --example random -- 0..500000 [BACK_END,...] [PROCESSES]
//! ```
//!
//! By default it runs machine code for each instruction set that the processor has, on all cores.
//! `docs/testing.md` lists the other back ends.

#[path = "../tests/property/back_ends.rs"]
mod back_ends;
#[path = "../tests/property/device.rs"]
mod device;
#[path = "../tests/property/guarded.rs"]
mod guarded;
#[path = "../tests/property/stepper.rs"]
mod stepper;

use std::error::Error;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Mutex;

use fusee_testing::Case;

const USAGE: &str = "usage: random FIRST..END [BACK_END,...] [PROCESSES]";
/// The first argument of a process that runs seeds, and prints a line for each.
const WORKER: &str = "--worker";
/// The most seeds that one process runs.
const BATCH: u64 = 2000;
/// A program that has not ended after this long hangs.
const PATIENCE_SECONDS: u32 = 900;

#[derive(Default)]
struct Outcome {
    programs: u64,
    failed: Vec<u64>,
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let present = back_ends::INSTRUCTION_SETS.iter().filter(|isa| back_ends::open(isa).is_some());
    let (seeds, names, processes) = match &Vec::from_iter(arguments.iter().map(String::as_str))[..]
    {
        [WORKER, seeds, names] => return work(range(seeds)?, names).map(|()| ExitCode::SUCCESS),
        [seeds] => (range(seeds)?, Vec::from_iter(present.copied()).join(","), None),
        [seeds, names] => (range(seeds)?, (*names).to_owned(), None),
        [seeds, names, processes] => (range(seeds)?, (*names).to_owned(), Some(processes.parse()?)),
        _ => return Err(USAGE.into()),
    };
    open_all(&names)?;

    let processes = processes.unwrap_or(std::thread::available_parallelism()?).get();
    let batch = seeds.end.saturating_sub(seeds.start).div_ceil(processes as u64).clamp(1, BATCH);
    let batches = seeds.clone().step_by(batch as usize).map(|at| at..seeds.end.min(at + batch));
    let (batches, outcome) = (Mutex::new(batches), Mutex::new(Outcome::default()));
    let next_batch = || batches.lock().unwrap().next();
    let supervisor = || {
        while let Some(batch) = next_batch() {
            let failed = supervise(batch.clone(), &names)?;
            let mut all = outcome.lock().unwrap();
            all.programs += batch.end - batch.start;
            all.failed.extend(failed);
            println!("{} programs on {names}, of which {} failed", all.programs, all.failed.len());
        }
        io::Result::Ok(())
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..processes).map(|_| scope.spawn(supervisor)));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;

    let mut failed = outcome.into_inner()?.failed;
    if failed.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    failed.sort_unstable();
    println!("The seeds {failed:?} fail.");
    Ok(ExitCode::FAILURE)
}

fn range(text: &str) -> Result<Range<u64>, Box<dyn Error>> {
    let (first, end) = text.split_once("..").ok_or(USAGE)?;
    Ok(first.parse()?..end.parse()?)
}

fn open_all(names: &str) -> Result<Vec<(&str, back_ends::BackEnd)>, String> {
    let open = |name| match back_ends::open(name) {
        Some(back_end) => Ok((name, back_end)),
        None => Err(format!("`{name}` is not a back end that this machine can run")),
    };
    names.split(',').map(open).collect()
}

/// Runs `seeds` in another process, and in a new one after each death. Gives those that fail.
fn supervise(mut seeds: Range<u64>, names: &str) -> io::Result<Vec<u64>> {
    let mut failed = Vec::new();
    while !seeds.is_empty() {
        let mut command = Command::new(std::env::current_exe()?);
        command.args([WORKER, &format!("{seeds:?}"), names]).stdout(Stdio::piped());
        let mut worker = command.spawn()?;
        for verdict in BufReader::new(worker.stdout.take().unwrap()).lines() {
            let is_wrong = verdict? != "right";
            failed.extend(seeds.next().filter(|_| is_wrong));
        }
        let status = worker.wait()?;
        if let Some(seed) = seeds.next() {
            eprintln!("FAILED {seed}: the process ended with {status}");
            failed.push(seed);
        }
    }
    Ok(failed)
}

fn work(seeds: Range<u64>, names: &str) -> Result<(), Box<dyn Error>> {
    let back_ends = open_all(names)?;
    for seed in seeds {
        // SAFETY: this call has no requirements. Its signal ends the process.
        unsafe { libc::alarm(PATIENCE_SECONDS) };
        let case = Case::generate(seed, back_ends::scale(seed));
        let (expected, mut verdict) = (case.expected(), "right");
        for (name, run) in &back_ends {
            if let Err(report) = case.verify(&expected, &|case| run(case, seed)) {
                eprintln!("FAILED {seed} on {name}: {report}");
                verdict = "wrong";
            }
        }
        println!("{verdict}");
    }
    Ok(())
}
