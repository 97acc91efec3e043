//! A user's own PTX. Without a GPU it is assembled and linked, and refused by the device.

use fusee::cuda::{Assembler, Launch, Module};
use fusee::{Builder, Device, Result};

use crate::{assert_refused, device, i32s, lacks_tools, on_gpu, options};

const HEADER: &str = ".version 7.0\n.target sm_75\n.address_size 64\n";

const DECLARATION: &str = ".extern .func (.param .u32 y) scale(.param .u32 a, .param .u32 x);\n";

const CALLEE: &str = "
.visible .func (.param .u32 y) scale(.param .u32 a, .param .u32 x) {
    .reg .u32 %a, %x;
    ld.param.u32 %a, [a];
    ld.param.u32 %x, [x];
    mul.lo.u32 %x, %a, %x;
    st.param.u32 [y], %x;
    ret;
}";

/// `y[i] += scale(a, x[i])`, by way of dynamic shared memory, where `i` counts the threads along z
/// of the blocks along y.
const KERNEL: &str = "
.extern .shared .align 4 .b8 staging[];
.visible .entry axpy(.param .u32 a, .param .u64 x, .param .u64 y) {
    .reg .u32 %a, %i, %thread, %block, %width, %value, %old, %slot;
    .reg .u64 %x, %y, %offset;
    mov.u32 %thread, %tid.z;
    mov.u32 %block, %ctaid.y;
    mov.u32 %width, %ntid.z;
    mad.lo.u32 %i, %block, %width, %thread;
    mul.wide.u32 %offset, %i, 4;
    ld.param.u32 %a, [a];
    ld.param.u64 %x, [x];
    ld.param.u64 %y, [y];
    add.u64 %x, %x, %offset;
    add.u64 %y, %y, %offset;
    ld.global.u32 %value, [%x];
    mov.u32 %slot, staging;
    mad.lo.u32 %slot, %thread, 4, %slot;
    st.volatile.shared.u32 [%slot], %value;
    ld.volatile.shared.u32 %value, [%slot];
    {
        .param .u32 first;
        .param .u32 second;
        .param .u32 product;
        st.param.u32 [first], %a;
        st.param.u32 [second], %value;
        call (product), scale, (first, second);
        ld.param.u32 %value, [product];
    }
    ld.global.u32 %old, [%y];
    add.u32 %old, %old, %value;
    st.global.u32 [%y], %old;
    ret;
}";

#[test]
fn ptx_a_cubin_and_linked_cubins_all_launch() -> Result<()> {
    if lacks_tools() {
        return Ok(());
    }
    let device = device();
    let target = if on_gpu() { device.target().clone() } else { "sm_90".parse()? };
    let mut assemblers = vec![Assembler::new(&target, &options())?];
    assemblers.extend(Assembler::for_device(&device).ok());
    assert_eq!(assemblers.len(), 1 + usize::from(on_gpu()));

    let whole = [HEADER, CALLEE, KERNEL].concat();
    let mut images = Vec::new();
    for assembler in assemblers {
        let caller = assembler.assemble_relocatable(&[HEADER, DECLARATION, KERNEL].concat())?;
        let callee = assembler.assemble_relocatable(&[HEADER, CALLEE].concat())?;
        assert!(assembler.link(&[&caller]).is_err());
        assert_refused(assembler.assemble(&whole.replace("mul.lo", "mull.lo")), "mull");
        images.extend([assembler.assemble(&whole)?, assembler.link(&[caller, callee])?]);
    }
    assert!(images.iter().all(|cubin| cubin.starts_with(b"\x7fELF")));
    images.push(whole.into_bytes());
    for image in images {
        let module = Module::load(&device, image);
        if on_gpu() {
            launch(&device, &module?)?;
        } else {
            assert_refused(module, "are for NVIDIA GPUs, not for `cpu`");
        }
    }
    Ok(())
}

/// Launches between programs of ours, on a buffer that one gives and another has still to read.
fn launch(device: &Device, module: &Module) -> Result<()> {
    let mut b = Builder::new("negate");
    let x = b.parameter(&i32s(&[6]))?;
    let negated = b.neg(x)?;
    let negate = device.compile(&b.finish(&[negated])?)?;

    let axpy = module.kernel("axpy")?;
    let launch = || Launch::new(&axpy, [1, 2, 1], [1, 1, 3]).shared_memory(12);
    let x = device.upload(&[6], &[1, 2, 3, 4, 5, 6])?;
    let mut y = negate.run(&[&x])?.remove(0);
    let before = negate.run(&[&y])?;
    // SAFETY: the six threads stay within six elements, and a launch that lacks arguments is refused.
    unsafe {
        launch().scalar(11).input(&x).output(&mut y).start()?;
        assert!(launch().scalar(11).input(&x).start().is_err());
    }
    assert_eq!(y.to_vec::<i32>()?, [10, 20, 30, 40, 50, 60]);
    assert_eq!(negate.run(&[&y])?[0].to_vec::<i32>()?, [-10, -20, -30, -40, -50, -60]);
    assert_eq!(before[0].to_vec::<i32>()?, [1, 2, 3, 4, 5, 6]);
    assert_refused(module.kernel("absent"), "absent");
    Ok(())
}
