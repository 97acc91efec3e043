//! The steps that take tensors from the device's infeed, or put them in its outfeed.

use std::sync::Arc;

use fusee_graph::{DType, Feed, Location, Type};
use fusee_plan::Place;

use super::Run;
use crate::{Buffer, Error, Result};

impl Run<'_> {
    /// Both directions copy within the device and in stream order, so neither waits for it.
    pub(super) fn feed(
        &self,
        feed: Feed,
        operands: &[(Type, Place)],
        results: &[(Type, Place)],
        location: &Location,
    ) -> Result<()> {
        let holds_data = |(ty, _): &&(Type, Place)| ty.dtype != DType::Token;
        let given = if feed == Feed::Out { operands } else { &[] };
        let mut given = given.iter().filter(holds_data);
        let mut taken = results.iter().filter(holds_data);
        given
            .try_for_each(|(ty, place)| self.give(ty, place))
            .and_then(|()| taken.try_for_each(|(ty, place)| self.take(ty, place)))
            .map_err(|error| error.at(location))
    }

    fn take(&self, wanted: &Type, place: &Place) -> Result<()> {
        let infeed = self.loaded.queue.infeed();
        let buffer = infeed.pop(&|| self.poll())?.ok_or_else(|| infeed.closed())?;
        let given = buffer.ty();
        if given != wanted {
            let message = format!("the infeed holds {given}, but the program takes {wanted}");
            return Err(Error::invalid(message));
        }
        let from = buffer.contents()?.wait_until_issued()?;
        if place.bytes > 0 {
            // SAFETY: the buffer is alive, is on this device, and has the type of the place.
            unsafe { self.device.copy(self.address(place), from, place.bytes)? };
        }
        Ok(())
    }

    fn give(&self, ty: &Type, place: &Place) -> Result<()> {
        let queue = &self.loaded.queue;
        // SAFETY: `to` is a new block with the type of the place.
        let fill = |to| unsafe { self.device.copy(to, self.address(place), place.bytes) };
        queue.outfeed().push(&Buffer::filled(queue, Arc::new(ty.clone()), fill)?)
    }
}
