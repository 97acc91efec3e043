//! Assembles and links, by the driver or by NVIDIA's tools, through the caches.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use fusee_ptx::Arch;
use fusee_runtime::{Error, ErrorKind, Result};
use xxhash_rust::xxh3::xxh3_128;

use crate::scratch::{Names, Scratch};
use crate::{Flaw, Image, Installed, Shelf, Target, Tool, Toolchain, Version, say};

/// The assembler and linker that are part of a GPU's driver.
pub trait Jit: Sync {
    /// The newest release of CUDA that the driver serves.
    fn version(&self) -> Version;

    /// Text that differs between any two builds of the driver.
    fn identity(&self) -> &str;

    /// Makes one cubin of PTX and relocatable cubins.
    fn link(&self, parts: &[Image], options: JitOptions) -> Result<Assembled>;
}

/// What a [`Jit`] is asked for.
#[derive(Clone, Copy, Debug)]
pub struct JitOptions {
    /// The card's architecture, with the suffix that the parts need.
    pub target: Target,
    /// Whether to leave the code unoptimised.
    pub no_opt: bool,
    /// Whether to report on each kernel.
    pub report: bool,
}

/// What an assembler gives.
pub struct Assembled {
    /// The machine code.
    pub cubin: Vec<u8>,
    /// What the assembler said.
    pub report: String,
}

impl Toolchain {
    /// The cubin of `ptx` for the card `arch`. A relocatable one may call and be called by others,
    /// and must be [linked](Self::link) before it is loaded. Only `ptxas` makes those.
    pub fn assemble(
        &self,
        ptx: &str,
        arch: Arch,
        relocatable: bool,
        driver: Option<&dyn Jit>,
    ) -> Result<Arc<[u8]>> {
        let image @ Image::Ptx(ptx, target) = Image::new(ptx.as_bytes())? else {
            return Err(Error::invalid("only PTX can be assembled"));
        };
        let (target, driver) = (target.on(arch)?, driver.filter(|_| !relocatable));
        // The options are the same for all that this toolchain makes.
        let request = format!("{target} {relocatable} {:?}\n", driver.map(Jit::identity));
        self.flights.once(xxh3_128((request + ptx).as_bytes()), || {
            let by_ptxas = || self.by_ptxas(ptx, arch, target, relocatable, driver);
            let Some(driver) = driver else { return by_ptxas() };
            let by_driver = || self.by_driver(driver, &[image], arch, target);
            self.preferring(by_ptxas, || {
                let assembler =
                    format!("driver {} {target} {}", driver.identity(), self.options.no_opt);
                self.through_disk(&assembler, ptx, by_driver)
            })
        })
    }

    /// One cubin for the card `arch`, from parts that are each PTX or a relocatable cubin.
    pub fn link(&self, parts: &[&[u8]], arch: Arch, driver: Option<&dyn Jit>) -> Result<Arc<[u8]>> {
        let parts = parts.iter().map(|part| Image::new(part)).collect::<Result<Vec<_>>>()?;
        let targets = parts.iter().map(|part| match part {
            Image::Ptx(_, target) | Image::Cubin(_, target) => target.on(arch),
            _ => Err(Error::invalid("only PTX and relocatable cubins can be linked")),
        });
        let targets = targets.collect::<Result<Vec<_>>>()?;
        let strictest = targets.into_iter().max_by_key(|t| (t.suffix == Some('a'), t.suffix));
        let target = strictest.ok_or_else(|| Error::invalid("there is nothing to link"))?;

        let by_nvlink = || self.by_nvlink(&parts, arch, target);
        let Some(driver) = driver else { return by_nvlink().map(Arc::from) };
        let by_driver = || match self.by_driver(driver, &parts, arch, target) {
            Ok(assembled) => Ok(self.heed(assembled)),
            // A driver cannot link the cubins of a later release of CUDA, although it runs them.
            Err(error) => by_nvlink().map_err(|_| error),
        };
        self.preferring(by_nvlink, by_driver).map(Arc::from)
    }

    /// Uses the tools if the user asked for them, and the driver otherwise or if they fail.
    fn preferring(
        &self,
        by_tools: impl FnOnce() -> Result<Vec<u8>>,
        by_driver: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        if !self.options.prefers_tools() {
            return by_driver();
        }
        by_tools().or_else(|why| {
            // If the driver fails too, the fault is the input's.
            let message = format!("the PTX is left to the driver, because {why}");
            by_driver().inspect(|_| self.warn_once("fallback", message))
        })
    }

    fn by_driver(
        &self,
        driver: &dyn Jit,
        parts: &[Image],
        arch: Arch,
        target: Target,
    ) -> Result<Assembled> {
        let version @ Version(major, minor, _) = driver.version();
        if let Some(flaw) = version.flaw(arch) {
            let message =
                format!("the driver, for CUDA {major}.{minor}, {flaw}: install a newer one");
            self.warn_once("driver", message);
        }
        if parts.iter().any(|part| matches!(part, Image::Ptx(..))) {
            self.assemblies.fetch_add(1, Ordering::Relaxed);
        }
        let (no_opt, report) = (self.options.no_opt, self.options.needs_report());
        driver.link(parts, JitOptions { target, no_opt, report })
    }

