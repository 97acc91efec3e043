//! What a call of cuDNN's attention asks for: its settings, and the meaning of each operand.

use fusee_graph::{Builder, DType, Error, Result, Value, ensure};

use super::super::step::{Step, bad_attribute};

/// The call's JSON, in which each key that matters here has one meaning at any depth.
pub(super) struct Settings<'m>(&'m str);

impl<'m> Settings<'m> {
    /// The text of the first scalar or flat list under `key`, without its quotes or brackets.
    fn text(&self, key: &str) -> Option<&'m str> {
        let rest = self.0.split_once(&format!("\"{key}\""))?.1.trim_start().strip_prefix(':')?;
        let value = match rest.trim_start().strip_prefix('[') {
            Some(list) => list.split(']').next(),
            None => rest.split([',', '}']).next(),
        };
        Some(value?.trim().trim_matches('"'))
    }

    pub fn number(&self, key: &str, default: f64) -> Result<f64> {
        self.text(key).map_or(Ok(default), |text| text.parse().map_err(|_| bad_attribute(key)))
    }
}

/// A tensor, and for 8-bit floats the scalar that gives its elements their true size.
#[derive(Clone, Copy)]
pub(super) struct Scaled {
    pub value: Value,
    pub factor: Option<Value>,
}

/// For 8-bit floats: what a computed tensor is multiplied by before it is rounded, and after.
pub(super) type Scales = Option<[Value; 2]>;

/// The operands of a call. Those with heads have them second, and not yet grouped.
pub(super) struct Call<'m> {
    pub settings: Settings<'m>,
    pub is_causal: bool,
    pub query: Scaled,
    pub key: Scaled,
    pub value: Scaled,
    /// The output's gradient, if the call is for the inputs' gradients.
    pub gradient: Option<Scaled>,
    pub bias: Option<Value>,
    /// These three are of the queries and of the keys, or of the keys and of the values.
    pub lengths: Option<[Value; 2]>,
    pub offsets: Option<[Value; 2]>,
    pub page_tables: Option<[Value; 2]>,
    pub weight_scales: Scales,
    pub score_gradient_scales: Scales,
    /// For 8-bit floats, what each result is multiplied by before it is rounded.
    pub result_scales: Vec<Value>,
}

impl<'m> Call<'m> {
    /// Reads a call of the target `__cudnn$fmha` followed by `form`.
    pub fn read(b: &mut Builder, form: &str, step: &Step<'m, '_>) -> Result<Self> {
        let mut rest = form;
        let [has_bias, _, _, backward, is_f8] =
            ["ScaleBias", "Softmax", "Dropout", "Backward", "F8"]
                .map(|word| rest.strip_prefix(word).map(|after| rest = after).is_some());
        if !rest.is_empty() {
            return Err(Error::unsupported("this form of cuDNN's attention"));
        }
        let settings = Settings(step.string("backend_config")?);
        let (is_padded, is_causal) = match settings.text("mask_type") {
            Some("NO_MASK") | None => (false, false),
            Some("PADDING") => (true, false),
            Some("CAUSAL") => (false, true),
            Some("PADDING_CAUSAL") => (true, true),
            Some(other) => {
                return Err(Error::unsupported(format!("cuDNN's attention mask {other}")));
            }
        };
        let is_packed = settings.number("max_seg_per_batch", 1.0)? > 1.0;
        let is_paged = settings.text("is_paged_attention") == Some("true");

        // The gradient also gets the forward statistics and output, and has no need of them here.
        let mut needed = if backward { 5 } else { 3 };
        let mut next = |count: usize, present: bool| {
            needed += count * usize::from(present);
            present.then(|| needed - count..needed)
        };
        let bias = next(1, has_bias);
        next(1, backward);
        let pairs = [is_padded || is_packed || is_paged, is_packed, is_paged].map(|is| next(2, is));
        let scales = next(if backward { 12 } else { 6 }, is_f8);
        let args = &step.args;
        ensure!(args.len() == needed, "it needs {needed} operands, and has {}", args.len());

        let mut factors = Vec::new();
        for &scale in &args[scales.unwrap_or_default()] {
            let ty = b.ty(scale);
            ensure!(ty.dtype == DType::F32 && ty.count() == 1, "a scale cannot be {ty}");
            factors.push(b.reshape(scale, &[]));
        }
        let pair = |before: usize, after: usize| Some([*factors.get(before)?, factors[after]]);
        let (weight_scales, score_gradient_scales, results) =
            if backward { (pair(7, 5), pair(11, 6), 8..11) } else { (pair(4, 3), None, 5..6) };

        let heads_third = settings.text("rhs_batch_dimensions").is_some_and(|d| d.ends_with('2'));
        let order = if heads_third { [0, 2, 1, 3] } else { [0, 1, 2, 3] };
        let dtype = b.dtype(args[0]);
        let mut heads_second = |position: usize| {
            let ty = b.ty(args[position]);
            let is_alike = if is_f8 { ty.dtype.bits() == 8 } else { ty.dtype == dtype };
            let fits = ty.rank() == 4 && ty.count() > 0 && is_alike && ty.dtype.is_narrow_float();
            ensure!(fits, "operand {position} cannot be {ty}");
            let factor = factors.get(position).copied();
            Ok(Scaled { value: b.transpose(args[position], &order), factor })
        };
        let [lengths, offsets, page_tables] =
            pairs.map(|at| at.map(|at| [args[at.start], args[at.start + 1]]));
        Ok(Self {
            settings,
            is_causal,
            query: heads_second(0)?,
            key: heads_second(1)?,
            value: heads_second(2)?,
            gradient: backward.then(|| heads_second(4)).transpose()?,
            bias: bias.map(|at| args[at.start]),
            lengths,
            offsets,
            page_tables,
            weight_scales,
            score_gradient_scales,
            result_scales: factors.get(results).unwrap_or_default().to_vec(),
        })
    }
}
