//! Infeed and outfeed, over lists that the caller holds.

use std::cell::RefCell;
use std::collections::VecDeque;

use fusee_graph::{DType, Error, Feed, Graph, Literal, Result, Type, ensure};

use crate::{Outside, Sums, interpret};

/// What a program is still to take, and what it has given.
#[derive(Debug, Default)]
pub struct Feeds {
    /// Taken from the front. To run out is an error.
    pub infeed: VecDeque<Literal>,
    /// In the order given.
    pub outfeed: Vec<Literal>,
}

/// The results of `graph` on `args`, where it may use `feeds`.
pub fn run_with_feeds(
    sums: Sums,
    graph: &Graph,
    args: &[Literal],
    feeds: &mut Feeds,
) -> Result<Vec<Literal>> {
    let lent = RefCell::new(std::mem::take(feeds));
    let results = interpret(sums, Outside::Feeds(&lent), graph, args);
    *feeds = lent.into_inner();
    results
}

impl Feeds {
    /// The results, of these `types`, of a call that uses `feed`.
    pub(crate) fn call(
        &mut self,
        feed: Feed,
        args: &[Literal],
        types: &[Type],
    ) -> Result<Vec<Literal>> {
        if feed == Feed::Out {
            self.outfeed.extend(args.iter().filter(|arg| arg.ty().dtype != DType::Token).cloned());
        }
        let result = |wanted: &Type| {
            if wanted.dtype == DType::Token {
                return Literal::new(wanted.clone(), []);
            }
            let empty = || Error::invalid(format!("the infeed is empty, but {wanted} is wanted"));
            let entry = self.infeed.pop_front().ok_or_else(empty)?;
            let given = entry.ty();
            ensure!(given == wanted, "the infeed holds {given}, but the program takes {wanted}");
            Ok(entry)
        };
        types.iter().map(result).collect()
    }
}
