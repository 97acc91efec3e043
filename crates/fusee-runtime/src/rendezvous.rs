//! Where the devices of one launch meet, within one process.
//!
//! Each device has an inbox. Posting never blocks, and a message owns its bytes or holds a loan that
//! can be ended, so a device may leave at any moment. Waiting ends with the message, or with the
//! reason that it cannot come.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError, RwLock};

use crate::{Address, Error, Result, lock};

/// What a message is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tag {
    /// One exchange of the program. Devices meet in these in the same order.
    Step(usize),
    /// A channel of the program. It keeps its own order.
    Channel(u64),
}

/// What one device gives to another.
#[derive(Clone)]
pub(crate) enum Message {
    Bytes(Arc<Vec<u8>>),
    /// The sender's own memory, from this offset.
    Lent(Arc<Loan>, usize),
    /// Only that the sender has come this far.
    Signal,
}

/// Memory that others may read for as long as its [`Lender`] lives.
pub(crate) struct Loan(RwLock<Option<Address>>);

/// Dropping it waits for the reads in progress, and forbids further ones.
pub(crate) struct Lender(Arc<Loan>);

impl Loan {
    pub fn of(address: Address) -> Lender {
        Lender(Arc::new(Loan(RwLock::new(Some(address)))))
    }

    /// Calls `read` with the address, unless the loan has ended.
    pub fn read<T>(&self, read: impl FnOnce(Address) -> T) -> Option<T> {
        let address = self.0.read().unwrap_or_else(PoisonError::into_inner);
        address.map(read)
    }
}

impl Lender {
    pub fn share(&self) -> Arc<Loan> {
        Arc::clone(&self.0)
    }
}

impl Drop for Lender {
    fn drop(&mut self) {
        *self.0.0.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

#[derive(Default)]
struct Member {
    /// With their senders, oldest first.
    inbox: VecDeque<(usize, Tag, Message)>,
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
    /// The seats at `ranks` of a new launch on `count` devices. The others are in other processes,
    /// and are taken to need the launch to its end.
    pub fn all(count: usize, ranks: impl Iterator<Item = usize>) -> Vec<Self> {
        let shared = Arc::new(Rendezvous {
            members: Mutex::new((0..count).map(|_| Member::default()).collect()),
            woken: (0..count).map(|_| Condvar::new()).collect(),
        });
        ranks.map(|rank| Self { rank, shared: Arc::clone(&shared) }).collect()
    }

    /// Posts `message` to the device at `rank`.
    pub fn send(&self, rank: usize, tag: Tag, message: Message) {
        let mut members = lock(&self.shared.members);
        members[rank].inbox.push_back((self.rank, tag, message));
        if members[rank].awaits.take_if(|awaited| *awaited == self.rank).is_some() {
            drop(members);
            self.shared.woken[rank].notify_one();
        }
    }

    /// Why `sender`, which has given up the exchange `tag`, did so.
    pub fn failure_of(&self, sender: usize, tag: Tag) -> Error {
        loop {
            if let Err(error) = self.receive(sender, tag) {
                return error;
            }
        }
    }

    /// Waits for the next message from `sender` on a channel, or else for the next that is on none,
    /// which must be for the exchange `tag`.
    pub fn receive(&self, sender: usize, tag: Tag) -> Result<Message> {
        let competes = |other| other == tag || matches!((other, tag), (Tag::Step(_), Tag::Step(_)));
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
            let position =
                own.inbox.iter().position(|&(from, on, _)| from == sender && competes(on));
            match position.and_then(|position| own.inbox.remove(position)) {
                Some((_, on, message)) if on == tag => return Ok(message),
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
            let threads: Vec<_> = Seat::all(count, 0..count)
                .into_iter()
                .map(|seat| scope.spawn(|| run(seat)))
                .collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }

    fn meet(seat: &Seat, group: &[usize], tag: usize) -> Result<()> {
        let message = Message::Bytes(Arc::new(vec![seat.rank as u8, tag as u8]));
        group.iter().for_each(|&rank| seat.send(rank, Tag::Step(tag), message.clone()));
        group.iter().try_for_each(|&rank| {
            let message = seat.receive(rank, Tag::Step(tag))?;
            assert!(matches!(message, Message::Bytes(bytes) if *bytes == [rank as u8, tag as u8]));
            Ok(())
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
        let first = Seat::all(2, 0..2).remove(0);
        assert!(all_say(&[meet(&first, &[0, 1], 0)], "did not run"));
    }

    #[test]
    fn devices_that_take_different_paths_fail() {
        let mismatched = launch(2, |seat| meet(seat, &[0, 1], seat.rank));
        let cycle = launch(3, |seat| seat.receive((seat.rank + 1) % 3, Tag::Step(0)).map(drop));
        let early = launch(2, |seat| if seat.rank == 0 { Ok(()) } else { meet(seat, &[0, 1], 0) });
        assert!(all_say(&[&mismatched, &cycle, &early[1..]].concat(), "different paths"));
    }

    #[test]
    fn a_channel_keeps_an_order_of_its_own() {
        let outcomes = launch(2, |seat| {
            seat.send(1 - seat.rank, Tag::Channel(7), Message::Signal);
            meet(seat, &[0, 1], 0)?;
            seat.receive(1 - seat.rank, Tag::Channel(7)).map(drop)
        });
        assert!(outcomes.iter().all(Result::is_ok));
    }

    #[test]
    fn a_loan_ends_with_its_lender() {
        let lender = Loan::of(64);
        let loan = lender.share();
        assert_eq!(loan.read(|address| address), Some(64));
        drop(lender);
        assert_eq!(loan.read(|address| address), None);
    }

    #[test]
    fn a_launch_is_needed_until_no_device_is_wanted() {
        let seats = Seat::all(3, 0..3);
        assert!(seats[0].is_needed_by_others());
        seats[1].leave(&Ok(()));
        assert!(!seats[2].is_needed_by_others() && !seats[0].is_needed_by_others());
    }
}
