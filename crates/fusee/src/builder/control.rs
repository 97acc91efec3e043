//! The builder's operations that hold regions, and those with effects.

use fusee_graph::{self as graph, Binary, DType, Dims, Op, Type};

use super::{Builder, Value, new_region};
use crate::spelling::{array, list};
use crate::{Result, Shape};

/// Reductions and control flow. Each closure is called once, and may use the values around it.
impl Builder {
    /// The sum of `x` over `dims`, which the result lacks.
    #[track_caller]
    pub fn sum(&mut self, x: Value, dims: &[usize]) -> Result<Value> {
        let zero = self.scalar(0u8)?;
        let zero = self.convert(zero, self.shape(x)?.dtype())?;
        self.reduce(x, dims, zero, Self::add)
    }

    /// `x` combined over `dims`, in any order. `combine` takes two scalars, and leaves one unchanged
    /// if the other is the scalar `identity`.
    ///
    /// ```
    /// # use fusee::{Builder, DType, Shape};
    /// # let mut b = Builder::new("maxima");
    /// let x = b.parameter(&Shape::new(DType::F32, &[4, 10]))?;
    /// let lowest = b.scalar(f32::NEG_INFINITY)?;
    /// let maxima = b.reduce(x, &[1], lowest, Builder::max)?;
    /// assert_eq!(b.shape(maxima)?.dims(), [4]);
    /// # Ok::<(), fusee::Error>(())
    /// ```
    #[track_caller]
    pub fn reduce(
        &mut self,
        x: Value,
        dims: &[usize],
        identity: Value,
        combine: impl FnOnce(&mut Self, Value, Value) -> Result<Value>,
    ) -> Result<Value> {
        let (scalar, mut dims) = (Type::scalar(self.ty(x)?.dtype), Dims::from(dims));
        if scalar.dtype == DType::Token {
            return Err(self.mistake("reduce: a token has no elements"));
        }
        dims.sort_unstable();
        let attribute = format!("dimensions = {}", array(&dims));
        // The result's type is the same with any combiner.
        let stand_in = graph::Builder::combiner(Binary::Add, scalar.dtype);
        let result = self.infer(Op::Reduce(dims, stand_in), &[x, identity])?;
        let pair = [scalar.clone(), scalar];
        let (region, given) =
            self.region(&pair, |b, pair| Ok(vec![combine(b, pair[0], pair[1])?]))?;
        self.agree("reduce: the combiner", &given, &pair[..1])?;
        Ok(self.write("reduce", &[x, identity], &[region], &attribute, vec![result])[0])
    }

    /// Starts with `state`, and replaces it by what `body` gives for as long as `condition` gives a
    /// true scalar. Returns the last state.
    ///
    /// ```
    /// # let client = fusee::Client::cpu(&fusee::Options::default())?;
    /// let mut b = fusee::Builder::new("fibonacci");
    /// let (one, limit) = (b.scalar(1)?, b.scalar(100)?);
    /// let [_, first_past_limit] = b.while_loop(
    ///     [one, one],
    ///     |b, [_, latest]| b.le(latest, limit),
    ///     |b, [earlier, latest]| Ok([latest, b.add(earlier, latest)?]),
    /// )?;
    /// let executable = client.devices()[0].compile(&b.finish(&[first_past_limit])?)?;
    /// assert_eq!(executable.run(&[])?[0].to_vec::<i32>()?, [144]);
    /// # Ok::<(), fusee::Error>(())
    /// ```
    #[track_caller]
    pub fn while_loop<S: Values>(
        &mut self,
        state: S,
        condition: impl FnOnce(&mut Self, S) -> Result<Value>,
        body: impl FnOnce(&mut Self, S) -> Result<S>,
    ) -> Result<S> {
        let state = state.into_list();
        let types = self.types(&state)?;
        let (test, given) =
            self.region(&types, |b, now| Ok(vec![condition(b, S::from_list(now))?]))?;
        self.agree("while_loop: the condition", &given, &[Type::scalar(DType::Bool)])?;
        let (trip, given) =
            self.region(&types, |b, now| Ok(body(b, S::from_list(now))?.into_list()))?;
        self.agree("while_loop: the body", &given, &types)?;
        Ok(S::from_list(self.write("while", &state, &[test, trip], "", types)))
    }

