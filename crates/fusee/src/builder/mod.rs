//! Building programs in Rust.
//!
//! The builder writes StableHLO text, so that a saved executable can carry it to later releases. The
//! graph's own type inference checks each operation as it is added.

mod arithmetic;
mod control;
mod movement;

use std::fmt::{self, Write};
use std::panic::Location;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use fusee_graph::{self as graph, Op, Type};

pub use self::control::Values;
use crate::spelling::{dense, list, quoted, tensor};
use crate::{DType, Element, Error, Program, Result, Shape};

/// A tensor within a [`Builder`]'s program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    /// The region that defines it. No two regions have one number, even in different builders.
    region: u64,
    index: usize,
}

/// Builds a [`Program`], and checks shapes as it goes.
///
/// Operations mean what they do in StableHLO. Element types never convert by themselves, and only a
/// scalar is broadcast by itself. An error names the operation, the shapes and your line, and leaves
/// the builder usable.
///
/// ```
/// use fusee::{Builder, DType, Shape};
///
/// let mut b = Builder::new("layer");
/// let x = b.parameter(&Shape::new(DType::F32, &[8, 3]))?;
/// let weights = b.parameter(&Shape::new(DType::F32, &[3, 5]))?;
/// let product = b.matmul(x, weights)?;
/// let zero = b.scalar(0.0f32)?;
/// let y = b.max(product, zero)?;
///
/// let error = b.add(x, y).unwrap_err().to_string();
/// assert!(error.starts_with("add(f32[8,3], f32[8,5]): "));
///
/// let program = b.finish(&[y])?;
/// assert_eq!(program.results(), [Shape::new(DType::F32, &[8, 5])]);
/// # Ok::<(), fusee::Error>(())
/// ```
pub struct Builder {
    name: String,
    /// Each with whether it is donated.
    parameters: Vec<(Value, bool)>,
    shapes: Vec<Shape>,
    /// The regions that are open, outermost first, with their text so far.
    regions: Vec<(u64, String)>,
    /// The call that opened the innermost region, if that is not the program's own.
    opener: Option<&'static Location<'static>>,
}

impl Builder {
    /// An empty program of this name.
    pub fn new(name: impl Into<String>) -> Self {
        let regions = vec![(new_region(), String::new())];
        Self {
            name: name.into(),
            parameters: Vec::new(),
            shapes: Vec::new(),
            regions,
            opener: None,
        }
    }

    /// Adds the program's next parameter.
    #[track_caller]
    pub fn parameter(&mut self, shape: &Shape) -> Result<Value> {
        self.next_parameter(shape, false)
    }

    /// Adds a parameter whose memory a result of the same size may take over. See
    /// [`Executable::run_donating`](crate::Executable::run_donating).
    #[track_caller]
    pub fn donated_parameter(&mut self, shape: &Shape) -> Result<Value> {
        self.next_parameter(shape, true)
    }

    #[track_caller]
    fn next_parameter(&mut self, shape: &Shape, is_donated: bool) -> Result<Value> {
        let ty = self.checked(shape)?;
        let value = Value { region: self.regions[0].0, ..self.define(ty) };
        self.parameters.push((value, is_donated));
        Ok(value)
    }

    /// A tensor with these dimensions. `elements` are in row-major order.
    #[track_caller]
    pub fn constant<T: Element>(&mut self, dims: &[usize], elements: &[T]) -> Result<Value> {
        // StableHLO's text packs booleans in bits, so they go by way of bytes.
        let stored = if T::DTYPE == DType::Bool { DType::U8 } else { T::DTYPE };
        let ty = self.checked(&Shape::new(stored, dims))?;
        let (wanted, given) = (ty.count(), elements.len());
        if wanted != given {
            let shape = Shape::new(T::DTYPE, dims);
            return Err(
                self.mistake(format!("constant: {shape} has {wanted} elements, but got {given}"))
            );
        }
        let value = format!("value = {} : {}", dense(bytemuck::cast_slice(elements)), tensor(&ty));
        let constant = self.write("constant", &[], &[], &value, vec![ty])[0];
        self.convert(constant, T::DTYPE)
    }

    /// A constant with no dimensions.
    #[track_caller]
    pub fn scalar(&mut self, value: impl Element) -> Result<Value> {
        self.constant(&[], &[value])
    }

    /// A tensor in which each element is its own position along `dim`.
    #[track_caller]
    pub fn iota(&mut self, shape: &Shape, dim: usize) -> Result<Value> {
        let attributes = format!("iota_dimension = {dim} : i64");
        self.apply("iota", Op::Iota(dim, shape.0.clone()), &[], &attributes)
    }

    /// The shape of `value`.
    #[track_caller]
    pub fn shape(&self, value: Value) -> Result<&Shape> {
        if self.regions.iter().all(|(region, _)| *region != value.region) {
            return Err(
                self.mistake("a value is from another builder, or from a closure that has ended")
            );
        }
        Ok(&self.shapes[value.index])
    }

