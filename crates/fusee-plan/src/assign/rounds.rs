//! Spares a counted loop its large copies: values change slots, and are back after a few trips.

use fusee_graph::{Graph, Op};

use super::Assigner;
use super::slots::Slot;
use crate::Step;
use crate::fuse::{Task, fuse, storage};
use crate::passes::is_control_flow;

/// The most trips of a round.
const MAX_PERIOD: usize = 4;

/// Trips after which every value is in the slot where it started.
pub(super) struct Round {
    pub period: u64,
    pub steps: Vec<Step>,
}

impl Assigner<'_> {
    /// A round of `body`, whose single trip would leave these values to be `copied`; `None` if that
    /// saves nothing.
    pub(super) fn round(
        &mut self,
        body: &Graph,
        tasks: &[Task],
        parameters: &[Slot],
        copied: &[bool],
    ) -> Option<Round> {
        let costly = self.large_among(body, copied);
        // Repeating nested control flow would make the plan grow exponentially with depth.
        if !costly.contains(&true) || body.nodes().iter().any(|node| is_control_flow(&node.op)) {
            return None;
        }
        self.rotate(body, parameters, &costly)
            .or_else(|| self.alternate(body, tasks, parameters, &costly))
    }

    /// For each result of `body`, whether it is `copied` and large.
    fn large_among(&self, body: &Graph, copied: &[bool]) -> Vec<bool> {
        let is_large = |value| body.ty(value).bytes() >= self.target.uncopied_bytes;
        copied.iter().zip(body.results()).map(|(&is, &value)| is && is_large(value)).collect()
    }

    /// A value that only moves to another position keeps its slot, and a new one takes the slot of
    /// the value that drops out, as in a recurrence on the last two states.
    fn rotate(&mut self, body: &Graph, parameters: &[Slot], costly: &[bool]) -> Option<Round> {
        // The position whose slot each result takes.
        let mut takes: Vec<usize> = (0..costly.len()).collect();
        let mut is_settled = vec![false; costly.len()];
        for position in (0..costly.len()).filter(|&position| costly[position]) {
            if let Some(from) = passed_on(body, position).filter(|&from| from < costly.len())
                && let Some(rival) = takes.iter().position(|&taken| taken == from)
                && !is_settled[rival]
            {
                takes.swap(position, rival);
                is_settled[position] = true;
            }
        }
        let next = |slots: &Vec<Slot>| Some(takes.iter().map(|&from| slots[from]).collect());
        let (carried, invariant) = parameters.split_at(costly.len());
        let states: Vec<Vec<Slot>> =
            std::iter::successors(Some(carried.to_vec()), next).take(MAX_PERIOD + 1).collect();
        let period = (1..=MAX_PERIOD).find(|&trips| states[trips] == carried).filter(|&n| n > 1)?;

        let taken = takes.iter().map(|&from| body.parameters()[from]);
        let replaces: Vec<_> = taken.zip(body.results().iter().copied()).collect();
        let (tasks, mut steps) = (fuse(body, &replaces, true, self.target), Vec::new());
        let count = |costly: &[bool]| costly.iter().filter(|&&is_costly| is_costly).count();
        let saves = self.lend(carried, |this| {
            states[..=period].windows(2).all(|pair| {
                let parameters = [&pair[0], invariant].concat();
                let (trip, copied) = this.run_into(body, &tasks, &parameters, &pair[1]);
                steps.extend(trip);
                count(&this.large_among(body, &copied)) < count(costly)
            })
        });
        saves.then_some(Round { period: period as u64, steps })
    }

    /// The first trip leaves the values that it computes in other slots, and the second brings them
    /// back.
    fn alternate(
        &mut self,
        body: &Graph,
        tasks: &[Task],
        parameters: &[Slot],
        costly: &[bool],
    ) -> Option<Round> {
        let (carried, mut others) = (&parameters[..costly.len()], parameters.to_vec());
        for position in (0..costly.len()).filter(|&position| costly[position]) {
            if passed_on(body, position).is_none() {
                others[position] = self.slots.fresh(self.slots.bytes(carried[position]));
            }
        }
        if others == parameters {
            return None;
        }
        let elsewhere = &others[..costly.len()];
        elsewhere.iter().for_each(|&slot| _ = self.slots.set_reserved(slot, true));
        Some(self.lend(carried, |this| {
            let (mut steps, _) = this.run_into(body, tasks, parameters, elsewhere);
            steps.extend(this.run_into(body, tasks, &others, carried).0);
            Round { period: 2, steps }
        }))
    }
}

/// The position of the parameter that is this result of `body`, if one is.
fn passed_on(body: &Graph, position: usize) -> Option<usize> {
    match body.node(storage(body, body.results()[position])).op {
        Op::Parameter(from, _) => Some(from),
        _ => None,
    }
}
