//! `fusee bench`: the time of a call, and of each of its kernels beside that kernel's roofline.

mod roofline;
mod timing;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use fusee::internal::{self, Result, trace};
use fusee_graph::{Location, Routine};
use fusee_plan::{Kernel, Plan, Step};

use crate::call::Sources;
use crate::device::Hardware;
use crate::figures::{self, bytes, counted, seconds};
use crate::input::Input;
use crate::progress;
use roofline::{Arithmetic, Roofline};
use timing::{Bench, Times};

/// Calls are timed for this long, unless their number is given.
const BUDGET: Duration = Duration::from_millis(500);
const MOST_CALLS: u32 = 1000;

/// Times a program, and each of its kernels against this device's roofline.
#[derive(Args)]
#[command(after_help = "Example:\n  fusee bench model.mlir --device cuda

With no --arg, the arguments are those of --random 0.")]
pub struct Options {
    /// StableHLO as text or bytecode, HLO text, or a saved executable
    file: PathBuf,
    /// Where to run it
    #[arg(long, value_enum, default_value = "cpu")]
    device: Hardware,
    #[command(flatten)]
    sources: Sources,
    /// How many calls to time. The default is as many as fit in half a second
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    calls: Option<u32>,
    /// List only this many kernels, the slowest first
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
}

/// The steps that run one kernel, one library call, or copies of one size.
#[derive(Default)]
struct Row {
    name: String,
    location: Location,
    /// In one call of the program.
    runs: f64,
    seconds: f64,
    /// The bytes and the arithmetic of one run, where they are known.
    needs: Option<(usize, Arithmetic)>,
}

pub fn run(options: &Options) -> Result<()> {
    let client = options.device.open(&fusee::Options::from_env()?)?;
    let (device, start) = (&client.devices()[0], Instant::now());
    let input = Input::open(&options.file)?;
    let graph = input.for_one_device()?;
    let sources = options.sources.clone().or_random();
    let arguments = sources.arguments(graph)?;
    let (reading, start) = (start.elapsed().as_secs_f64(), Instant::now());
    let executable = input.compile(device)?;
    let compiling = start.elapsed().as_secs_f64();
    let mut bench = Bench::new(device, &executable, arguments, sources.infeed(graph)?)?;

    progress::stage("Timing calls");
    bench.call()?;
    let (mut times, start) = (Vec::new(), Instant::now());
    while times.len() < options.calls.unwrap_or(MOST_CALLS) as usize
        && (options.calls.is_some() || times.is_empty() || start.elapsed() < BUDGET)
    {
        times.push(bench.call()?);
    }
    let calls = times.len();
    let median = timing::median(&mut times);
    crate::print(&format!(
        "{} on {}\nread     {}\ncompile  {}\ncall     {}, the median of {}; the fastest took {}\n",
        input.program.name(),
        device.name(),
        seconds(reading),
        seconds(compiling),
        seconds(median),
        counted(calls, "call"),
        seconds(times[0]),
    ))?;
    if options.top == 0 {
        return Ok(());
    }

    progress::stage("Timing kernels");
    let plan = internal::runtime_executable(&executable).plan();
    let mut rows = BTreeMap::new();
    collect(plan, &plan.steps, &bench.steps(calls)?, &mut rows);
    drop(bench);
    let mut rows: Vec<Row> = rows.into_values().collect();
    rows.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    progress::stage("Measuring the roofline");
    crate::print(&table(&rows, options.top, &mut Roofline::new(device))?)
}

/// Adds the times of `steps` to `rows`, and gives their sum.
fn collect(plan: &Plan, steps: &[Step], times: &Times, rows: &mut BTreeMap<String, Row>) -> f64 {
    let mut total = 0.0;
    for step in steps {
        let within: f64 = trace::nested(step).map(|block| collect(plan, block, times, rows)).sum();
        let Some((runs, seconds)) = times.of(step) else {
            total += within;
            continue;
        };
        let (key, row) = describe(plan, step);
        let row = rows.entry(key).or_insert(row);
        row.runs += runs;
        // A loop that is one kernel has the steps that it asks the host for within its own time.
        row.seconds += (seconds - within).max(0.0);
        total += seconds;
    }
    total
}

