//! The generations of cards, and what each can do.

use std::fmt;
use std::str::FromStr;

use fusee_kernel::lane::Machine;

/// Lanes in a warp.
pub(crate) const WIDTH: u32 = 32;

/// The most shared memory that a kernel may declare. More is given to it at its launch.
pub const STATIC_SHARED: u32 = 48 << 10;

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

    /// The compute capability as one number, such as 90.
    pub fn number(self) -> u32 {
        self.major * 10 + self.minor
    }

    /// The major and the minor compute capability.
    pub fn capability(self) -> (u32, u32) {
        (self.major, self.minor)
    }

    /// The most shared memory that one block may have, in bytes.
    pub fn shared_bytes(self) -> u32 {
        match (self.major, self.minor) {
            (7, _) => 64 << 10,
            (8, 0 | 7) => 163 << 10,
            (9..=11, _) => 227 << 10,
            _ => 99 << 10,
        }
    }

    /// The card with this one's instructions whose PTX every later card can assemble and launch.
    pub fn portable(self) -> Arch {
        match self.major {
            7 => self,
            8 => Arch { major: 8, minor: 6 },
            _ => Arch { major: 12, minor: 0 },
        }
    }

    /// What the lane IR may assume of the card.
    pub fn machine(self) -> Machine {
        Machine { width: WIDTH, estimates: true, bfloat: self >= Arch::SM_80 }
    }

    /// Whether a kernel may be started while those before it still run.
    pub fn starts_kernels_early(self) -> bool {
        self >= Arch::SM_90
    }

    /// What every entry does first: it waits for the kernels before it, and lets the next start.
    pub(crate) fn kernel_start(self) -> &'static str {
        match self.starts_kernels_early() {
            true => "\tgriddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;\n",
            false => "",
        }
    }

    /// The generation whose instructions we print for this card. Later cards assemble them too.
    pub(crate) fn dialect(self) -> Arch {
        [Arch::SM_90, Arch::SM_80].into_iter().find(|&arch| arch <= self).unwrap_or(Arch::SM_75)
    }
}

impl FromStr for Arch {
    type Err = String;

    fn from_str(name: &str) -> Result<Arch, String> {
        let number = name.strip_prefix("sm_").and_then(|number| number.parse::<u16>().ok());
        let arch = number.map(u32::from).and_then(|number| Arch::new(number / 10, number % 10));
        arch.ok_or_else(|| format!("`{name}` is not an architecture from sm_75 on, such as sm_90"))
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.major, self.minor)
    }
}
