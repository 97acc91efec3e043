//! Infeed and outfeed: custom calls with effects, whose code is the runtime's own.

use crate::{Builder, CustomCall, DType, Op, Result, Type, Value, Values, ensure};

/// One of a device's two queues to the host. Each tensor but a token is one entry of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feed {
    /// The call takes its results from the queue.
    In,
    /// The call puts its operands in the queue.
    Out,
}

impl Feed {
    const fn target(self) -> &'static str {
        match self {
            Feed::In => "fusee$infeed",
            Feed::Out => "fusee$outfeed",
        }
    }
}

impl CustomCall {
    /// The queue that the call uses, if it is an infeed or an outfeed.
    pub fn feed(&self) -> Option<Feed> {
        [Feed::In, Feed::Out].into_iter().find(|feed| feed.target() == self.target)
    }
}

impl Builder {
    /// Takes one tensor of each of `types` from the infeed. Gives those, and then a token.
    pub fn infeed(&mut self, types: &[Type], token: Value) -> Result<Values> {
        self.feed(Feed::In, &[], types, token)
    }

    /// Puts each of `data` in the outfeed, and gives a token.
    pub fn outfeed(&mut self, data: &[Value], token: Value) -> Result<Value> {
        Ok(self.feed(Feed::Out, data, &[], token)?[0])
    }

    fn feed(&mut self, feed: Feed, data: &[Value], types: &[Type], token: Value) -> Result<Values> {
        let last = self.ty(token);
        ensure!(last.dtype == DType::Token, "the last operand of a feed is {last}, not a token");
        let call = CustomCall {
            target: feed.target().to_owned(),
            attributes: Vec::new(),
            results: types.iter().chain([last]).cloned().collect(),
            aliases: Vec::new(),
            has_effects: true,
        };
        self.try_add(Op::CustomCall(Box::new(call)), &[data, &[token]].concat())
    }
}