    /// The program that gives `results`.
    #[track_caller]
    pub fn finish(self, results: &[Value]) -> Result<Program> {
        let types = list(self.types(results)?.iter().map(tensor));
        let parameters = list(self.parameters.iter().map(|&(value, is_donated)| {
            let mark = if is_donated { " {jax.buffer_donor = true}" } else { "" };
            format!("{}{mark}", self.declaration(value))
        }));
        let text = format!(
            "module attributes {{sym_name = {}}} {{\nfunc.func @main({parameters}) -> ({types}) {{\n{}  \
             \"func.return\"({}) : ({types}) -> ()\n}}\n}}\n",
            quoted(&self.name),
            self.regions[0].1,
            list(results.iter().map(Value::name)),
        );
        Program::read(&self.name, text.into_bytes().into())
    }

    #[track_caller]
    fn ty(&self, value: Value) -> Result<Type> {
        Ok(self.shape(value)?.0.clone())
    }

    #[track_caller]
    fn types(&self, values: &[Value]) -> Result<Vec<Type>> {
        let mut types = Vec::with_capacity(values.len());
        // No closure, since that would lose the caller's line.
        for &value in values {
            types.push(self.ty(value)?);
        }
        Ok(types)
    }

    /// A new value of the innermost region.
    fn define(&mut self, ty: Type) -> Value {
        self.shapes.push(Shape(ty));
        Value { region: self.regions[self.regions.len() - 1].0, index: self.shapes.len() - 1 }
    }

    fn declaration(&self, value: Value) -> String {
        format!("{}: {}", value.name(), tensor(&self.shapes[value.index].0))
    }

    /// The type of the first result of `op` on `operands`.
    #[track_caller]
    fn infer(&self, op: Op, operands: &[Value]) -> Result<Type> {
        let mut b = graph::Builder::new();
        b.location = self.here();
        let operands: Vec<_> =
            self.types(operands)?.into_iter().map(|ty| b.parameter(ty)).collect();
        let result = b.try_add(op, &operands)?[0];
        Ok(b.ty(result).clone())
    }

    /// Adds the StableHLO operation `name`, which is the same as `op`.
    #[track_caller]
    fn apply(&mut self, name: &str, op: Op, operands: &[Value], attributes: &str) -> Result<Value> {
        let ty = self.infer(op, operands)?;
        Ok(self.write(name, operands, &[], attributes, vec![ty])[0])
    }

    /// Adds an operation that has been checked.
    #[track_caller]
    fn write(
        &mut self,
        name: &str,
        operands: &[Value],
        regions: &[String],
        attributes: &str,
        results: Vec<Type>,
    ) -> Vec<Value> {
        let results: Vec<Value> = results.into_iter().map(|ty| self.define(ty)).collect();
        let names = |values: &[Value]| list(values.iter().map(Value::name));
        let types = |values: &[Value]| list(values.iter().map(|v| tensor(&self.shapes[v.index].0)));
        let mut line = "  ".repeat(self.regions.len());
        if !results.is_empty() {
            _ = write!(line, "{} = ", names(&results));
        }
        _ = write!(line, "\"stablehlo.{name}\"({})", names(operands));
        if !regions.is_empty() {
            _ = write!(line, " ({})", list(regions));
        }
        if !attributes.is_empty() {
            _ = write!(line, " {{{attributes}}}");
        }
        let caller = self.caller();
        let place = format!("{}:{}:{}", quoted(caller.file()), caller.line(), caller.column());
        _ = writeln!(line, " : ({}) -> ({}) loc({place})", types(operands), types(&results));
        let innermost = self.regions.len() - 1;
        self.regions[innermost].1.push_str(&line);
        results
    }

    /// The user's call that is being served.
    #[track_caller]
    fn caller(&self) -> &'static Location<'static> {
        let caller = Location::caller();
        self.opener.filter(|_| is_implicit(caller)).unwrap_or(caller)
    }

    #[track_caller]
    fn here(&self) -> graph::Location {
        let caller = self.caller();
        graph::Location::new(caller.file(), caller.line().into())
    }

    #[track_caller]
    fn mistake(&self, message: impl Into<String>) -> Error {
        graph::Error::invalid(message).at(&self.here()).into()
    }

    /// The type of `shape`, if it is within the limits on tensors.
    #[track_caller]
    fn checked(&self, shape: &Shape) -> Result<Type> {
        let mut b = graph::Builder::new();
        b.location = self.here();
        b.try_parameter(shape.0.clone())?;
        Ok(shape.0.clone())
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Value {
    fn name(&self) -> String {
        format!("%{}", self.index)
    }
}

fn new_region() -> u64 {
    static REGIONS: AtomicU64 = AtomicU64::new(0);
    REGIONS.fetch_add(1, Ordering::Relaxed)
}

/// Whether a call from `place` is the compiler's own. It makes one for a method that is passed by
/// name, as in `reduce(.., Builder::max)`: from Rust's library, or from the method's definition.
fn is_implicit(place: &Location) -> bool {
    fn call<T>(function: impl FnOnce() -> T) -> T {
        function()
    }
    let folder = |file| Path::new(file).parent();
    place.file() == call(Location::caller).file() || folder(place.file()) == folder(file!())
}
