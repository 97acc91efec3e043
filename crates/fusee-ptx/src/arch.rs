//! The generations of cards, and what each can do.

use std::fmt;

use fusee_kernel::lane::Machine;

/// Lanes in a warp.
pub(crate) const WIDTH: u32 = 32;

/// The compute capability of a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Arch {
    major: u32,
    minor: u32,
}

impl Arch {
    /// Turing, the oldest generation supported.
    pub const SM_75: Arch = Arch { major: 7, minor: 5 };
    /// Ampere.
    pub const SM_80: Arch = Arch { major: 8, minor: 0 };
    /// Hopper.
    pub const SM_90: Arch = Arch { major: 9, minor: 0 };

    /// The card with this compute capability, or `None` if it is older than [`Arch::SM_75`].
    pub fn new(major: u32, minor: u32) -> Option<Arch> {
        Some(Arch { major, minor }).filter(|&arch| arch >= Arch::SM_75)
    }

    /// What the lane IR may assume of the card.
    pub fn machine(self) -> Machine {
        Machine { width: WIDTH, estimates: true, bfloat: self >= Arch::SM_80 }
    }

    /// The generation whose instructions we print for this card. Later cards assemble them too.
    pub(crate) fn dialect(self) -> Arch {
        [Arch::SM_90, Arch::SM_80].into_iter().find(|&arch| arch <= self).unwrap_or(Arch::SM_75)
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.major, self.minor)
    }
}
