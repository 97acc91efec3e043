//! A line on the terminal that says what is being done, once it has taken a while.

use std::io::{IsTerminal, Write, stderr};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Work that is over sooner than this shows nothing.
const PATIENCE: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);
/// Returns to the start of the line, and clears it.
const ERASE: &str = "\r\x1b[K";

struct Line {
    /// Empty while there is nothing to say.
    stage: String,
    is_shown: bool,
}

static LINE: Mutex<Line> = Mutex::new(Line { stage: String::new(), is_shown: false });

fn line() -> MutexGuard<'static, Line> {
    LINE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Says what is being done from now on.
pub fn stage(stage: impl Into<String>) {
    line().stage = stage.into();
}

/// Runs `write` with the line out of its way.
pub fn aside<T>(write: impl FnOnce() -> T) -> T {
    let mut line = line();
    if std::mem::take(&mut line.is_shown) {
        _ = write!(stderr(), "{ERASE}");
    }
    write()
}

/// Runs `work`, and shows its stages if standard error is a terminal.
pub fn during<T>(work: impl FnOnce() -> T) -> T {
    if !stderr().is_terminal() || std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
        return work();
    }
    let start = Instant::now();
    std::thread::scope(|scope| {
        let (_working, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let (mut line, elapsed) = (line(), start.elapsed());
                if elapsed >= PATIENCE && !line.stage.is_empty() {
                    _ = write!(stderr(), "{ERASE}{} ({:.1} s)", line.stage, elapsed.as_secs_f64());
                    line.is_shown = true;
                }
            }
            aside(|| ());
        });
        work()
    })
}
