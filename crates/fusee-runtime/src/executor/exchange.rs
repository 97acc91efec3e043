//! The steps in which a device learns its rank, or the values of other devices.

use std::sync::Arc;

use fusee_graph::Exchange;
use fusee_plan::Place;

use super::Run;
use crate::buffer::host_bytes;
use crate::rendezvous::Message;
use crate::{Error, Result};

impl Run<'_> {
    /// Runs the step whose identity is `tag`, which is the same on all devices.
    pub(super) fn exchange(
        &self,
        tag: usize,
        exchange: &Exchange,
        operands: &[Place],
        result: &Place,
    ) -> Result<()> {
        let (rank, to) = (self.loaded.rank, self.address(result));
        let Exchange::Gather { groups } = exchange else {
            // SAFETY: the plan gives the rank a place of this size.
            return unsafe { self.device.upload(to, &(rank as u32).to_ne_bytes()) };
        };
        let (from, bytes) = (self.address(&operands[0]), operands[0].bytes);
        let group = groups.iter().find(|group| group.contains(&rank));
        let (Some(group), Some(seat)) = (group, self.seat) else {
            return Err(Error::invalid(format!("device {rank} is in no group of a collective")));
        };
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the operand has this size.
        let own = host_bytes(bytes, |to| unsafe { self.device.download(to, from) })?;
        seat.send(group, &Message { tag, bytes: Arc::new(own) });
        group.iter().enumerate().try_for_each(|(position, &member)| {
            let part = seat.receive(member, tag)?;
            // SAFETY: the part is the operand of this very step on another device, and the result
            // has room for one from each member.
            unsafe { self.device.upload(to + position * bytes, &part) }
        })
    }
}
