//! Puts code for several architectures into one file.

use fusee_runtime::{Error, Result};

use crate::scratch::Scratch;
use crate::{Image, Tool, Toolchain};

impl Toolchain {
    /// A fatbin of cubins and PTX, or an offload bundle of HSACO images.
    pub fn bundle(&self, images: &[Image]) -> Result<Vec<u8>> {
        let for_amd = match images.first() {
            None => return Err(Error::invalid("there is nothing to bundle")),
            Some(first) => matches!(first, Image::Hsaco(..)),
        };
        let mut labels = Vec::new();
        for image in images {
            let (label, words) = label(image, for_amd)?;
            // A loader takes one image for its card, and would ignore the other in silence.
            if labels.contains(&label) {
                return Err(Error::invalid(format!("a bundle holds only one {words}")));
            }
            labels.push(label);
        }
        let inputs: Vec<_> =
            images.iter().map(|i| Scratch::new(i.bytes())).collect::<Result<_>>()?;
        let output = Scratch::new(&[])?;
        let (tool, arguments) = if for_amd {
            (Tool::OffloadBundler, offload_arguments(&labels, &inputs, &output))
        } else {
            (Tool::Fatbinary, fatbin_arguments(&labels, &inputs, &output))
        };
        let tool = self.find(tool)?;
        tool.run(&arguments)?;
        let nothing = || Error::internal(format!("{} wrote nothing", tool.path.display()));
        Some(output.read()?).filter(|bundle| !bundle.is_empty()).ok_or_else(nothing)
    }
}

/// What the tool calls an image, and what a person does.
fn label(image: &Image, for_amd: bool) -> Result<(String, String)> {
    let nvidia = |kind, sort, target: &crate::Target| {
        (
            format!("kind={kind},{}", target.to_string().replace('_', "=")),
            format!("{sort} for {target}"),
        )
    };
    match (image, for_amd) {
        (Image::Ptx(_, target), false) => Ok(nvidia("ptx", "PTX module", target)),
        (Image::Cubin(_, target), false) => Ok(nvidia("elf", "cubin", target)),
        (Image::Hsaco(_, id), true) => Ok((format!("hipv4-{id}"), format!("HSACO for {id}"))),
        (Image::Fatbin(_), _) => Err(Error::invalid("a fatbin is a bundle already")),
        _ => Err(Error::invalid("code for NVIDIA's and AMD's GPUs cannot share a bundle")),
    }
}

fn fatbin_arguments(labels: &[String], inputs: &[Scratch], output: &Scratch) -> Vec<String> {
    let image = |(label, input): (_, &Scratch)| format!("--image3={label},file={}", input.path);
    let mut arguments = vec!["--64".to_owned(), format!("--create={}", output.path)];
    arguments.extend(labels.iter().zip(inputs).map(image));
    arguments
}

fn offload_arguments(labels: &[String], inputs: &[Scratch], output: &Scratch) -> Vec<String> {
    // The format insists on an entry for the host, and HIP's loader wants whole pages.
    let mut arguments = vec![
        "--type=o".to_owned(),
        "--bundle-align=4096".to_owned(),
        format!("--targets=host-x86_64-unknown-linux-gnu,{}", labels.join(",")),
        format!("--output={}", output.path),
        "--input=/dev/null".to_owned(),
    ];
    arguments.extend(inputs.iter().map(|input| format!("--input={}", input.path)));
    arguments
}
