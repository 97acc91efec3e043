//! Making executables: from a program, or from the bytes of an earlier one.

use std::sync::Arc;

use fusee::internal;
use fusee::{Error, Result};

use crate::abi::{Handle, Header, Out, OwnedBytes, Text, entries};
use crate::client::Client;
use crate::executable::{Executable, Shared};
use crate::host::Targets;
use crate::protobuf::Placement;
use crate::saved::Source;

/// `PJRT_Program`.
#[repr(C)]
struct Program {
    _header: Header,
    code: Text,
    format: Text,
}

fn build(client: &'static Client, source: Source) -> Result<Shared> {
    let Placement { device_count, device_ids } = Placement::read(source.options)?;
    if device_count > 1 {
        let message = format!("Fusee does not support programs that span {device_count} devices");
        return Err(Error::unsupported(message));
    }
    let device = match device_ids.first() {
        Some(&id) => client.device(id as i64)?,
        None => client.devices[0],
    };
    let targets = Targets { hooks: client.hooks, platform: client.platform };
    let compiled = internal::compile(&client.inner, source.program, &device.inner, &targets)?;
    Ok(Handle::new(Arc::new(Executable::new(compiled, device, source)?)))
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
