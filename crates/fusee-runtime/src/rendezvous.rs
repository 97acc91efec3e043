//! Where the devices of one launch meet, within one process.
//!
//! Each device has an inbox. Posting never blocks, and a message owns its bytes, so a device may
//! leave at any moment. Waiting ends with the message, or with the reason that it cannot come.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::{Error, Result, lock};

/// What one device gives to one exchange.
#[derive(Clone)]
pub(crate) struct Message {
    /// Which exchange of the program it is for.
    pub tag: usize,
    pub bytes: Arc<Vec<u8>>,
}

#[derive(Default)]
struct Member {
    /// With their senders, oldest first.
    inbox: VecDeque<(usize, Message)>,
    /// Whose message it is blocked on. The sender clears this.
    awaits: Option<usize>,
    /// Whether its own results no longer depend on the launch going on.
    is_indifferent: bool,
    /// How its call ended, if it has.
    outcome: Option<Result<()>>,
}

struct Rendezvous {
    members: Mutex<Vec<Member>>,
    /// One for each member.
    woken: Vec<Condvar>,
}

/// One device's part in a launch. Dropping it tells the others not to wait for that device.
pub(crate) struct Seat {
    rank: usize,
    shared: Arc<Rendezvous>,
}

impl Seat {
    /// The seats of a new launch on `count` devices, by rank.
    pub fn all(count: usize) -> Vec<Self> {
        let shared = Arc::new(Rendezvous {
            members: Mutex::new((0..count).map(|_| Member::default()).collect()),
            woken: (0..count).map(|_| Condvar::new()).collect(),
        });
        (0..count).map(|rank| Self { rank, shared: Arc::clone(&shared) }).collect()
    }

    /// Posts `message` to each of `ranks`.
    pub fn send(&self, ranks: &[usize], message: &Message) {
        let mut members = lock(&self.shared.members);
        for &rank in ranks {
            members[rank].inbox.push_back((self.rank, message.clone()));
            if members[rank].awaits.take_if(|awaited| *awaited == self.rank).is_some() {
                self.shared.woken[rank].notify_one();
            }
        }
    }

    /// Waits for the next message from `sender`, which must be for the exchange `tag`.
    pub fn receive(&self, sender: usize, tag: usize) -> Result<Arc<Vec<u8>>> {
        let diverged = |how: &str| {
            Error::invalid(format!(
                "the devices of a program took different paths: number {} waits in a collective \
                 for number {sender}, which {how}",
                self.rank
            ))
        };
        let mut members = lock(&self.shared.members);
        loop {
            let own = &mut members[self.rank];
            own.awaits = None;
            let position = own.inbox.iter().position(|(from, _)| *from == sender);
            match position.and_then(|position| own.inbox.remove(position)) {
                Some((_, message)) if message.tag == tag => return Ok(message.bytes),
                Some(_) => return Err(diverged("is in another")),
                None => {}
            }
            if let Some(outcome) = members[sender].outcome.clone() {
                return outcome.and(Err(diverged("has finished")));
            }
            // The device that would close a cycle never starts to wait, so every chain ends.
            let mut chain = std::iter::successors(Some(sender), |&rank| members[rank].awaits);
            if chain.any(|rank| rank == self.rank) {
                return Err(diverged("is in another"));
            }
            members[self.rank].awaits = Some(sender);
            let woken = self.shared.woken[self.rank].wait(members);
            members = woken.unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Says that nobody wants this device's results, and tells whether it must go on for others.
    pub fn is_needed_by_others(&self) -> bool {
        let mut members = lock(&self.shared.members);
        members[self.rank].is_indifferent = true;
        members.iter().any(|member| !member.is_indifferent)
    }

    /// Ends this device's part. Those that still need a message from it get its error.
    pub fn leave(&self, outcome: &Result<()>) {
        let mut members = lock(&self.shared.members);
        members[self.rank].outcome.get_or_insert_with(|| outcome.clone());
        members[self.rank].is_indifferent = true;
        for (member, woken) in members.iter_mut().zip(&self.shared.woken) {
            if member.awaits.take_if(|awaited| *awaited == self.rank).is_some() {
                woken.notify_one();
            }
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave(&Err(Error::internal("the program did not run on all of its devices")));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `work` gives on each of `count` threads. Each leaves with its outcome.
    fn launch(count: usize, work: impl Fn(&Seat) -> Result<()> + Sync) -> Vec<Result<()>> {
        let run = |seat: Seat| {
            let outcome = work(&seat);
            seat.leave(&outcome);
            outcome
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                Seat::all(count).into_iter().map(|seat| scope.spawn(|| run(seat))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }

    fn meet(seat: &Seat, group: &[usize], tag: usize) -> Result<()> {
        seat.send(group, &Message { tag, bytes: Arc::new(vec![seat.rank as u8, tag as u8]) });
        group.iter().try_for_each(|&rank| {
            seat.receive(rank, tag).map(|bytes| assert_eq!(*bytes, [rank as u8, tag as u8]))
        })
    }

    fn all_say(outcomes: &[Result<()>], words: &str) -> bool {
        outcomes.iter().all(|outcome| outcome.as_ref().is_err_and(|e| e.message().contains(words)))
    }

    #[test]
    fn messages_keep_their_order_while_groups_change() {
        let outcomes = launch(4, |seat| {
            (0..200).try_for_each(|tag| meet(seat, &[seat.rank, seat.rank ^ (1 + tag % 3)], tag))
        });
        assert!(outcomes.iter().all(Result::is_ok));
    }

    #[test]
    fn a_failure_reaches_all_that_depend_on_it() {
        let outcomes = launch(4, |seat| match seat.rank {
            0 => Err(Error::invalid("the cause")),
            rank => {
                meet(seat, &[rank, rank ^ 1], 0).and_then(|()| meet(seat, &[rank, rank ^ 2], 1))
            }
        });
        assert!(all_say(&outcomes, "the cause"));
    }

    #[test]
    fn a_device_that_never_starts_is_not_waited_for() {
        let first = Seat::all(2).remove(0);
        assert!(all_say(&[meet(&first, &[0, 1], 0)], "did not run"));
    }

    #[test]
    fn devices_that_take_different_paths_fail() {
        let mismatched = launch(2, |seat| meet(seat, &[0, 1], seat.rank));
        let cycle = launch(3, |seat| seat.receive((seat.rank + 1) % 3, 0).map(drop));
        let early = launch(2, |seat| if seat.rank == 0 { Ok(()) } else { meet(seat, &[0, 1], 0) });
        assert!(all_say(&[&mismatched, &cycle, &early[1..]].concat(), "different paths"));
    }

    #[test]
    fn a_launch_is_needed_until_no_device_is_wanted() {
        let seats = Seat::all(3);
        assert!(seats[0].is_needed_by_others());
        seats[1].leave(&Ok(()));
        assert!(!seats[2].is_needed_by_others() && !seats[0].is_needed_by_others());
    }
}