    /// What `if_true` gives if the scalar `condition` holds, and else what `if_false` gives. Only that
    /// branch runs.
    #[track_caller]
    pub fn if_else<S: Values>(
        &mut self,
        condition: Value,
        if_true: impl FnOnce(&mut Self) -> Result<S>,
        if_false: impl FnOnce(&mut Self) -> Result<S>,
    ) -> Result<S> {
        self.agree("if_else: the condition", &[self.ty(condition)?], &[Type::scalar(DType::Bool)])?;
        let (first, types) = self.region(&[], |b, _| Ok(if_true(b)?.into_list()))?;
        let (second, given) = self.region(&[], |b, _| Ok(if_false(b)?.into_list()))?;
        self.agree("if_else: the second branch", &given, &types)?;
        Ok(S::from_list(self.write("if", &[condition], &[first, second], "", types)))
    }

    /// The text of a region that takes `parameters`, and the types of what it gives.
    #[track_caller]
    fn region(
        &mut self,
        parameters: &[Type],
        build: impl FnOnce(&mut Self, Vec<Value>) -> Result<Vec<Value>>,
    ) -> Result<(String, Vec<Type>)> {
        let depth = self.regions.len();
        self.regions.push((new_region(), String::new()));
        let values: Vec<_> = parameters.iter().map(|ty| self.define(ty.clone())).collect();
        let header = list(values.iter().map(|&value| self.declaration(value)));
        let caller = self.caller();
        let outer = self.opener.replace(caller);
        let built = build(self, values);
        self.opener = outer;
        let ended = match built {
            Ok(results) => self.end_region(&results),
            Err(error) => Err(error),
        };
        let body: String = self.regions.drain(depth..).map(|(_, text)| text).collect();
        let indent = "  ".repeat(depth);
        Ok((format!("{{\n{indent}^entry({header}):\n{body}{indent}}}"), ended?))
    }

    #[track_caller]
    fn end_region(&mut self, results: &[Value]) -> Result<Vec<Type>> {
        let types = self.types(results)?;
        self.write("return", results, &[], "", Vec::new());
        Ok(types)
    }

    #[track_caller]
    fn agree(&self, what: &str, given: &[Type], wanted: &[Type]) -> Result<()> {
        if given == wanted {
            return Ok(());
        }
        let (given, wanted) = (list(given), list(wanted));
        Err(self.mistake(format!("{what} gives ({given}), but must give ({wanted})")))
    }
}

/// Feeds. They happen in the order in which they are added, even if nothing uses their values.
impl Builder {
    /// The next buffer of the device's [`Infeed`](crate::Infeed).
    #[track_caller]
    pub fn infeed(&mut self, shape: &Shape) -> Result<Value> {
        let results = vec![self.checked(shape)?, Type::scalar(DType::Token)];
        let token = self.token();
        Ok(self.write("infeed", &[token], &[], "", results)[0])
    }

    /// Puts a copy of `x` in the device's [`Outfeed`](crate::Outfeed).
    #[track_caller]
    pub fn outfeed(&mut self, x: Value) -> Result<()> {
        self.shape(x)?;
        let token = self.token();
        self.write("outfeed", &[x, token], &[], "", vec![Type::scalar(DType::Token)]);
        Ok(())
    }

    #[track_caller]
    fn token(&mut self) -> Value {
        self.write("after_all", &[], &[], "", vec![Type::scalar(DType::Token)])[0]
    }
}

/// What a loop carries, or a branch gives: an array or a `Vec` of [`Value`]s.
pub trait Values: sealed::List {}

impl<const N: usize> Values for [Value; N] {}
impl Values for Vec<Value> {}

mod sealed {
    use super::Value;

    pub trait List {
        fn into_list(self) -> Vec<Value>;

        /// `list` is as long as one that `into_list` gave.
        fn from_list(list: Vec<Value>) -> Self;
    }

    impl<const N: usize> List for [Value; N] {
        fn into_list(self) -> Vec<Value> {
            self.into()
        }

        fn from_list(list: Vec<Value>) -> Self {
            std::array::from_fn(|position| list[position])
        }
    }

    impl List for Vec<Value> {
        fn into_list(self) -> Self {
            self
        }

        fn from_list(list: Self) -> Self {
            list
        }
    }
}
