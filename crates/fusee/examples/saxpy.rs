//! Launches a kernel that is written in PTX, on buffers of Fusee's. It needs a GPU.

use fusee::cuda::{Launch, Module};
use fusee::{Client, Options};

/// `y[i] += a * x[i]`, where `i` counts the threads of one block.
const PTX: &str = "
.version 7.0
.target sm_75
.address_size 64
.visible .entry saxpy(.param .f32 a, .param .u64 x, .param .u64 y) {
    .reg .u32 %i;
    .reg .u64 %x, %y;
    .reg .f32 %a, %term, %total;
    ld.param.f32 %a, [a];
    ld.param.u64 %x, [x];
    ld.param.u64 %y, [y];
    mov.u32 %i, %tid.x;
    mad.wide.u32 %x, %i, 4, %x;
    mad.wide.u32 %y, %i, 4, %y;
    ld.global.f32 %term, [%x];
    ld.global.f32 %total, [%y];
    fma.rn.f32 %total, %a, %term, %total;
    st.global.f32 [%y], %total;
    ret;
}";

fn main() -> fusee::Result<()> {
    let client = Client::cuda(&Options::from_env()?)?;
    let device = &client.devices()[0];
    let x = device.upload(&[3], &[1.0f32, 2.0, 3.0])?;
    let mut y = device.upload(&[3], &[10.0f32, 20.0, 30.0])?;

    let saxpy = Module::load(device, PTX)?.kernel("saxpy")?;
    let launch = Launch::new(&saxpy, [1, 1, 1], [3, 1, 1]);
    // SAFETY: there is one thread for each element of `x` and `y`, and it writes only to `y`.
    unsafe { launch.scalar(2.0f32).input(&x).output(&mut y).start()? };
    println!("{:?}", y.to_vec::<f32>()?);
    Ok(())
}
