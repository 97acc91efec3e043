//! Saved executables, and their format. `docs/rust.md` lays it out.
//!
//! Only the source and its options decide what a saved executable computes. GPU code is a cache: a
//! kernel is taken from it only if this release generates the very text that it was assembled from.
//! CPU code is not kept, since generating it is about as quick as reading it.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use fusee_cuda::Precompiled;
use fusee_runtime as runtime;
use xxhash_rust::xxh3::xxh3_128;

use crate::compile::with_stack_for;
use crate::{Client, Device, Error, Options, Program, Result, Target, file, internal};

const MAGIC: &[u8; 7] = b"FuseeEx";
/// A new kind of section needs no new version, since readers pass over the kinds they do not know.
const VERSION: u8 = 2;
const CHECKSUM: std::ops::Range<usize> = 8..24;
/// There are two for each target, and a few besides.
const MAX_SECTIONS: usize = 1 << 12;

const SOURCE: [u8; 4] = *b"PROG";
const OPTIONS: [u8; 4] = *b"OPTS";
const RELEASE: [u8; 4] = *b"RELS";
const TARGET: [u8; 4] = *b"TARG";
const GPU_CODE: [u8; 4] = *b"CUDA";

/// An executable in the form that is stored, which the `fusee` command and the JAX plugin use too.
///
/// It carries its source program, so it loads on any device and in any later release. It also
/// carries the machine code of the GPUs that it was compiled for, which then need no assembler.
///
/// Its checksum finds damage, not malice. Like a shared library, it must come from a trusted source.
///
/// ```
/// use fusee::{Builder, Client, Options, Saved};
///
/// let mut b = Builder::new("answer");
/// let answer = b.scalar(42)?;
/// let saved = Saved::compile(&b.finish(&[answer])?, &["cpu".parse()?], &Options::default())?;
/// let bytes = saved.to_bytes();
///
/// let client = Client::cpu(&Options::default())?;
/// let executable = client.devices()[0].load(&Saved::from_bytes(&bytes)?)?;
/// assert_eq!(executable.run(&[])?[0].to_vec::<i32>()?, [42]);
/// # Ok::<(), fusee::Error>(())
/// ```
#[derive(Clone)]
pub struct Saved {
    sections: Vec<([u8; 4], Arc<[u8]>)>,
}

impl Saved {
    /// Compiles `program` for each of `targets`. It needs no GPU, but for one it needs `ptxas`.
    pub fn compile(program: &Program, targets: &[Target], options: &Options) -> Result<Self> {
        if targets.iter().any(|target| target.0.is_none()) {
            Client::cpu(options)?.devices()[0].compile(program)?;
        }
        let (graph, disabled) = (program.for_one_device()?, options.disabled()?);
        let archs: BTreeSet<_> = targets.iter().filter_map(|target| target.0).collect();
        let assemble = || {
            let toolchain = internal::toolchain(options);
            let code = archs.iter().map(|&arch| {
                let plan = || fusee_plan::plan(graph, Target(Some(arch)).costs());
                let plan = fusee_plan::switches::without(&disabled, plan)?;
                Precompiled::new(&toolchain, &plan, &[arch])
            });
            code.collect()
        };
        let code = with_stack_for(program.as_bytes(), assemble)?;
        Ok(Self::new(Arc::clone(program.source()), &[], targets, code))
    }

    /// The saved form of an `executable` that was compiled for `device`.
    pub(crate) fn of(
        source: Arc<[u8]>,
        options: &[u8],
        device: &Device,
        executable: &runtime::Executable,
    ) -> Result<Self> {
        let precompile = |cuda: &fusee_cuda::Cuda| {
            with_stack_for(&source, || cuda.precompile(executable.plan()))
        };
        let code = device.cuda.iter().map(precompile).collect::<runtime::Result<_>>()?;
        Ok(Self::new(source, options, std::slice::from_ref(&device.target), code))
    }

    fn new(source: Arc<[u8]>, options: &[u8], targets: &[Target], code: Vec<Precompiled>) -> Self {
        let release = env!("CARGO_PKG_VERSION").as_bytes();
        let mut sections = vec![(RELEASE, release.into()), (OPTIONS, options.into())];
        sections.extend(targets.iter().map(|target| (TARGET, describe(target).as_bytes().into())));
        sections.push((SOURCE, source));
        sections.extend(code.iter().map(|code| (GPU_CODE, code.to_bytes().into())));
        Self { sections }
    }

