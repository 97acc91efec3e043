//! `fusee bundle`: puts GPU code for several architectures into one file.

use std::path::PathBuf;

use clap::Args;
use fusee::internal::{Error, Result, toolchain};
use fusee_toolchain::Image;

/// Bundles cubins and PTX into a fatbin, or AMD's HSACO images into an offload bundle.
#[derive(Args)]
pub struct Options {
    /// The code. Each file's content tells its sort and its architecture
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The bundle to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(Options { files, output }: &Options) -> Result<()> {
    let contents = files.iter().map(|file| crate::read(file)).collect::<Result<Vec<_>>>()?;
    let images = files.iter().zip(&contents).map(|(file, bytes)| {
        Image::new(bytes).map_err(|why| Error::invalid(format!("{}: {why}", file.display())))
    });
    let images = images.collect::<Result<Vec<_>>>()?;
    let bundle = toolchain(&fusee::Options::from_env()?).bundle(&images)?;
    crate::write(output, &[&bundle])
}
