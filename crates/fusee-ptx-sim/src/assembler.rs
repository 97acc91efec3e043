//! Checks PTX with NVIDIA's assembler, which knows the rules of syntax and types that we do not.

use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs, io};

/// The `ptxas` program.
pub struct Assembler {
    program: PathBuf,
}

impl Assembler {
    /// The one that `FUSEE_TEST_PTXAS` names. If it is unset, says that the check is left out.
    pub fn from_environment() -> Option<Assembler> {
        let program = env::var_os("FUSEE_TEST_PTXAS").map(PathBuf::from);
        if program.is_none() {
            eprintln!("FUSEE_TEST_PTXAS is unset, so the PTX is not checked with ptxas");
        }
        Some(Assembler { program: program? })
    }

    /// Assembles `text` for a card such as `sm_90`. A warning is an error too.
    pub fn check(&self, text: &str, card: &str) -> io::Result<()> {
        static FILES: AtomicU32 = AtomicU32::new(0);
        let number = FILES.fetch_add(1, Ordering::Relaxed);
        let source = env::temp_dir().join(format!("fusee-{}-{number}.ptx", process::id()));
        let binary = source.with_extension("cubin");
        fs::write(&source, text)?;
        let own = format!("{card}a");
        let card = if text.contains(&format!(".target {own}")) { &own } else { card };
        let output = Command::new(&self.program)
            .args(["--warning-as-error", "--gpu-name", card, "--output-file"])
            .args([&binary, &source])
            .output()?;
        if !output.status.success() {
            // The source stays, because the messages refer to its lines.
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).into_owned()));
        }
        fs::remove_file(source).and(fs::remove_file(binary))
    }
}