/// An empty row for `step`, after what tells it from other rows.
fn describe(plan: &Plan, step: &Step) -> (String, Row) {
    let row = |name: String, location: &Location, needs| Row {
        name,
        location: location.clone(),
        needs,
        ..Row::default()
    };
    let row = match step {
        Step::Kernel { kernel, location, .. } => match &plan.kernels[*kernel] {
            Kernel::Fused(fused) => {
                let (graph, work) = (&fused.graph, fusee_plan::work(&fused.graph));
                let arithmetic = match fused.sweep() {
                    Some(_) => Arithmetic::Products(graph.ty(graph.parameters()[0]).dtype, work),
                    None => Arithmetic::Elementwise(work),
                };
                let name = format!("kernel{kernel}: {}", trace::summary(graph));
                row(name, location, Some((figures::traffic(graph), arithmetic)))
            }
            Kernel::Resident(_) => row(format!("kernel{kernel}: a whole loop"), location, None),
        },
        Step::Library { routine, location, .. } => {
            let call = &plan.routines[*routine];
            let traffic = call.operands.iter().chain(&call.results).map(|ty| ty.bytes()).sum();
            let is_product = matches!(call.routine, Routine::MatMul(_) | Routine::Convolution(_));
            let work = Arithmetic::Products(call.operands[0].dtype, fusee_plan::library_work(call));
            let arithmetic = if is_product { work } else { Arithmetic::Elementwise(0) };
            let name = format!("{} to {}", call.routine.name(), call.results[0]);
            return (format!("routine{routine}"), row(name, location, Some((traffic, arithmetic))));
        }
        Step::Copy { from, .. } => {
            let needs = Some((2 * from.bytes, Arithmetic::Elementwise(0)));
            row(format!("copy of {}", bytes(from.bytes as f64)), &Location::default(), needs)
        }
        Step::Custom { call, location, .. } => row(call.target.clone(), location, None),
        _ => row("exchange".into(), &Location::default(), None),
    };
    (row.name.clone(), row)
}

/// The first `top` of `rows`, and a line for the rest.
fn table(rows: &[Row], top: usize, roofline: &mut Roofline) -> Result<String> {
    let total = rows.iter().map(|row| row.seconds).sum::<f64>().max(f64::MIN_POSITIVE);
    let line = |[time, share, runs, rate, roof, reached, limit, name]: [&str; 8]| {
        format!(
            "{time:>8} {share:>6} {runs:>6} {rate:>10} {roof:>8} {reached:>7}  {limit:<10}  {name}\n"
        )
    };
    let mut text = format!(
        "\n{}",
        line(["time", "share", "runs", "moves", "roofline", "reached", "limit", "kernel"])
    );
    let share = |seconds: f64| format!("{:.1}%", 100.0 * seconds / total);
    for row in rows.iter().take(top) {
        let [rate, roof, reached, limit] = match row.needs.filter(|_| row.seconds > 0.0) {
            Some((traffic, arithmetic)) => {
                let (each, limit) = roofline.least_time(traffic, arithmetic)?;
                let roof = each * row.runs;
                let rate = format!("{}/s", bytes(traffic as f64 * row.runs / row.seconds));
                [rate, seconds(roof), format!("{:.0}%", 100.0 * roof / row.seconds), limit.into()]
            }
            None => Default::default(),
        };
        let name =
            row.location.as_str().map_or(row.name.clone(), |line| format!("{} ({line})", row.name));
        let (time, runs) = (seconds(row.seconds), format!("{:.0}", row.runs));
        text += &line([&time, &share(row.seconds), &runs, &rate, &roof, &reached, &limit, &name]);
    }
    if let Some(rest @ [_, ..]) = rows.get(top..) {
        let time = rest.iter().map(|row| row.seconds).sum();
        text += &line([
            &seconds(time),
            &share(time),
            "",
            "",
            "",
            "",
            "",
            &format!("{} more", rest.len()),
        ]);
    }
    Ok(text + &roofline.summary())
}
