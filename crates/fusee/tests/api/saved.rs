//! Saving and loading executables.

use fusee::{Builder, Client, DType, Device, Program, Result, Saved, Shape, Target};

use crate::{Folder, assert_refused, device, lacks_tools, on_gpu, options};

/// The sum of the squares of `i32[3]`.
fn program() -> Result<Program> {
    let mut b = Builder::new("norm");
    let x = b.parameter(&Shape::new(DType::I32, &[3]))?;
    let squares = b.mul(x, x)?;
    let sum = b.sum(squares, &[0])?;
    b.finish(&[sum])
}

#[track_caller]
fn assert_runs(device: &Device, saved: &Saved) {
    let x = device.upload(&[3], &[1, 2, 3]).unwrap();
    let results = device.load(saved).unwrap().run(&[&x]).unwrap();
    assert_eq!(results[0].to_vec::<i32>().unwrap(), [14]);
}

#[test]
fn a_file_is_replaced_whole_and_loads_on_any_device() -> Result<()> {
    let (folder, device) = (Folder::new("saved"), device());
    let (path, saved) = (folder.0.join("norm.fusee"), device.compile(&program()?)?.save()?);
    std::fs::write(&path, "old").unwrap();
    assert_refused(Saved::open(&path), "norm.fusee: this is not a saved executable");
    saved.write(&path)?;
    assert_refused(saved.write(folder.0.join("absent/norm.fusee")), "cannot write");
    assert_refused(saved.write(&folder.0), "cannot write");
    assert_eq!(std::fs::read_dir(&folder.0).unwrap().count(), 1);

    let saved = Saved::open(&path)?;
    assert_eq!(saved.targets(), [device.target().clone()]);
    assert_eq!(saved.program()?.as_bytes(), program()?.as_bytes());
    assert_runs(&device, &saved);
    assert_runs(&Client::cpu(&options())?.devices()[0], &saved);
    Ok(())
}

/// These files must never be written again: they stand for those that users hold.
#[test]
fn the_files_of_every_format_still_run() -> Result<()> {
    let first = Saved::from_bytes(include_bytes!("data/format1.fusee"))?;
    // It has a target, a kind of section and GPU code that no release knows.
    let second = Saved::from_bytes(include_bytes!("data/format2.fusee"))?;
    assert_eq!(second.targets(), ["cpu".parse()?, "sm_90".parse()?]);
    assert_eq!(second.to_bytes(), include_bytes!("data/format2.fusee"));
    // As that release wrote it: the builder's text, and cubins that later ones have no use for.
    let released = Saved::from_bytes(include_bytes!("data/release-0.1.fusee"))?;
    assert_eq!(released.targets(), second.targets());
    let device = device();
    [first, second, released].iter().for_each(|saved| assert_runs(&device, saved));
    Ok(())
}

#[test]
fn every_cut_and_every_flipped_bit_is_refused() {
    let saved = include_bytes!("data/format2.fusee");
    for position in 0..saved.len() {
        assert!(Saved::from_bytes(&saved[..position]).is_err());
        for bit in 0..8 {
            let mut changed = saved.to_vec();
            changed[position] ^= 1 << bit;
            assert!(Saved::from_bytes(changed).is_err());
        }
    }
}

#[test]
fn code_for_absent_gpus_is_carried_and_used() -> Result<()> {
    if lacks_tools() {
        return Ok(());
    }
    let device = device();
    let own = if on_gpu() { device.target().clone() } else { "sm_90".parse()? };
    let targets: [Target; 2] = ["sm_75".parse()?, own];
    let bytes = Saved::compile(&program()?, &targets, &options())?.to_bytes();
    assert!(bytes.windows(4).filter(|window| window == b"\x7fELF").count() >= targets.len());

    let saved = Saved::from_bytes(bytes)?;
    assert_eq!(saved.targets(), targets);
    assert_runs(&device, &saved);
    assert_eq!(fusee::internal::assemblies(&device), 0);
    assert_refused("sm_20".parse::<Target>(), "`sm_20` is no target");
    Ok(())
}

#[test]
fn a_program_for_several_devices_is_refused_for_every_target() -> Result<()> {
    let program = Program::from_bytes(
        "module attributes {mhlo.num_replicas = 2 : i32} {
           func.func @main() -> tensor<ui32> {
             %0 = stablehlo.replica_id : tensor<ui32>
             return %0 : tensor<ui32>
           }
         }",
    )?;
    assert_refused(device().compile(&program), "is for 2 devices");
    for target in ["cpu", "sm_90"] {
        assert_refused(
            Saved::compile(&program, &[target.parse()?], &options()),
            "is for 2 devices",
        );
    }
    Ok(())
}
