//! Internal to Fusee, with no stable interface: the graph of tensor operations.
//!
//! A [`Graph`] holds [`Op`]s on dense row-major tensors, in SSA form, with closed regions for
//! control flow. A [`Builder`] is the only way to make one, so every graph is well typed.

#![forbid(unsafe_code)]

mod builder;
mod dtype;
mod elementwise;
mod epilogue;
mod error;
mod exchange;
mod feed;
mod float;
mod graph;
mod infer;
mod literal;
mod monoid;
mod op;
mod order;
mod print;
mod routine;
mod sharding;
mod sweep;
mod types;
mod verify;

pub use builder::Builder;
pub use dtype::{Class, DType};
pub use elementwise::{Binary, Direction, Elementwise, Unary};
pub use epilogue::{Activation, Epilogue};
pub use error::{Error, ErrorKind, Location, Result};
pub use exchange::{Channel, Exchange, Routes};
pub use feed::Feed;
pub use float::{FloatFormat, Specials};
pub use graph::{Donation, Graph, Node, Program, Value, Values};
pub use literal::{Literal, Scalar};
pub use op::{
    Attribute, Conv, CustomCall, Dot, Indexing, Op, Padding, Precision, Range, Region, Scatter,
    Spread, Window,
};
pub use routine::{
    Convolution, ConvolutionKind, Fft, FftKind, FilterLayout, Linalg, MatMul, MatrixOp, RadixSort,
    Routine, SingularVectors, Strided,
};
pub use sharding::{Axis, Cut, Placement, Sharding};
pub use sweep::{Band, Fold, Sweep, Term, Total, Vectors, View};
pub use types::{Dims, Type, inverse, other_dims, pick, strides};
