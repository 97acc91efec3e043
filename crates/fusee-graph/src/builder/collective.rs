//! The collectives, each made of exchanges and of what every device then does alone.
//!
//! Members are combined in their group's order, and either by all of them alike or by one for all.
//! So every member gets the same bits, on every run.

use super::Builder;
use crate::{DType, Exchange, Graph, Op, Result, Scalar, Value, ensure};

/// An all-reduce that gathers no more than this takes one exchange, and not two smaller ones.
const SMALL_BYTES: usize = 32 << 10;

/// Lists of positions, all of one length. Each device is in exactly one.
type Groups = [Vec<usize>];

fn members(groups: &Groups) -> usize {
    groups.first().map_or(1, |group| group.len().max(1))
}

impl Builder {
    /// The `x` of each member of this device's group, along a new first dimension.
    pub fn stack(&mut self, x: Value, groups: &Groups) -> Result<Value> {
        Ok(self.try_add(Op::Exchange(Exchange::Gather { groups: groups.to_vec() }), &[x])?[0])
    }

    /// The `x` of each member, joined along `dim`.
    pub fn all_gather(&mut self, x: Value, dim: usize, groups: &Groups) -> Result<Value> {
        let stack = self.stack(x, groups)?;
        Ok(self.join_rows(stack, dim))
    }

    /// Cuts `x` along `split` into a part for each member, and joins those received along `join`.
    pub fn all_to_all(
        &mut self,
        x: Value,
        split: usize,
        join: usize,
        groups: &Groups,
    ) -> Result<Value> {
        let parts = self.swap_parts(x, split, groups)?;
        Ok(self.join_rows(parts, join))
    }

    /// This device's part, along `dim`, of the members' `x` combined.
    pub fn reduce_scatter(
        &mut self,
        x: Value,
        dim: usize,
        combiner: &Graph,
        groups: &Groups,
    ) -> Result<Value> {
        let parts = self.swap_parts(x, dim, groups)?;
        self.combine_rows(parts, combiner)
    }

    /// The members' `x` combined, and then converted to `dtype`.
    pub fn all_reduce(
        &mut self,
        x: Value,
        combiner: &Graph,
        dtype: DType,
        groups: &Groups,
    ) -> Result<Value> {
        let (ty, members) = (self.ty(x).clone(), members(groups));
        // Two members receive no more by gathering.
        if members <= 2 || ty.bytes().saturating_mul(members) <= SMALL_BYTES {
            let stack = self.stack(x, groups)?;
            let total = self.combine_rows(stack, combiner)?;
            return Ok(self.convert(total, dtype));
        }
        let count = ty.count();
        let flat = self.reshape(x, &[count]);
        let fill = self.scalar(Scalar { dtype: ty.dtype, bits: 0 });
        let even = self.pad_dim(flat, fill, 0, 0, (count.next_multiple_of(members) - count) as i64);
        let part = self.reduce_scatter(even, 0, combiner, groups)?;
        let part = self.convert(part, dtype);
        let total = self.all_gather(part, 0, groups)?;
        let total = self.slice_dim(total, 0, 0, count);
        Ok(self.reshape(total, &ty.shape))
    }

    /// The `x` of the device that `sources` names for this one.
    pub fn permute(&mut self, x: Value, sources: Vec<usize>) -> Result<Value> {
        if self.dtype(x) == DType::Token || sources.iter().copied().eq(0..sources.len()) {
            return Ok(x);
        }
        Ok(self.try_add(Op::Exchange(Exchange::Permute { sources }), &[x])?[0])
    }

    /// Applies `combiner` to each pair of elements of two tensors of one type.
    pub fn combine(&mut self, combiner: &Graph, a: Value, b: Value) -> Result<Value> {
        let (ends, dtype) = ([combiner.parameters(), combiner.results()], self.dtype(a));
        let typed = ends.concat().into_iter().all(|value| combiner.ty(value).dtype == dtype);
        ensure!(typed && ends.map(<[_]>::len) == [2, 1], "its region does not combine two {dtype}");
        Ok(self.map(combiner, &self.shape(a), &[a, b])?[0])
    }

    /// Cuts `dim` into a part for each member, and stacks the parts that are meant for this one.
    fn swap_parts(&mut self, x: Value, dim: usize, groups: &Groups) -> Result<Value> {
        let (mut shape, members) = (self.shape(x), members(groups));
        ensure!(shape[dim].is_multiple_of(members), "{} does not divide by {members}", shape[dim]);
        shape[dim] /= members;
        shape.insert(dim, members);
        let parts = self.reshape(x, &shape);
        let order: Vec<usize> =
            [dim].into_iter().chain(0..dim).chain(dim + 1..shape.len()).collect();
        let rows = self.transpose(parts, &order);
        Ok(self.try_add(Op::Exchange(Exchange::Swap { groups: groups.to_vec() }), &[rows])?[0])
    }

    /// The rows of `stack`, joined along their dimension `dim`.
    fn join_rows(&mut self, stack: Value, dim: usize) -> Value {
        let mut shape = self.shape(stack);
        let order: Vec<usize> = (1..=dim).chain([0]).chain(dim + 1..shape.len()).collect();
        let members = shape.remove(0);
        shape[dim] *= members;
        let adjacent = self.transpose(stack, &order);
        self.reshape(adjacent, &shape)
    }

    /// The rows of `stack`, combined from first to last.
    fn combine_rows(&mut self, stack: Value, combiner: &Graph) -> Result<Value> {
        let shape = self.shape(stack);
        let row = |b: &mut Builder, member: usize| {
            let row = b.slice_dim(stack, 0, member, member + 1);
            b.reshape(row, &shape[1..])
        };
        (1..shape[0]).try_fold(row(self, 0), |total, member| {
            let next = row(self, member);
            self.combine(combiner, total, next)
        })
    }
}