    /// Reads what [`Saved::to_bytes`] gave, in this release or an earlier one.
    pub fn from_bytes(bytes: impl AsRef<[u8]>) -> Result<Self> {
        let Some(rest) = bytes.as_ref().strip_prefix(MAGIC) else {
            return Err(Error::invalid("this is not a saved executable of Fusee"));
        };
        let damaged = || Error::invalid("the saved executable is damaged or cut short");
        let (&version, rest) = rest.split_first().ok_or_else(damaged)?;
        let (checksum, body) = rest.split_first_chunk().ok_or_else(damaged)?;
        let sections = match version {
            1 => split(body).map(|(options, source)| vec![(OPTIONS, options), (SOURCE, source)]),
            VERSION => sections(body),
            _ => {
                return Err(Error::invalid(format!(
                    "the saved executable has format {version}, and this release of Fusee reads \
                     1 to {VERSION}"
                )));
            }
        };
        let is_whole = |sections: &Vec<([u8; 4], _)>| {
            xxh3_128(body).to_le_bytes() == *checksum
                && sections.iter().any(|(tag, _)| *tag == SOURCE)
        };
        let sections = sections.filter(is_whole).ok_or_else(damaged)?;
        Ok(Self {
            sections: sections.into_iter().map(|(tag, bytes)| (tag, bytes.into())).collect(),
        })
    }

    /// Reads a file that [`Saved::write`] or `fusee compile --emit executable` wrote.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let named = |error| Error::invalid(format!("{}: {error}", path.display()));
        Self::from_bytes(file::read(path)?).map_err(named)
    }

    /// The bytes to store.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [&MAGIC[..], &[VERSION], &[0; 16]].concat();
        for (tag, contents) in &self.sections {
            bytes.extend(tag);
            bytes.extend((contents.len() as u64).to_le_bytes());
            bytes.extend_from_slice(contents);
        }
        let checksum = xxh3_128(&bytes[CHECKSUM.end..]);
        bytes[CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// Writes a file atomically: nobody sees a part of it, and a failure leaves the old one.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        file::replace(path.as_ref(), &self.to_bytes())
    }

    /// The program that it was compiled from.
    pub fn program(&self) -> Result<Program> {
        Program::read("<saved program>", self.all(SOURCE).next().cloned().unwrap_or_default())
    }

    /// The targets that it was compiled for, of those that this release knows.
    pub fn targets(&self) -> Vec<Target> {
        let target = |line: &Arc<[u8]>| str::from_utf8(line).ok()?.split(' ').next()?.parse().ok();
        self.all(TARGET).filter_map(target).collect()
    }

    /// The source, and the options that the JAX plugin was given with it.
    pub(crate) fn parts(&self) -> [&[u8]; 2] {
        [SOURCE, OPTIONS].map(|tag| self.all(tag).next().map_or(&[][..], |bytes| bytes))
    }

    /// Lets `device` use the GPU code for as long as the result lives. Code in a form that this
    /// release cannot read is passed over.
    pub(crate) fn offer_to(&self, device: &Device) -> impl Sized + use<> {
        let code = || self.all(GPU_CODE).filter_map(|bytes| Precompiled::from_bytes(bytes).ok());
        Vec::from_iter(device.cuda.iter().flat_map(|cuda| code().map(|code| cuda.adopt(&code))))
    }

    fn all(&self, wanted: [u8; 4]) -> impl Iterator<Item = &Arc<[u8]>> {
        self.sections.iter().filter(move |(tag, _)| *tag == wanted).map(|(_, bytes)| bytes)
    }
}

impl fmt::Debug for Saved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Saved").field("targets", &self.targets()).finish_non_exhaustive()
    }
}

/// Whether `bytes` start as a saved executable does.
pub fn is_saved(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// A target's name, and then its features. A GPU's name says all.
fn describe(target: &Target) -> String {
    match target.0 {
        Some(_) => target.to_string(),
        None => format!("{target} {} {}", std::env::consts::ARCH, fusee_cpu::features().join(" ")),
    }
}

/// Parts a run of bytes that starts with its length from what follows.
fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)
}

fn sections(mut body: &[u8]) -> Option<Vec<([u8; 4], &[u8])>> {
    let mut sections = Vec::new();
    while !body.is_empty() {
        (sections.len() < MAX_SECTIONS).then_some(())?;
        let (tag, rest) = body.split_first_chunk()?;
        let (contents, rest) = split(rest)?;
        sections.push((*tag, contents));
        body = rest;
    }
    Some(sections)
}
