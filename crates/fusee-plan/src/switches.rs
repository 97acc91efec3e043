//! Turns optional rewrites off, by pass or by count, so that a wrong result can be traced to one.
//!
//! Rules call each other freely and take no context, so the switches belong to the thread.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::str::FromStr;

use fusee_graph::{Error, Location, Op, Result};

macro_rules! passes {
    ($($(#[$doc:meta])* $pass:ident = $name:literal,)*) => {
        /// A pass without which every program still compiles.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Optional {
            $($(#[$doc])* $pass,)*
        }

        impl Optional {
            /// Every pass, with its name, in the order in which they run.
            pub const ALL: &[(Optional, &str)] = &[$((Optional::$pass, $name),)*];
        }
    };
}

passes! {
    /// Folds constants and applies identities.
    Arithmetic = "arithmetic",
    /// Moves batch axes and products out of loops, and makes loops over blocks of rows.
    Loops = "loops",
    /// Respells idioms.
    Idioms = "idioms",
    /// Puts channels last around convolutions.
    Layouts = "layouts",
    /// Makes sweeps.
    Attention = "attention",
    /// Packs a product's operand before a loop.
    Packing = "packing",
    /// Folds what follows a product into it.
    Epilogues = "epilogues",
    /// Joins multiplications and additions.
    Contraction = "contraction",
    /// Lets stored values share a kernel.
    Merging = "merging",
    /// Turns loops into single kernels.
    Residence = "residence",
}

impl fmt::Display for Optional {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Optional::ALL[*self as usize].1)
    }
}

impl FromStr for Optional {
    type Err = Error;

    fn from_str(name: &str) -> Result<Optional> {
        let known = Optional::ALL.iter().find(|pass| pass.1 == name).map(|pass| pass.0);
        known.ok_or_else(|| {
            let names: Vec<_> = Optional::ALL.iter().map(|pass| pass.1).collect();
            Error::invalid(format!("`{name}` is not one of the passes {}", names.join(", ")))
        })
    }
}

/// One thing that an optional pass did.
#[derive(Clone, Debug)]
pub struct Rewrite {
    /// Which pass.
    pub pass: Optional,
    /// The name of the operation that it changed.
    pub operation: &'static str,
    /// The user's line for that.
    pub location: Location,
}

thread_local! {
    /// A bit for each pass that is off.
    static DISABLED: Cell<u32> = const { Cell::new(0) };
    /// The most rewrites that may be made, and those made so far.
    static LIMITED: RefCell<Option<(usize, Vec<Rewrite>)>> = const { RefCell::new(None) };
}

/// Runs `work`, in which the planner leaves out these passes.
pub fn without<T>(passes: &[Optional], work: impl FnOnce() -> T) -> T {
    struct Restore(u32);
    impl Drop for Restore {
        fn drop(&mut self) {
            DISABLED.set(self.0);
        }
    }
    let outer = Restore(DISABLED.get());
    DISABLED.set(passes.iter().fold(outer.0, |bits, &pass| bits | 1 << pass as u32));
    work()
}

/// Runs `work`, in which the planner makes only its first `most` optional rewrites, and lists them.
pub fn limited_to<T>(most: usize, work: impl FnOnce() -> T) -> (T, Vec<Rewrite>) {
    struct Lift;
    impl Drop for Lift {
        fn drop(&mut self) {
            LIMITED.set(None);
        }
    }
    LIMITED.set(Some((most, Vec::new())));
    let (_lift, outcome) = (Lift, work());
    (outcome, LIMITED.take().map(|(_, made)| made).unwrap_or_default())
}

impl Optional {
    /// Whether the pass may make a rewrite that it has found, of `op` at `location`.
    pub(crate) fn may_change(self, op: &Op, location: &Location) -> bool {
        self.may_change_named(op.name(), location)
    }

    /// The same for something that is no longer an operation.
    pub(crate) fn may_change_named(self, operation: &'static str, location: &Location) -> bool {
        DISABLED.get() & 1 << self as u32 == 0
            && LIMITED.with_borrow_mut(|limited| match limited {
                Some((most, made)) if made.len() >= *most => false,
                Some((_, made)) => {
                    made.push(Rewrite { pass: self, operation, location: location.clone() });
                    true
                }
                None => true,
            })
    }
}
