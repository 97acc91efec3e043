//! Programs that have been read and checked.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use fusee_graph as graph;
use fusee_runtime as runtime;

use crate::compile::with_stack_for;
use crate::{Result, Shape, file};

/// A checked computation, for any device. Cloning is cheap.
///
/// Its tuples are flattened, and it takes and gives row-major tensors whatever layouts it declares.
#[derive(Clone)]
pub struct Program(Arc<Contents>);

struct Contents {
    source: Arc<[u8]>,
    graph: graph::Program,
    parameters: Vec<Shape>,
    results: Vec<Shape>,
}

impl Program {
    /// Reads StableHLO text, StableHLO bytecode or HLO text. The content tells which.
    pub fn from_bytes(source: impl AsRef<[u8]>) -> Result<Self> {
        Self::read("<program>", source.as_ref().into())
    }

    /// As [`Program::from_bytes`], from a file. Errors name it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::read(&path.to_string_lossy(), file::read(path)?.into())
    }

    pub(crate) fn read(file: &str, source: Arc<[u8]>) -> Result<Self> {
        let read = || {
            let mut graph = fusee_import::read_file(file, &source)?;
            graph.remove_orders();
            Ok(graph)
        };
        let graph = with_stack_for(&source, read)?;
        let shapes = |values| Shape::list(&graph.graph.types(values));
        let (parameters, results) =
            (shapes(graph.graph.parameters()), shapes(graph.graph.results()));
        Ok(Self(Arc::new(Contents { source, graph, parameters, results })))
    }

    /// The name that the program gives itself.
    pub fn name(&self) -> &str {
        &self.0.graph.name
    }

    /// What it takes.
    pub fn parameters(&self) -> &[Shape] {
        &self.0.parameters
    }

    /// What it gives.
    pub fn results(&self) -> &[Shape] {
        &self.0.results
    }

    /// What it was read from. For a program from a [`Builder`](crate::Builder), StableHLO text.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0.source
    }

    pub(crate) fn source(&self) -> &Arc<[u8]> {
        &self.0.source
    }

    /// The graph, if one device can run it.
    pub(crate) fn for_one_device(&self) -> runtime::Result<&graph::Program> {
        match self.0.graph.devices {
            1 => Ok(&self.0.graph),
            count => Err(runtime::Error::unsupported(format!(
                "the program is for {count} devices, and only under JAX does one run on several"
            ))),
        }
    }

    pub(crate) fn graph(&self) -> &graph::Program {
        &self.0.graph
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("name", &self.name())
            .field("parameters", &self.parameters())
            .field("results", &self.results())
            .finish()
    }
}
