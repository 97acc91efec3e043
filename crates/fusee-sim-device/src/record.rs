//! Recordings, which run their nodes as far out of order as they may.

use fusee_plan::Step;
use fusee_runtime::{Address, Code, Node, Recorder, Recording, Result, Work};

use crate::code::SimulatedCode;

struct Recorded {
    code: SimulatedCode,
    nodes: Vec<Node>,
    stop: Address,
}

impl Recorder for SimulatedCode {
    fn can_record(&self, _: &Step) -> bool {
        true
    }

    fn plain_runs(&self) -> u32 {
        0
    }

    unsafe fn record(&self, nodes: &[Node], stop: Address) -> Result<Box<dyn Recording>> {
        Ok(Box::new(Recorded { code: self.clone(), nodes: nodes.to_vec(), stop }))
    }
}

impl Recording for Recorded {
    unsafe fn replay(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.list(&self.nodes) }
    }
}

// The addresses in the nodes that these methods are given must be valid.
impl Recorded {
    /// Always runs the last node that is ready, so that a missing edge gives a wrong result.
    unsafe fn list(&self, nodes: &[Node]) -> Result<()> {
        let mut done = vec![false; nodes.len()];
        while let Some(next) = (0..nodes.len())
            .rfind(|&next| !done[next] && nodes[next].after.iter().all(|&earlier| done[earlier]))
        {
            // SAFETY: the caller's promise.
            unsafe { self.work(&nodes[next].work)? };
            done[next] = true;
        }
        Ok(())
    }

    unsafe fn work(&self, work: &Work) -> Result<()> {
        // SAFETY: the caller's promise; the device's addresses are the host's.
        unsafe {
            let goes_on = || (self.stop as *const u32).read_volatile() == 0;
            match work {
                Work::Kernel { kernel, args } => {
                    self.code.kernel(*kernel, args, &mut |_| Ok(()))?
                }
                Work::Routine { routine, operands, results } => {
                    self.code.routine(*routine, operands, results)?
                }
                Work::Copies(copies) => copies.iter().rev().for_each(|copy| {
                    (copy.to as *mut u8).copy_from_nonoverlapping(copy.from as _, copy.bytes)
                }),
                Work::While { predicate, body } => {
                    while (*predicate as *const u8).read() != 0 && goes_on() {
                        self.list(body)?;
                    }
                }
                Work::Repeat { trips, body } => {
                    (0..*trips).take_while(|_| goes_on()).try_for_each(|_| self.list(body))?
                }
                Work::Case { index, branches } => {
                    let index = (*index as *const u32).read() as usize;
                    self.list(&branches[index.min(branches.len() - 1)])?
                }
            }
        }
        Ok(())
    }
}
