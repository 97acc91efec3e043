//! Has eight threads compile, run, donate and delete, and checks the results and the memory.
//!
//! ```text
//! cargo run --release -p fusee --example soak -- SECONDS [cuda]
//! ```

use std::error::Error;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use fusee::{Argument, Builder, Client, DType, Device, Executable, Options, Program, Shape};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const THREADS: usize = 8;
const STEPS: usize = 4;
const TRIPS: u32 = 3;
/// The run is cut into this many periods. After each, all is dropped and the memory is measured.
const PERIODS: u32 = 10;
/// The middle periods, which follow the warming up, and the last ones.
const COMPARED: [Range<usize>; 2] = [3..6, 7..10];
/// What the process may gain from the middle to the end.
const SLACK_BYTES: usize = 4 << 20;
/// A GPU's client also keeps up to this many bytes of assembled kernels, and then forgets them.
const CUBIN_BYTES: usize = 64 << 20;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let options = Options::from_env()?;
    let (seconds, client, slack) = match &arguments[..] {
        [seconds] => (seconds, Client::cpu(&options)?, SLACK_BYTES),
        [seconds, device] if device == "cuda" => {
            (seconds, Client::cuda(&options)?, SLACK_BYTES + CUBIN_BYTES)
        }
        _ => return Err("usage: soak SECONDS [cuda]".into()),
    };
    soak(&client.devices()[0], Duration::try_from_secs_f64(seconds.parse()?)? / PERIODS, PERIODS)
        .and_then(|resident| judge(&resident, slack))
}

/// Runs for several periods, and gives the resident bytes of the process after each.
pub fn soak(device: &Device, period: Duration, periods: u32) -> Result<Vec<usize>> {
    let (shared, programs) = (device.compile(&checksum()?)?, AtomicU32::new(0));
    let idle = device.memory_stats().in_use;
    let one_period = |number| {
        let end = Instant::now() + period;
        let work = || loop {
            round(device, &shared, programs.fetch_add(1, Ordering::Relaxed))?;
            if Instant::now() >= end {
                return Result::<()>::Ok(());
            }
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..THREADS).map(|_| scope.spawn(work)).collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().map_err(|_| "a thread panicked")?)
        })?;
        wait_until_idle(device, idle)?;
        device.release_memory();
        let resident = resident_bytes()?;
        println!("period {number}: {programs:?} programs right, {} MiB resident", resident >> 20);
        Ok(resident)
    };
    (1..=periods).map(one_period).collect()
}

/// Calls whose results were dropped may still be running, but soon only `idle` bytes are in use.
fn wait_until_idle(device: &Device, idle: usize) -> Result<()> {
    let start = Instant::now();
    while device.memory_stats().in_use != idle {
        if start.elapsed() > Duration::from_secs(60) {
            let stats = device.memory_stats();
            return Err(format!("{idle} bytes should be in use, but there are {stats:?}").into());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// Compares the least figure of the last periods with that of the middle ones. What the allocator
/// happens to hold raises some figures, and a leak raises them all.
pub fn judge(resident: &[usize], slack: usize) -> Result<()> {
    let [middle, late] = COMPARED.map(|periods| resident[periods].iter().copied().min());
    let gain = late.unwrap_or(0).saturating_sub(middle.unwrap_or(0));
    if gain > slack {
        return Err(format!("the process grew by {} MiB after the middle", gain >> 20).into());
    }
    println!("All results were right, and memory is level.");
    Ok(())
}

/// Compiles a program that no other round has, steps a donated state with it, and drops both.
fn round(device: &Device, shared: &Executable, seed: u32) -> Result<()> {
    let (factor, length) = (seed.wrapping_mul(2) | 1, (1 << (seed % 19)) + seed as usize % 7);
    let step = device.compile(&stepper(factor, length)?)?;
    let mut expected: Vec<u32> = (0..length as u32).collect();
    let mut state = device.upload(&[length], &expected)?;
    for _ in 0..STEPS {
        state = step.run_donating([Argument::Donated(state)])?.remove(0);
        // Results that nobody waits for are deleted while they are on their way.
        drop(step.run(&[&state])?);
    }
    state = step.run_donating([Argument::Donated(state)])?.remove(0);
    for _ in 0..TRIPS * (STEPS as u32 + 1) {
        expected.reverse();
        expected.iter_mut().for_each(|x| *x = x.wrapping_mul(factor).wrapping_add(1));
    }
    let terms = [seed, factor, expected[0]];
    let sum = shared.run(&[&device.upload(&[3], &terms)?])?[0].to_vec::<u32>()?;
    if state.to_vec::<u32>()? != expected || sum != [terms.into_iter().fold(0, u32::wrapping_add)] {
        return Err(format!("program {seed} gave a wrong result").into());
    }
    Ok(())
}

fn stepper(factor: u32, length: usize) -> fusee::Result<Program> {
    let mut b = Builder::new("step");
    let state = b.donated_parameter(&Shape::new(DType::U32, &[length]))?;
    let (zero, one) = (b.scalar(0u32)?, b.scalar(1u32)?);
    let (trips, factor) = (b.scalar(TRIPS)?, b.scalar(factor)?);
    let [_, state] = b.while_loop(
        [zero, state],
        |b, [trip, _]| b.lt(trip, trips),
        |b, [trip, state]| {
            let reversed = b.reverse(state, &[0])?;
            let scaled = b.mul(reversed, factor)?;
            Ok([b.add(trip, one)?, b.add(scaled, one)?])
        },
    )?;
    b.finish(&[state])
}

fn checksum() -> fusee::Result<Program> {
    let mut b = Builder::new("checksum");
    let terms = b.parameter(&Shape::new(DType::U32, &[3]))?;
    let sum = b.sum(terms, &[0])?;
    b.finish(&[sum])
}

fn resident_bytes() -> Result<usize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(line.ok_or("the system does not report VmRSS")?.trim().parse::<usize>()? << 10)
}
