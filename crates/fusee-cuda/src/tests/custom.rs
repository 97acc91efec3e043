//! A user's own code, and kernels that are loaded without being assembled.

use std::path::PathBuf;

use fusee_graph::{DType, Routine, Type};
use fusee_plan::Plan;
use fusee_runtime::Device;
use fusee_toolchain::{CudaOptions, Image, Tool, Toolchain};

use super::{Guarded, for_each_case, leave_out, library_call};
use crate::{Arch, Cuda, Module, Precompiled};

/// Each thread replaces its word by `twice` that, by way of dynamic shared memory at `offset`.
const CALLER: &str = ".version 8.1\n.target sm_75\n.address_size 64
    .extern .func (.param .b32 y) twice(.param .b32 x);
    .extern .shared .align 4 .b8 room[];
    .visible .entry caller(.param .u64 words, .param .u32 offset) {
        .reg .b32 %r<4>; .reg .b64 %d;
        ld.param.u64 %d, [words]; mov.u32 %r0, %tid.y; mad.wide.u32 %d, %r0, 4, %d;
        ld.param.u32 %r1, [offset]; mov.u32 %r2, room; add.s32 %r1, %r1, %r2;
        mad.lo.s32 %r1, %r0, 4, %r1;
        ld.global.u32 %r2, [%d]; call (%r3), twice, (%r2);
        st.volatile.shared.u32 [%r1], %r3; ld.volatile.shared.u32 %r3, [%r1];
        st.global.u32 [%d], %r3; ret;
    }";
const CALLEE: &str = ".version 8.1\n.target sm_75\n.address_size 64
    .visible .func (.param .b32 y) twice(.param .b32 x) {
        .reg .b32 %r; ld.param.b32 %r, [x]; add.s32 %r, %r, %r; st.param.b32 [y], %r; ret;
    }";

/// The GPU again, with nothing loaded on it and with these words of `FUSEE_CUDA_OPTIONS`.
fn afresh(cuda: &Cuda, words: &str) -> Cuda {
    let ptxas = std::env::var_os("FUSEE_TEST_PTXAS").map(PathBuf::from);
    let mut dirs = cuda.toolchain().dirs().to_vec();
    dirs.extend(ptxas.and_then(|ptxas| Some(ptxas.parent()?.to_owned())));
    let options = CudaOptions::parse(words, "").unwrap();
    Cuda::open(&Toolchain::new(&dirs, &options, None), None).unwrap().remove(0)
}

fn has_tools(cuda: &Cuda) -> bool {
    let tools = [Tool::Ptxas, Tool::Nvlink, Tool::Fatbinary];
    tools.iter().find_map(|&tool| cuda.toolchain().find(tool).err()).map(leave_out).is_none()
}

/// Runs `caller` with all the shared memory that the card is said to have.
fn check_caller(cuda: &Cuda, module: &Module) {
    let (kernel, shared) = (module.kernel("caller").unwrap(), cuda.gpu.arch.shared_bytes());
    let words = Guarded::new(cuda, &[3_u32, 20, 100].map(u32::to_le_bytes).concat(), 8);
    let arguments: [&[u8]; 2] = [&words.address().to_le_bytes(), &(shared - 12).to_le_bytes()];
    // SAFETY: there are three words, and they outlive the work.
    let launch = |shared, arguments| unsafe { kernel.launch([1; 3], [1, 3, 1], shared, arguments) };
    launch(shared, &arguments).unwrap();
    assert_eq!(words.read(cuda), [6_u32, 40, 200].map(u32::to_le_bytes).concat());
    assert!(launch(shared + 1, &arguments).unwrap_err().message().contains("shared memory"));
    assert!(launch(shared, &arguments[..1]).unwrap_err().message().contains("[8, 4] bytes"));
    assert!(module.kernel("twice!").err().unwrap().message().contains("twice!"));
}