    /// `ptxas`, if it is fit to make code for `arch` that `driver` will load.
    fn ptxas(&self, arch: Arch, driver: Option<&dyn Jit>) -> Result<&Installed> {
        let ptxas = self.find(Tool::Ptxas)?;
        let about =
            |why: &str| format!("{}, version {}, {why}", ptxas.path.display(), ptxas.version);
        let unfit = |why| Err(Error::new(ErrorKind::Unavailable, about(why)));
        match ptxas.version.flaw(arch) {
            Some(Flaw::Unusable(why)) => return unfit(why),
            Some(Flaw::Suspect(why)) => self.warn_once("ptxas", about(why)),
            None => {}
        }
        if driver.is_some_and(|driver| driver.version().0 < ptxas.version.0) {
            return unfit("makes cubins that are too new for the driver");
        }
        Ok(ptxas)
    }

    fn by_ptxas(
        &self,
        ptx: &str,
        arch: Arch,
        target: Target,
        relocatable: bool,
        driver: Option<&dyn Jit>,
    ) -> Result<Vec<u8>> {
        let ptxas = self.ptxas(arch, driver)?;
        let switches = [
            (relocatable, "--compile-only"),
            (self.options.no_opt, "--opt-level=0"),
            (self.options.needs_report(), "--verbose"),
        ];
        let mut arguments = vec![format!("--gpu-name={target}")];
        arguments.extend(switches.iter().filter(|(on, _)| *on).map(|(_, flag)| flag.to_string()));
        arguments.extend_from_slice(&self.options.ptxas_flags);
        self.through_disk(&format!("ptxas {} {arguments:?}", ptxas.version), ptx, || {
            let (input, output) = (Scratch::new(ptx.as_bytes())?, Scratch::new(&[])?);
            arguments.extend(["--output-file", &output.path, &input.path].map(str::to_owned));
            self.assemblies.fetch_add(1, Ordering::Relaxed);
            let report = ptxas.run(&arguments)?;
            Ok(Assembled { cubin: cubin_from(ptxas, &output)?, report })
        })
    }

    fn by_nvlink(&self, parts: &[Image], arch: Arch, target: Target) -> Result<Vec<u8>> {
        let nvlink = self.find(Tool::Nvlink)?;
        let relocatable = |part: &Image| match part {
            Image::Ptx(ptx, _) => Scratch::new(&self.assemble(ptx, arch, true, None)?),
            _ => Scratch::new(part.bytes()),
        };
        let inputs = parts.iter().map(relocatable).collect::<Result<Vec<_>>>()?;
        let (output, names) = (Scratch::new(&[])?, Names::new()?);
        let mut arguments =
            vec![format!("--arch={target}"), format!("--output-file={}", output.path)];
        for (index, input) in inputs.iter().enumerate() {
            arguments.push(names.give(input, &format!("part{index}.cubin"))?);
        }
        nvlink.run(&arguments)?;
        cubin_from(nvlink, &output)
    }

    /// What `assembler`, which names a program and all of its settings, makes of `ptx`.
    fn through_disk(
        &self,
        assembler: &str,
        ptx: &str,
        assemble: impl FnOnce() -> Result<Assembled>,
    ) -> Result<Vec<u8>> {
        // A stored cubin comes with no report.
        if self.options.needs_report() {
            return Ok(self.heed(assemble()?));
        }
        let key = [assembler, "\n", ptx].concat();
        if let Some(cubin) = self.store.get(Shelf::Code, key.as_bytes()) {
            return Ok(cubin);
        }
        let cubin = self.heed(assemble()?);
        self.store.put(Shelf::Code, key.as_bytes(), &cubin);
        Ok(cubin)
    }

    /// Passes on as much of the assembler's report as was asked for.
    fn heed(&self, Assembled { cubin, report }: Assembled) -> Vec<u8> {
        if self.options.verbose || !self.options.ptxas_flags.is_empty() {
            report.lines().for_each(say);
        }
        if self.options.warn_spills {
            for (kernel, bytes) in spills(&report) {
                let message = format!("{kernel} spills {bytes} bytes of registers to memory");
                self.warn_once(&message, message.clone());
            }
        }
        cubin
    }
}

fn cubin_from(tool: &Installed, output: &Scratch) -> Result<Vec<u8>> {
    let bytes = output.read()?;
    match Image::new(&bytes) {
        Ok(Image::Cubin(..)) => Ok(bytes),
        _ => Err(Error::internal(format!("{} wrote no cubin", tool.path.display()))),
    }
}

/// The functions that a report says spill, and how many bytes each stores.
fn spills(report: &str) -> impl Iterator<Item = (&str, u32)> {
    report.split("Function properties for ").skip(1).filter_map(|about| {
        let name = about.split_whitespace().next()?.trim_matches(['\'', ':']);
        let bytes = about.split_once(" bytes spill stores")?.0.rsplit(' ').next()?.parse().ok()?;
        (bytes > 0).then_some((name, bytes))
    })
}
