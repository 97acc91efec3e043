//! Applies, in a kernel of our own, the part of an epilogue that a library's algorithm cannot.

use fusee_graph::{Activation, Binary, Builder, DType, Epilogue, Type, Value, Values};
use fusee_plan::{Fused, Kernel};
use fusee_runtime::{Address, Error, Result};

use super::{Algorithm, Call};
use crate::driver::{ALIGNMENT, Function, Gpu};
use crate::kernels::{self, Source};

/// An algorithm, and then the rest of its epilogue.
pub(super) struct Finishing {
    first: Box<dyn Algorithm>,
    rest: Epilogue,
    /// The bytes that the sums need, if the result's own may hold the addend.
    sums_bytes: usize,
    kernel: Function,
    blocks: u64,
}

impl Finishing {
    /// The operands of `rest` are the call's last, and `first` takes the others.
    pub(super) fn new(
        gpu: &Gpu,
        first: Box<dyn Algorithm>,
        rest: Epilogue,
        result: &Type,
    ) -> Result<Self> {
        if rest.activation == Some(Activation::Gelu) {
            return Err(Error::internal("only cuBLASLt applies GELU"));
        }
        let (shape, last) = (&result.shape, result.rank() - 1);
        let addend = rest.addend.map(|_| result.clone());
        let bias = rest.bias.then(|| Type::new(result.dtype, &shape[last..]));
        let types = Vec::from_iter([Some(result.clone()), addend, bias].into_iter().flatten());
        let wide = if result.dtype.is_narrow_float() { DType::F32 } else { result.dtype };
        let graph = Builder::region(&types, |b, args| {
            let term = |b: &mut Builder, x: Value, factor: f64| {
                let x = b.convert(x, wide);
                let factor = b.float_like(x, factor);
                b.binary(Binary::Mul, x, factor)
            };
            let [scale, factor] = rest.factors();
            let mut terms = vec![term(b, args[0], scale)];
            if rest.bias {
                let bias = b.broadcast(args[args.len() - 1], shape, &[last]);
                terms.push(b.convert(bias, wide));
            }
            terms.extend(rest.addend.map(|_| term(b, args[1], factor)));
            let mut x = terms[1..].iter().fold(terms[0], |x, &y| b.binary(Binary::Add, x, y));
            if rest.activation.is_some() {
                x = b.binary_int(Binary::Max, x, 0);
            }
            Values::from_elem(b.convert(x, result.dtype), 1)
        });
        let function = fusee_ptx::lower(
            &Kernel::Fused(Fused { in_place: true, ..Fused::new(graph) }),
            gpu.arch,
        );
        let source = Source::new(&function, "epilogue".into(), gpu.arch, None);
        let (blocks, kernel) = (source.blocks, kernels::load(gpu, &[source])?.0.remove(0));
        let sums_bytes = rest.addend.map_or(0, |_| result.bytes().next_multiple_of(ALIGNMENT));
        Ok(Self { first, rest, sums_bytes, kernel, blocks })
    }
}

impl Algorithm for Finishing {
    fn name(&self) -> String {
        format!("{}, then {:?}", self.first.name(), self.rest)
    }

    fn workspace_bytes(&self) -> usize {
        self.sums_bytes + self.first.workspace_bytes()
    }

    unsafe fn queue_with(&self, call: &Call, workspace: Address) -> Result<()> {
        let own = usize::from(self.rest.addend.is_some()) + usize::from(self.rest.bias);
        let (operands, own) = call.operands.split_at(call.operands.len() - own);
        let sums = &[if self.sums_bytes > 0 { workspace } else { call.results[0] }];
        let first = Call { operands, results: sums, scratch: &mut Default::default(), ..*call };
        // SAFETY: the caller's promise, and the workspace has room for both.
        unsafe {
            self.first.queue_with(&first, workspace + self.sums_bytes)?;
            call.stream.launch(&self.kernel, self.blocks, &[sums, own, call.results].concat())
        }
    }
}
