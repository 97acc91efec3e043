//! Bundles, read back with their makers' tools.

use std::fs;
use std::process::Command;

use fusee_ptx::Arch;
use fusee_toolchain::{Image, Tool};

use crate::{Folder, leave_out, real, storing, succeed};

#[test]
fn cuobjdump_finds_each_image_of_a_fatbin() {
    let Some(toolchain) = real(&[Tool::Ptxas, Tool::Fatbinary], "") else { return };
    let cuobjdump = toolchain.find(Tool::Ptxas).unwrap().path.with_file_name("cuobjdump");
    if !cuobjdump.exists() {
        return leave_out("there is no cuobjdump beside ptxas");
    }
    let targets = [("sm_75", "sm_75"), ("sm_90a", "sm_90"), ("sm_90", "sm_120")];
    let cubins = targets.map(|(target, arch)| {
        toolchain.assemble(&storing(target, 7), arch.parse::<Arch>().unwrap(), false, None).unwrap()
    });
    let ptx = storing("sm_80", 7);
    let images =
        [&*cubins[0], &cubins[1], &cubins[2], ptx.as_bytes()].map(|i| Image::new(i).unwrap());
    let (folder, fatbin) = (Folder::new(), toolchain.bundle(&images).unwrap());
    fs::write(folder.0.join("all.fatbin"), &fatbin).unwrap();
    let dump = |arguments: &[&str]| {
        succeed(Command::new(&cuobjdump).args(arguments).arg("all.fatbin").current_dir(&folder.0))
    };
    assert!(dump(&["--list-ptx"]).contains("sm_80.ptx"));
    dump(&["--extract-elf", "all"]);
    let extracted = folder.files("");
    for (name, cubin) in [".sm_75.", ".sm_90a.", ".sm_120."].iter().zip(&cubins) {
        let file = extracted.iter().find(|file| file.to_string_lossy().contains(name));
        assert_eq!(fs::read(file.unwrap_or_else(|| panic!("{extracted:?}"))).unwrap(), **cubin);
    }

    let refusal = |images: &[Image]| toolchain.bundle(images).unwrap_err().to_string();
    assert!(refusal(&[images[1], images[1]]).contains("only one cubin for sm_90a"));
    assert!(refusal(&[Image::new(&fatbin).unwrap()]).contains("already"));
    assert!(Image::new(&fatbin[..fatbin.len() - 1]).is_err());
}

#[test]
fn an_offload_bundle_unbundles_to_its_inputs() {
    let Some(toolchain) = real(&[Tool::OffloadBundler], "") else { return };
    let bundler = toolchain.find(Tool::OffloadBundler).unwrap().path.canonicalize().unwrap();
    let [clang, linker] = ["clang", "ld.lld"].map(|name| bundler.with_file_name(name));
    if !clang.exists() || !linker.exists() {
        return leave_out("there are no clang and ld.lld beside clang-offload-bundler");
    }
    let folder = Folder::new();
    let run = |program, arguments: &str| {
        succeed(Command::new(program).args(arguments.split(' ')).current_dir(&folder.0))
    };
    fs::write(folder.0.join("one.cl"), "kernel void one(global int *p) { *p = 1; }").unwrap();
    let cards = ["gfx90a:xnack-", "gfx1030"];
    let inputs = cards.map(|card| {
        run(
            &clang,
            &format!(
                "--target=amdgcn-amd-amdhsa -mcpu={card} -nogpulib -cl-no-stdinc -O1 -c one.cl"
            ),
        );
        run(&linker, "-shared one.o -o one.hsaco");
        fs::read(folder.0.join("one.hsaco")).unwrap()
    });
    let images = inputs.each_ref().map(|bytes| Image::new(bytes).unwrap());
    fs::write(folder.0.join("both"), toolchain.bundle(&images).unwrap()).unwrap();
    for (card, input) in cards.iter().zip(&inputs) {
        let target = format!("hipv4-amdgcn-amd-amdhsa--{card}");
        run(
            &bundler,
            &format!("--unbundle --type=o --targets={target} --input=both --output=back"),
        );
        assert_eq!(fs::read(folder.0.join("back")).unwrap(), *input);
    }

    let ptx = storing("sm_80", 7);
    let mixed = toolchain.bundle(&[images[0], Image::new(ptx.as_bytes()).unwrap()]).unwrap_err();
    assert!(mixed.message().contains("cannot share"), "{mixed}");
    let mut forged = inputs[0].clone();
    let colon = forged.windows(7).rposition(|text| text == b":xnack-").unwrap();
    forged[colon] = b',';
    assert!(Image::new(&forged).is_err());
}
