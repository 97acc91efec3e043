//! Running out of memory, giving it back, the rights of pages, and hostile names.

use std::path::Path;

use fusee::{Client, ErrorKind, Options, Program, Result};

use crate::{Folder, device, evaluate, i32s};

#[test]
fn lack_of_memory_names_the_largest_buffers_and_passes() -> Result<()> {
    let program = Program::from_bytes(
        "func.func @outer(%x: tensor<8388608xi32>) -> tensor<8388608x8388608xi32> {
           %rows = stablehlo.broadcast_in_dim %x, dims = [0]
               : (tensor<8388608xi32>) -> tensor<8388608x8388608xi32>
           %squares = stablehlo.multiply %rows, %rows : tensor<8388608x8388608xi32>
           return %squares : tensor<8388608x8388608xi32>
         }",
    )?;
    let device = device();
    let (outer, x) = (device.compile(&program)?, device.zeros(&i32s(&[1 << 23]))?);
    let error = outer.run(&[&x]).and_then(|results| results[0].wait()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    let message = error.to_string();
    let listed: Vec<_> = message.lines().skip(1).map(str::trim).collect();
    assert!(listed[0].starts_with("256.00 TiB  i32[8388608,8388608], from "), "{message}");
    assert!(listed[0].contains(" at <program>:"), "{message}");
    assert!(listed.contains(&"32.00 MiB  i32[8388608], argument 0"), "{message}");

    assert_eq!(device.zeros(&i32s(&[1 << 50])).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(device.upload(&[1], &[3])?.to_vec::<i32>()?, [3]);
    Ok(())
}

#[test]
fn memory_that_is_not_in_use_can_be_given_back() -> Result<()> {
    let device = device();
    let buffer = device.zeros(&i32s(&[1 << 22]))?;
    device.release_memory();
    assert!(device.memory_stats().reserved >= 4 << 22);
    drop(buffer);
    device.release_memory();
    assert_eq!(device.memory_stats().reserved, 0);
    Ok(())
}

#[test]
fn no_memory_is_writable_and_executable() {
    let results = evaluate(|b| Ok(vec![b.iota(&i32s(&[3000]), 0)?]));
    assert_eq!(results[0].to_vec::<i32>().unwrap()[2999], 2999);
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert_eq!(maps.lines().find(|line| line.split(' ').nth(1).unwrap().contains("wx")), None);
}

#[test]
fn a_program_s_name_cannot_lead_its_dump_elsewhere() -> Result<()> {
    let folder = Folder::new("dump");
    let client = Client::cpu(&Options::default().with_dump(folder.0.join("root")))?;
    let name = format!(r"/../../up\0A\00.{}", "long".repeat(100));
    let text = format!(r#"module @"{name}" {{ func.func @main() {{ return }} }}"#);
    client.devices()[0].compile(&Program::from_bytes(text)?)?;

    let only = |parent: &Path| {
        let mut entries = parent.read_dir().unwrap().map(|entry| entry.unwrap().path());
        entries.next().filter(|_| entries.next().is_none()).expect("one entry")
    };
    let dump = only(&only(&folder.0));
    assert!(dump.file_name().unwrap().to_str().unwrap().contains("-_______up_"), "{dump:?}");
    assert!(dump.join("plan.txt").exists());
    Ok(())
}
