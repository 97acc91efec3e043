//! Assembling and linking: the caches, the options, and the way back to the driver.

use std::fs;
use std::process::Command;
use std::sync::{Arc, Barrier};

use fusee_ptx::Arch;
use fusee_runtime::Result;
use fusee_toolchain::{Assembled, CudaOptions, Image, Jit, JitOptions, Tool, Toolchain, Version};

use crate::{
    Folder, again, child_folder, contains, real, real_dirs, storing, succeed, this_program,
};

const CALLER: &str = ".version 8.1\n.target sm_90a\n.address_size 64
    .extern .func (.param .b32 y) twice(.param .b32 x);
    .visible .entry caller(.param .u64 p) {
        .reg .b32 %r<2>; .reg .b64 %d;
        ld.param.u64 %d, [p]; ld.global.u32 %r0, [%d];
        call (%r1), twice, (%r0);
        st.global.u32 [%d], %r1; ret;
    }";
const CALLEE: &str = ".version 8.1\n.target sm_80\n.address_size 64
    .visible .func (.param .b32 y) twice(.param .b32 x) {
        .reg .b32 %r; ld.param.b32 %r, [x]; add.s32 %r, %r, %r; st.param.b32 [y], %r; ret;
    }";

/// A driver whose cubins are its own identity.
struct Driver(Version, &'static str);

const DRIVER: Driver = Driver(Version(99, 0, 0), "the driver");

impl Jit for Driver {
    fn version(&self) -> Version {
        self.0
    }

    fn identity(&self) -> &str {
        self.1
    }

    fn link(&self, _: &[Image], _: JitOptions) -> Result<Assembled> {
        Ok(Assembled { cubin: self.1.into(), report: String::new() })
    }
}

/// A toolchain that prefers a `ptxas` in `folder`, which is the shell script `script`.
fn scripted(folder: &Folder, script: &str) -> Arc<Toolchain> {
    // If this process wrote it, a child of another test could inherit it open, and make it busy.
    let write = r#"printf '#!/bin/sh\n%s\n' "$1" > ptxas && chmod +x ptxas"#;
    succeed(Command::new("sh").args(["-c", write, "sh", script]).current_dir(&folder.0));
    let options = CudaOptions::parse("ptxas", "").unwrap();
    Toolchain::new(std::slice::from_ref(&folder.0), &options, None)
}

/// The real `ptxas`, behind a script that notes each run and may claim another `version`.
fn counted(folder: &Folder, version: &str) -> Option<Arc<Toolchain>> {
    let ptxas = real(&[Tool::Ptxas], "")?.find(Tool::Ptxas).unwrap().path.clone();
    std::os::unix::fs::symlink(ptxas, folder.0.join("ptxas.real")).unwrap();
    let script = format!(
        r#"[ "$1" = --version ] && exec echo V{version}; echo >> "$0.runs"; exec "$0.real" "$@""#
    );
    Some(scripted(folder, &script))
}

fn runs(folder: &Folder) -> usize {
    fs::read(folder.0.join("ptxas.runs")).map_or(0, |lines| lines.len())
}

#[test]
fn sixteen_threads_cause_one_run_and_a_failure_is_not_retried() {
    let folder = Folder::new();
    let Some(toolchain) = counted(&folder, "13.0.88") else { return };
    let ask = |ptx: &str| {
        let start = Barrier::new(16);
        let ask = || {
            start.wait();
            toolchain.assemble(ptx, Arch::SM_80, false, None).map_err(|why| why.to_string())
        };
        let answers = std::thread::scope(|scope| {
            [(); 16].map(|()| scope.spawn(ask)).map(|thread| thread.join().unwrap())
        });
        assert!(answers.iter().all(|answer| *answer == answers[0]));
        answers[0].clone()
    };
    let good = storing("sm_75", 1);
    assert!(matches!(Image::new(&ask(&good).unwrap()), Ok(Image::Cubin(_, t)) if t.number == 80));
    assert_eq!(runs(&folder), 1);

    let bad = good.replace("ret;", "frobnicate;");
    let refusal = ask(&bad).unwrap_err();
    assert!(refusal.contains("frobnicate") && refusal.contains("line 8"), "{refusal}");
    assert_eq!(ask(&bad).unwrap_err(), refusal);
    assert_eq!(runs(&folder), 2);

    toolchain.assemble(&good, Arch::SM_90, false, None).unwrap();
    toolchain.assemble(&good, Arch::SM_80, true, None).unwrap();
    assert_eq!(runs(&folder), 4);
}

#[test]
fn an_unfit_ptxas_leaves_the_ptx_to_the_driver_and_says_so_once() {
    let version = r#"[ "$1" = --version ] && exec echo"#;
    for (script, cause) in [
        (format!("{version} V11.8.89"), "too old"),
        (format!("{version} V12.3.103"), "known to miscompile"),
        (format!("{version} V100.0.0"), "too new for the driver"),
        (format!("{version} V13.0.88; echo \"Value 'sm_90' is not defined\"; exit 255"), "sm_90"),
        (format!("{version} V13.0.88; kill -9 $$"), "signal"),
        (format!("{version} V13.0.88; exit 0"), "wrote no cubin"),
        ("echo who knows".to_owned(), "does not state its version"),
    ] {
        let folder = Folder::new();
        let toolchain = scripted(&folder, &script);
        for value in 0..2 {
            let cubin =
                toolchain.assemble(&storing("sm_90", value), Arch::SM_90, false, Some(&DRIVER));
            assert_eq!(*cubin.unwrap(), *b"the driver");
        }
        let warnings = toolchain.warnings();
        assert!(matches!(&warnings[..], [only] if only.contains(cause)), "{warnings:?}");
        assert!(toolchain.assemble(&storing("sm_90", 0), Arch::SM_90, false, None).is_err());
    }
}

#[test]
fn a_suspect_assembler_is_used_and_warned_of_once() {
    let folder = Folder::new();
    let Some(by_ptxas) = counted(&folder, "12.4.131") else { return };
    let by_driver = Toolchain::new(&[], &CudaOptions::default(), None);
    for toolchain in [by_ptxas, by_driver] {
        let driver = Driver(Version(12, 4, 0), "old");
        for (value, arch, warnings) in
            [(0, Arch::SM_80, 0), (1, Arch::SM_90, 1), (2, Arch::SM_90, 1)]
        {
            toolchain.assemble(&storing("sm_80", value), arch, false, Some(&driver)).unwrap();
            assert_eq!(toolchain.warnings().len(), warnings);
        }
        assert!(toolchain.warnings()[0].contains("may miscompile"));
    }
    assert_eq!(runs(&folder), 3);
}

#[test]
fn the_disk_serves_a_later_process_only_if_all_else_is_the_same() {
    let Some(_) = real(&[Tool::Ptxas], "") else { return };
    let folder = Folder::new();
    let (ptx, other_ptx, other_driver) =
        (storing("sm_80", 1), storing("sm_80", 2), Driver(DRIVER.0, "newer"));
    let requests = [
        ("", "", &ptx, Arch::SM_80, false, &DRIVER),
        ("", "", &other_ptx, Arch::SM_80, false, &DRIVER),
        ("", "", &ptx, Arch::SM_90, false, &DRIVER),
        ("", "", &ptx, Arch::SM_80, true, &DRIVER),
        ("", "", &ptx, Arch::SM_80, false, &other_driver),
        ("no-opt", "", &ptx, Arch::SM_80, false, &DRIVER),
        ("ptxas", "", &ptx, Arch::SM_80, false, &DRIVER),
        ("ptxas,no-opt", "", &ptx, Arch::SM_80, false, &DRIVER),
        ("", "--maxrregcount 32", &ptx, Arch::SM_80, false, &DRIVER),
    ];
    let [cold, warm] = [1, 0].map(|assemblies| {
        requests.map(|(words, flags, ptx, arch, relocatable, driver)| {
            let options = CudaOptions::parse(words, flags).unwrap();
            let toolchain = Toolchain::new(&real_dirs(), &options, Some(folder.0.join("c")));
            let cubin = toolchain.assemble(ptx, arch, relocatable, Some(driver)).unwrap();
            assert_eq!(toolchain.assemblies(), assemblies, "{words} {flags} {arch} {relocatable}");
            cubin
        })
    });
    assert_eq!(cold, warm);
    assert!(contains(&warm[7], "-O 0") && contains(&warm[8], "-maxrregcount 32"));
}

#[test]
fn spills_are_warned_of_by_kernel() {
    let Some(toolchain) = real(&[Tool::Ptxas], "warn-spills") else { return };
    let each = |line: fn(u32) -> String| (0..64).map(line).collect::<String>();
    let body = each(|i| format!("ld.volatile.global.u32 %r{i}, [%d+{}];\n", 4 * i))
        + &each(|i| format!("st.volatile.global.u32 [%d], %r{i};\n"));
    let ptx = storing("sm_80", 1)
        + ".visible .entry crowded(.param .u64 p) .maxnreg 24 {\n.reg .b64 %d;\n.reg .b32 %r<64>;\n"
        + &format!("ld.param.u64 %d, [p];\n{body}ret;\n}}\n");
    toolchain.assemble(&ptx, Arch::SM_80, false, None).unwrap();
    let warnings = toolchain.warnings();
    assert!(matches!(&warnings[..], [only] if only.starts_with("crowded spills")), "{warnings:?}");
}

#[test]
fn relocatable_cubins_link_and_no_file_is_left_whatever_the_outcome() {
    let Some(toolchain) = real(&[Tool::Ptxas, Tool::Nvlink, Tool::Fatbinary], "") else { return };
    if child_folder().is_none() {
        let folder = Folder::new();
        succeed(again(this_program(), &folder.0).env("TMPDIR", &folder.0).current_dir(&folder.0));
        return assert_eq!(folder.files(""), [] as [&std::path::Path; 0]);
    }
    let arch = Arch::SM_90;
    let whole = toolchain.assemble(CALLER, arch, false, None).unwrap_err();
    assert!(whole.message().contains("twice"), "{whole}");
    let [caller, callee] =
        [CALLER, CALLEE].map(|ptx| toolchain.assemble(ptx, arch, true, None).unwrap());
    let linked = toolchain.link(&[&caller, &callee], arch, None).unwrap();
    assert!(contains(&linked, ".text.caller") && contains(&linked, ".text.twice"));
    let image = Image::new(&linked).unwrap();
    assert!(matches!(image, Image::Cubin(_, target) if target.to_string() == "sm_90a"));
    assert_eq!(
        toolchain.link(&[&caller, CALLEE.as_bytes()], arch, None).unwrap().len(),
        linked.len()
    );
    toolchain.bundle(&[image]).unwrap();

    let refusal =
        |parts: &[&[u8]], arch| toolchain.link(parts, arch, None).unwrap_err().to_string();
    assert!(refusal(&[&caller], arch).contains("twice"));
    assert!(refusal(&[&caller, &callee], Arch::SM_80).contains("sm_90a cannot run on sm_80"));
    assert!(refusal(&[&caller[..caller.len() - 1]], arch).contains("cut short"));
    assert!(refusal(&[], arch).contains("nothing"));
}

#[test]
fn tools_are_taken_from_the_chosen_folders_then_the_wheels_then_the_path() {
    let places =
        ["chosen/bin", "venv/lib/python3.12/site-packages/nvidia/cu13/bin", "path", "home/bin"];
    let Some(root) = child_folder() else {
        let folder = Folder::new();
        let mut child = again(this_program(), &folder.0);
        for (variable, place) in [("VIRTUAL_ENV", "venv"), ("PATH", "path"), ("CUDA_HOME", "home")]
        {
            child.env(variable, folder.0.join(place));
        }
        return drop(succeed(child.env_remove("CONDA_PREFIX")));
    };
    let copies = places.map(|place| root.join(place).join("fatbinary"));
    for copy in &copies {
        use std::os::unix::fs::PermissionsExt;
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(copy, "#!/bin/sh\necho V13.0.88\n").unwrap();
        fs::set_permissions(copy, fs::Permissions::from_mode(0o700)).unwrap();
    }
    for copy in &copies {
        let toolchain = Toolchain::new(&[root.join("chosen")], &CudaOptions::default(), None);
        for _ in 0..2 {
            assert_eq!(toolchain.find(Tool::Fatbinary).unwrap().path, *copy);
            // The second answer is remembered.
            let _ = fs::remove_file(copy);
        }
    }
}