#[test]
fn two_parts_with_a_call_between_them_link_and_run() {
    for_each_case(["", "ptxas", "no-opt,warn-spills"], |cuda, words| {
        let cuda = &afresh(cuda, words);
        let linked = cuda.link(&[CALLER.as_bytes(), CALLEE.as_bytes()]).unwrap();
        check_caller(cuda, &cuda.module(&linked).unwrap());
        assert!(cuda.link(&[CALLER.as_bytes()]).unwrap_err().message().contains("twice"));
        if has_tools(cuda) {
            let [caller, callee] = [CALLER, CALLEE].map(|ptx| cuda.assemble(ptx, true).unwrap());
            let linked = cuda.link(&[&caller, &callee]).unwrap();
            check_caller(cuda, &cuda.module(&linked).unwrap());
            let fatbin = cuda.toolchain().bundle(&[Image::new(&linked).unwrap()]).unwrap();
            check_caller(cuda, &cuda.module(&fatbin).unwrap());
        }
    });
}

#[test]
fn ptx_for_this_card_alone_is_assembled_as_such() {
    for_each_case(["", "ptxas"], |cuda, words| {
        let cuda = &afresh(cuda, words);
        let ptx = ".version 8.1\n.target sm_90a\n.address_size 64
            .visible .entry fence() { wgmma.fence.sync.aligned; ret; }";
        match cuda.assemble(ptx, false) {
            Ok(cubin) => {
                let image = Image::new(&cubin).unwrap();
                assert!(matches!(image, Image::Cubin(_, target) if target.suffix == Some('a')));
                cuda.module(&cubin).unwrap().kernel("fence").unwrap();
            }
            Err(why) => assert!(cuda.gpu.arch != Arch::SM_90, "{why}"),
        }
    });
}

#[test]
fn the_driver_reports_spills() {
    for_each_case([()], |cuda, ()| {
        let each = |line: fn(u32) -> String| (0..64).map(line).collect::<String>();
        // The driver has a cache of its own, and reports nothing of what it finds there.
        let unique = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos();
        let ptx = format!(
            "{CALLEE}\n.visible .entry crowded{unique}(.param .u64 p) .maxnreg 24 {{
             .reg .b64 %d; .reg .b32 %r<64>; ld.param.u64 %d, [p]; {} {} ret; }}",
            each(|i| format!("ld.volatile.global.u32 %r{i}, [%d+{}];\n", 4 * i)),
            each(|i| format!("st.volatile.global.u32 [%d], %r{i};\n")),
        );
        let cuda = afresh(cuda, "warn-spills");
        cuda.assemble(&ptx, false).unwrap();
        assert!(cuda.toolchain().warnings().iter().any(|warning| warning.starts_with("crowded")));
    });
}

/// A plan whose kernels sort rows of each of these lengths.
fn sorting(lengths: &[usize]) -> Plan {
    let sort = |&n| library_call(Routine::ArgSort(n), vec![Type::new(DType::U32, &[4, n])]);
    Plan { routines: lengths.iter().map(sort).collect(), ..Plan::default() }
}

#[test]
fn a_kernel_that_is_loaded_is_not_assembled_again() {
    for_each_case([()], |cuda, ()| {
        let cuda = afresh(cuda, "");
        let _first = cuda.load(&sorting(&[100, 900]), None).unwrap();
        let assemblies = cuda.toolchain().assemblies();
        cuda.load(&sorting(&[900]), None).unwrap();
        assert_eq!(cuda.toolchain().assemblies(), assemblies);
    });
}

#[test]
fn adopted_code_is_used_where_it_fits_and_only_there() {
    for_each_case([()], |cuda, ()| {
        let (maker, plan, own) = (afresh(cuda, ""), sorting(&[100, 900]), cuda.gpu.arch);
        let mut cases = vec![(maker.precompile(&plan).unwrap(), true)];
        if has_tools(&maker) {
            let other = if own == Arch::SM_75 { Arch::SM_90 } else { Arch::SM_75 };
            let offline = |archs: &[_]| Precompiled::new(maker.toolchain(), &plan, archs).unwrap();
            cases.extend([(offline(&[other, own]), true), (offline(&[other]), false)]);
        }
        for (precompiled, fits) in cases {
            let cuda = afresh(cuda, "");
            let _held = cuda.adopt(&precompiled);
            cuda.load(&plan, None).unwrap();
            cuda.gpu.assemble(&crate::record::steering_text(own)).unwrap();
            assert_eq!(cuda.toolchain().assemblies() == 0, fits);
        }
    });
}

#[test]
fn nothing_is_recorded_if_graphs_are_turned_off() {
    for_each_case([()], |cuda, ()| {
        let code = afresh(cuda, "no-graphs").load(&Plan::default(), None).unwrap();
        assert!(code.recorder().is_none());
    });
}
