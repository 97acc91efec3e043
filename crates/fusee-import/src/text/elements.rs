//! Reads the elements of a constant, which StableHLO and HLO lay out alike and spell differently.

use fusee_graph::{DType, Result, Scalar};

use super::Scanner;

/// How a language writes the elements of a tensor.
pub(crate) struct Notation {
    /// Those around each row.
    pub brackets: [&'static str; 2],
    /// Whether a row has a comma between its entries, and only there.
    pub needs_commas: bool,
    /// Reads a number that is not complex.
    pub real: fn(&mut Scanner, DType) -> Result<Scalar>,
}

impl Notation {
    /// Appends nested lists of this shape to `bytes`.
    pub fn rows(
        &self,
        input: &mut Scanner,
        dtype: DType,
        shape: &[usize],
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        let Some((&extent, inner)) = shape.split_first() else {
            return self.element(input, dtype, bytes);
        };
        let (start, [open, close], mut count) = (*input, self.brackets, 0);
        input.expect(open)?;
        while !input.eat(close) {
            if self.needs_commas && count > 0 && !input.eat(",") {
                return Err(input.expected(format_args!("`,` or `{close}`")));
            }
            self.rows(input, dtype, inner, bytes)?;
            if !self.needs_commas {
                input.eat(",");
            }
            count += 1;
        }
        if count != extent {
            let message = format_args!("this list has {count} entries, and its shape {extent}");
            return Err(start.error(message));
        }
        Ok(())
    }

    /// Appends a number, or a complex one as `(real, imaginary)`.
    pub fn element(&self, input: &mut Scanner, dtype: DType, bytes: &mut Vec<u8>) -> Result<()> {
        if !dtype.is_complex() {
            bytes.extend(&(self.real)(input, dtype)?.bits.to_le_bytes()[..dtype.size()]);
            return Ok(());
        }
        for before in ["(", ","] {
            input.expect(before)?;
            self.element(input, dtype.real(), bytes)?;
        }
        input.expect(")")
    }
}
