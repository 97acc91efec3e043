//! Making executables: from a program, or from the bytes of an earlier one.

use std::sync::Arc;

use fusee::Saved;
use fusee::internal::{self, Error, Result};

use crate::abi::{Handle, Header, Out, OwnedBytes, Text, entries};
use crate::client::Client;
use crate::executable::{Executable, Shared};
use crate::host::Targets;
use crate::placement::Placement;
use crate::protobuf::{Field, each_field};

/// `PJRT_Program`.
#[repr(C)]
struct Program {
    _header: Header,
    code: Text,
    format: Text,
}

/// What a compilation starts from.
pub struct Source {
    pub program: Arc<[u8]>,
    pub options: Box<[u8]>,
}

fn build(client: &'static Client, source: Source, saved: Option<&Saved>) -> Result<Shared> {
    let first = client.own_devices[0].id as u64;
    let placement = Placement::read(&source.options, client.devices.len(), first)?;
    if placement.replicas > 1 && placement.partitions > 1 {
        let message = "Fusee does not support programs with both several replicas and partitions";
        return Err(Error::unsupported(message));
    }
    let devices = placement.device_ids.iter().map(|&id| client.device(id as i64));
    let devices = devices.collect::<Result<Vec<_>>>()?;
    let inner: Vec<_> = devices.iter().map(|device| &device.inner).collect();
    let targets = Targets { hooks: client.hooks, platform: client.platform };
    let offer = |saved| Vec::from_iter(inner.iter().map(|device| internal::offer(saved, device)));
    let _offered = saved.map(offer);
    crate::interrupt::listen(client.hooks);
    let compiled = internal::compile(&source.program, &inner, targets)?;
    Ok(Handle::new(Arc::new(Executable::new(compiled, placement, devices, source, client.hooks)?)))
}

/// Refuses an entry of `compiler_options` that XLA would not know either. The rest are ignored.
fn check_names(options: &[u8]) -> Result<()> {
    let mut unknown = None;
    each_field(options, &[7], &mut |number, field| {
        if let (1, Field::Bytes(name)) = (number, field) {
            unknown = unknown.or((!name.starts_with(b"xla_")).then_some(name));
        }
        Some(())
    });
    unknown.map_or(Ok(()), |name| {
        Err(Error::invalid(format!("No such compile option: '{}'", String::from_utf8_lossy(name))))
    })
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
        check_names(options)?;
        let source = Source { program: program.code[..].into(), options: options[..].into() };
        executable.write(build(client, source, None)?);
    }

    fn save(executable: Shared, bytes: Out<OwnedBytes>) {
        let (Source { program, options }, device) = (&executable.source, executable.first_device);
        let saved = internal::save(program.clone(), options, &device.inner, &executable.compiled)?;
        bytes.write(saved.to_bytes().into());
    }

    fn restore(client: &'static Client, bytes: Text, executable: Out<Shared>, new_options: Text) {
        let saved = Saved::from_bytes(&bytes[..])?;
        let [program, options] = internal::saved_parts(&saved);
        let options = if new_options.is_empty() { options } else { new_options };
        let source = Source { program: program.into(), options: options.into() };
        executable.write(build(client, source, Some(&saved))?);
    }
);
