//! Making executables: from a program, or from the bytes of an earlier one.

use std::sync::Arc;

use fusee::internal::{self, Error, Result};

use crate::abi::{Handle, Header, Out, OwnedBytes, Text, entries};
use crate::client::Client;
use crate::executable::{Executable, Shared};
use crate::host::Targets;
use crate::placement::Placement;
use crate::saved::Source;

/// `PJRT_Program`.
#[repr(C)]
struct Program {
    _header: Header,
    code: Text,
    format: Text,
}

fn build(client: &'static Client, source: Source) -> Result<Shared> {
    let placement = Placement::read(source.options, client.devices.len())?;
    if placement.replicas > 1 && placement.partitions > 1 {
        let message = "Fusee does not support programs with both several replicas and partitions";
        return Err(Error::unsupported(message));
    }
    let devices = placement.device_ids.iter().map(|&id| client.device(id as i64));
    let devices = devices.collect::<Result<Vec<_>>>()?;
    let inner: Vec<_> = devices.iter().map(|device| &device.inner).collect();
    let targets = Targets { hooks: client.hooks, platform: client.platform };
    let compiled = internal::compile(&client.inner, source.program, &inner, &targets)?;
    Ok(Handle::new(Arc::new(Executable::new(compiled, placement, devices, source)?)))
}

entries!(
    fn compile(
        client: &'static Client,
        program: Handle<Program>,
        options: Text,
        executable: Out<Shared>,
    ) {
        if *program.format != *b"mlir" {
            let format = String::from_utf8_lossy(&program.format);
            let message = format!("Fusee does not support programs in the format `{format}`");
            return Err(Error::unsupported(message));
        }
        executable.write(build(client, Source { program: &program.code, options })?);
    }

    fn save(executable: Shared, bytes: Out<OwnedBytes>) {
        bytes.write(executable.source().save().into());
    }

    fn restore(client: &'static Client, bytes: Text, executable: Out<Shared>, new_options: Text) {
        let mut source = Source::restore(bytes)?;
        if !new_options.is_empty() {
            source.options = new_options;
        }
        executable.write(build(client, source)?);
    }
);
