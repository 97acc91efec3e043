//! What each pass makes of small programs, with a folder and a function for each IR.
//!
//! A case is an HLO file whose first line names a pass and a target, as in `// attention on cpu`.
//! The program goes through the compiler up to that pass, and the text of what comes out must be
//! that of the `.expected` file beside it. `FUSEE_TEST_REFRESH=1` writes those files instead.

use std::path::{Path, PathBuf};
use std::{env, fs};

use fusee_graph::Program;
use fusee_kernel::lane;
use fusee_kernel::tile::Tile;
use fusee_plan::switches::{Optional, without};
use fusee_plan::{Kernel, PASSES, Plan, Target};
use fusee_ptx::{Arch, BUSY};

struct Case {
    pass: String,
    /// `None` for the CPU.
    arch: Option<Arch>,
    program: Program,
}

impl Case {
    fn read(path: &Path) -> Case {
        let text = fs::read_to_string(path).unwrap();
        let heading =
            text.lines().next().and_then(|line| line.strip_prefix("// ")?.split_once(" on "));
        let Some((pass, target)) = heading else {
            panic!("{} does not start with `// PASS on TARGET`", path.display())
        };
        let program = fusee_import::read_file(&path.to_string_lossy(), text.as_bytes()).unwrap();
        let arch = (target != "cpu").then(|| target.parse().unwrap());
        Case { pass: pass.to_owned(), arch, program }
    }

    fn target(&self) -> &'static Target {
        self.arch.map_or(&Target::CPU, |arch| Target::gpu(arch.capability()))
    }

    fn plan(&self) -> Plan {
        fusee_plan::plan(&self.program, self.target()).unwrap()
    }

    /// The `text` of each kernel. Schedules are a GPU's, which no instruction set changes.
    fn kernels(&self, text: impl Fn(&Kernel, Arch) -> String) -> String {
        let arch = self.arch.expect("a case of kernels names a GPU, such as sm_90");
        self.plan().kernels.iter().map(|kernel| text(kernel, arch)).collect::<Vec<_>>().join("\n")
    }
}

/// The graph after the pass, or a note that the pass left it as it was.
fn graph(case: &Case) -> String {
    let mut before = case.program.graph.clone();
    for pass in PASSES {
        let after = (pass.run)(&before, case.target()).unwrap();
        after.verify().unwrap();
        if pass.name == case.pass {
            return if after == before { "unchanged".to_owned() } else { after.to_string() };
        }
        before = after;
    }
    panic!("graphs have no pass {}", case.pass)
}

fn plan(case: &Case) -> String {
    match case.pass.as_str() {
        // Groups have no text until they have memory, so these two differ in what their cases show.
        "fuse" | "assign" => without(&[Optional::Residence], || case.plan()).to_string(),
        "resident" => case.plan().to_string(),
        other => panic!("plans have no pass {other}"),
    }
}

fn tile(case: &Case) -> String {
    case.kernels(|kernel, arch| match (case.pass.as_str(), kernel) {
        ("translate", Kernel::Fused(fused)) => Tile::new(fused).to_string(),
        ("schedule", _) => fusee_kernel::describe(kernel, &fusee_ptx::scheduler(arch, BUSY)),
        (other, _) => panic!("this kernel's tile programs have no pass {other}"),
    })
}

fn lanes(case: &Case) -> String {
    case.kernels(|kernel, arch| {
        let function = match case.pass.as_str() {
            "lower" => fusee_kernel::lower(kernel, &fusee_ptx::scheduler(arch, BUSY)),
            "pieces" | "print" => fusee_ptx::lower(kernel, arch),
            other => panic!("functions of lanes have no pass {other}"),
        };
        lane::check(&function).unwrap();
        match case.pass.as_str() {
            "print" => fusee_ptx::entry(&function, "kernel", arch),
            _ => function.to_string(),
        }
    })
}

/// Compares what `layer` gives for each case in `folder` with the expected text. Each of `passes`
/// must have a case.
fn check(folder: &str, passes: &[&str], layer: fn(&Case) -> String) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files").join(folder);
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let inputs: Vec<PathBuf> =
        files.filter(|path| path.extension() == Some("hlo".as_ref())).collect();
    let refreshes = env::var_os("FUSEE_TEST_REFRESH").is_some_and(|value| value == "1");

    let (mut untested, mut faults) = (passes.to_vec(), Vec::new());
    for input in inputs {
        let (case, path) = (Case::read(&input), input.with_extension("expected"));
        untested.retain(|&pass| pass != case.pass);
        let text = layer(&case);
        let actual: String = text.trim().lines().flat_map(|line| [line.trim_end(), "\n"]).collect();
        if refreshes {
            fs::write(&path, actual).unwrap();
        } else if fs::read_to_string(&path).ok().as_ref() != Some(&actual) {
            faults.push(format!("{} is now:\n{actual}", path.display()));
        }
    }
    let advice = "If that is right, set FUSEE_TEST_REFRESH=1 and run this again.";
    assert!(faults.is_empty(), "{}\n{advice}", faults.join("\n"));
    assert!(untested.is_empty(), "{untested:?} have no case");
}

#[test]
fn graphs() {
    check("graph", &PASSES.iter().map(|pass| pass.name).collect::<Vec<_>>(), graph);
}

#[test]
fn plans() {
    check("plan", &["fuse", "assign", "resident"], plan);
}

#[test]
fn tile_programs() {
    check("tile", &["translate", "schedule"], tile);
}

#[test]
fn functions_of_lanes() {
    check("lanes", &["lower", "pieces", "print"], lanes);
}
