//! Versions of tools, and which assemblers are known to be wrong.

use std::fmt;

use fusee_ptx::Arch;

/// A major version, a minor version and a build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

/// What is wrong with an assembler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// It cannot read our PTX, or is faulty on every card.
    Unusable(&'static str),
    /// It gets rare cases wrong.
    Suspect(&'static str),
}

impl Version {
    /// Finds `V13.0.88`, or LLVM's `version 19.1.7`, in what a tool says of itself.
    pub(crate) fn within(text: &str) -> Option<Version> {
        text.split_whitespace().find_map(|word| {
            let mut numbers = word.trim_start_matches('V').split(['.', '-', '+', 'g']);
            let mut next = || numbers.next()?.parse().ok();
            Some(Version(next()?, next()?, next()?))
        })
    }

    /// What is known against the assembler of this release of CUDA, on the card `arch`.
    pub fn flaw(self, arch: Arch) -> Option<Flaw> {
        if self < Version(12, 1, 0) {
            Some(Flaw::Unusable("is too old for Fusee's PTX, which needs CUDA 12.1"))
        } else if self == Version(12, 3, 103) {
            Some(Flaw::Unusable("is known to miscompile"))
        } else if self < Version(12, 6, 85) && arch >= Arch::SM_90 {
            Some(Flaw::Suspect(
                "may miscompile clamps for Hopper and later cards, which CUDA 12.6.3 corrected",
            ))
        } else {
            None
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Flaw::Unusable(why) | Flaw::Suspect(why)) = self;
        f.write_str(why)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_found_among_other_numbers() {
        let nvidia = "Copyright (c) 2005-2025\nCuda compilation tools, release 13.0, V13.0.88\n";
        assert_eq!(Version::within(nvidia), Some(Version(13, 0, 88)));
        assert_eq!(Version::within("AMD bundler version 18.0.0git (x)"), Some(Version(18, 0, 0)));
        assert_eq!(Version::within("no such option"), None);
    }

    #[test]
    fn a_flaw_depends_on_the_release_and_the_card() {
        assert!(matches!(Version(12, 0, 140).flaw(Arch::SM_75), Some(Flaw::Unusable(_))));
        assert!(matches!(Version(12, 3, 103).flaw(Arch::SM_80), Some(Flaw::Unusable(_))));
        assert!(matches!(Version(12, 6, 77).flaw(Arch::SM_90), Some(Flaw::Suspect(_))));
        assert_eq!(Version(12, 6, 77).flaw(Arch::SM_80), None);
        assert_eq!(Version(12, 6, 85).flaw(Arch::SM_90), None);
    }
}
