//! The steps in which a device learns its rank, or the values of other devices.
//!
//! Within a process, pieces pass between the seats of the launch. A device's link carries the rest.

use std::sync::Arc;

use fusee_graph::{Exchange, Routes};
use fusee_plan::Place;

use super::Run;
use crate::buffer::host_bytes;
use crate::rendezvous::{Loan, Message, Seat, Tag};
use crate::{Address, Error, Result, Traffic};

/// From this size a piece is read where it lies. That saves a copy, and makes its sender wait.
const LENT_BYTES: usize = 32 << 10;

impl Run<'_> {
    /// Runs the step whose identity is `step`, which is the same on all devices of the process.
    pub(super) fn exchange(
        &self,
        step: usize,
        exchange: &Exchange,
        operands: &[Place],
        result: &Place,
    ) -> Result<()> {
        let (loaded, result) = (self.loaded, self.address(result));
        let ([operand], Some(seat)) = (operands, self.seat) else {
            // SAFETY: the plan gives the rank a place of this size.
            return unsafe { self.device.upload(result, &(loaded.rank as u32).to_ne_bytes()) };
        };
        let all = exchange.routes(loaded.rank, operand.bytes);
        if all.bytes == 0 {
            return Ok(());
        }
        let operand = self.address(operand);
        let tag = exchange.channel().map_or(Tag::Step(step), |own| Tag::Channel(own.number));
        let part = |local: bool| {
            let only = |list: &[(usize, usize)]| {
                list.iter().copied().filter(|end| loaded.team.is_local(end.0) == local).collect()
            };
            let stays = all.stays.filter(|_| local);
            Routes {
                bytes: all.bytes,
                sends: only(&all.sends),
                receives: only(&all.receives),
                stays,
            }
        };
        let local = part(true);
        let (link, routes) = match loaded.link.as_deref() {
            Some(link) if link.serves_own_process(exchange) => {
                // A library would wait for ever for a device that has failed or gone astray.
                greet(seat, tag, &local)?;
                (link, all)
            }
            link => {
                self.pass(seat, tag, &local, [operand, result])?;
                let Some(link) = link else { return Ok(()) };
                (link, part(false))
            }
        };
        // SAFETY: the routes lie within the step's places.
        unsafe { link.carry(&Traffic { exchange, routes: &routes, operand, result }) }
    }

    /// Moves the pieces of `routes`, all of whose ends are in this process.
    fn pass(&self, seat: &Seat, tag: Tag, routes: &Routes, places: [Address; 2]) -> Result<()> {
        let ([operand, result], bytes) = (places, routes.bytes);
        let lends = self.is_host && bytes >= LENT_BYTES && matches!(tag, Tag::Step(_));
        // Dropping the lender ends the loan, however this function ends.
        let lender = lends.then(|| Loan::of(operand));
        for sends in routes.sends.chunk_by(|a, b| a.1 == b.1) {
            let offset = sends[0].1;
            let message = match &lender {
                Some(lender) => Message::Lent(lender.share(), offset),
                None => {
                    // SAFETY: the piece lies within the operand.
                    let read = |to: &mut _| unsafe { self.device.download(to, operand + offset) };
                    Message::Bytes(Arc::new(host_bytes(bytes, read)?))
                }
            };
            sends.iter().for_each(|&(peer, _)| seat.send(peer, tag, message.clone()));
        }
        if let Some([from, to]) = routes.stays {
            // SAFETY: the pieces lie within the step's places, which the plan keeps apart.
            unsafe { self.device.copy(result + to, operand + from, bytes)? };
        }
        for &(peer, offset) in &routes.receives {
            let to = result + offset;
            match seat.receive(peer, tag)? {
                // SAFETY: the piece has the size of its place in the result.
                Message::Bytes(piece) if piece.len() == bytes => unsafe {
                    self.device.upload(to, &piece)?;
                },
                Message::Lent(loan, from) => {
                    // SAFETY: the loan is the operand of this very step on another host device.
                    let copy = |start| unsafe { self.device.copy(to, start + from, bytes) };
                    loan.read(copy).unwrap_or_else(|| Err(seat.failure_of(peer, tag)))?;
                    seat.send(peer, tag, Message::Signal);
                }
                _ => return Err(Error::invalid("a receive is not of the size of its send")),
            }
        }
        let mut borrowers = routes.sends.iter().filter(|_| lends);
        borrowers.try_for_each(|&(peer, _)| seat.receive(peer, tag).map(drop))
    }
}

/// Waits until the other ends of `routes` have reached the same exchange.
fn greet(seat: &Seat, tag: Tag, routes: &Routes) -> Result<()> {
    let peers = || routes.sends.iter().chain(&routes.receives).map(|end| end.0);
    peers().for_each(|peer| seat.send(peer, tag, Message::Signal));
    peers().try_for_each(|peer| seat.receive(peer, tag).map(drop))
}
