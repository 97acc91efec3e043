//! The instruction sets of this kind of processor, and which of them it has.

use fusee_native::Isa;
use fusee_runtime::{Error, ErrorKind, Result};

/// An instruction set that kernels can be made for.
struct Level {
    isa: Isa,
    /// Its name in the settings, and in messages.
    name: &'static str,
    title: &'static str,
    /// The features that it needs besides those of the levels before it.
    needs: &'static [Feature],
}

/// A feature's name, and whether this processor has it.
type Feature = (&'static str, fn() -> bool);

macro_rules! features {
    ($detected:ident: $($name:tt)*) => { &[$(($name, || std::arch::$detected!($name))),*] };
}

/// The narrowest comes first.
#[cfg(target_arch = "x86_64")]
const LEVELS: &[Level] = &[
    Level {
        isa: Isa::Avx2,
        name: "avx2",
        title: "AVX2",
        needs: features!(is_x86_feature_detected: "avx2" "fma" "f16c" "bmi1" "bmi2" "lzcnt" "popcnt"),
    },
    Level {
        isa: Isa::Avx512,
        name: "avx512",
        title: "AVX-512",
        needs: features!(is_x86_feature_detected: "avx512f" "avx512vl" "avx512bw" "avx512dq" "avx512cd"),
    },
];
#[cfg(target_arch = "aarch64")]
const LEVELS: &[Level] = &[Level {
    isa: Isa::Neon,
    name: "neon",
    title: "NEON",
    needs: features!(is_aarch64_feature_detected: "neon"),
}];

/// The features that no level needs, but that routines use if they are there.
#[cfg(target_arch = "x86_64")]
const EXTRAS: &[Feature] = features!(is_x86_feature_detected: "avx512bf16");
#[cfg(target_arch = "aarch64")]
const EXTRAS: &[Feature] = &[];

fn needed_features() -> impl Iterator<Item = &'static Feature> {
    LEVELS.iter().flat_map(|level| level.needs)
}

/// Every feature that matters to speed, and whether this processor has it.
pub fn known_features() -> impl Iterator<Item = (&'static str, bool)> {
    needed_features().chain(EXTRAS).map(|&(name, detect)| (name, detect()))
}

/// The features of this processor that generated code can use.
pub fn features() -> Vec<&'static str> {
    needed_features().filter_map(|&(name, detect)| detect().then_some(name)).collect()
}

/// The instruction set that has this name, or else the widest that this processor has.
pub fn instruction_set(name: Option<&str>) -> Result<Isa> {
    choose(name, LEVELS)
}

fn choose(name: Option<&str>, levels: &[Level]) -> Result<Isa> {
    let missing = |level: usize| -> Vec<&str> {
        let needs = levels[..=level].iter().flat_map(|level| level.needs);
        needs.filter(|(_, detect)| !detect()).map(|&(name, _)| name).collect()
    };
    let level = match name {
        None => (0..levels.len()).rfind(|&level| missing(level).is_empty()).unwrap_or(0),
        Some(name) => {
            let is_named = |level: &Level| level.name.eq_ignore_ascii_case(name);
            levels.iter().position(is_named).ok_or_else(|| {
                let names = Vec::from_iter(levels.iter().map(|level| level.name)).join(" or ");
                Error::invalid(format!("the CPU instruction set must be {names}, not `{name}`"))
            })?
        }
    };
    let (Level { isa, title, .. }, missing) = (&levels[level], missing(level).join(", "));
    if missing.is_empty() {
        return Ok(*isa);
    }
    let message =
        format!("Fusee's {title} code cannot run on this processor, which lacks {missing}");
    Err(Error::new(ErrorKind::Unavailable, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRESENT: &[Feature] = &[("here", || true)];
    const ABSENT: &[Feature] = &[("one", || false), ("here", || true), ("two", || false)];

    fn levels(narrow: &'static [Feature], wide: &'static [Feature]) -> [Level; 2] {
        [(Isa::Avx2, "avx2", narrow), (Isa::Avx512, "avx512", wide)]
            .map(|(isa, name, needs)| Level { isa, name, title: name, needs })
    }

    #[test]
    fn takes_the_widest_unless_told() {
        assert_eq!(choose(None, &levels(PRESENT, PRESENT)).unwrap(), Isa::Avx512);
        assert_eq!(choose(Some("AVX2"), &levels(PRESENT, PRESENT)).unwrap(), Isa::Avx2);
        assert_eq!(choose(None, &levels(PRESENT, ABSENT)).unwrap(), Isa::Avx2);
    }

    #[test]
    fn refusals_name_their_cause() {
        let refusal = |name, levels: [Level; 2]| choose(name, &levels).unwrap_err().to_string();
        assert!(refusal(None, levels(ABSENT, PRESENT)).ends_with("lacks one, two"));
        assert!(refusal(Some("avx512"), levels(PRESENT, ABSENT)).ends_with("lacks one, two"));
        let unknown = refusal(Some("sse"), levels(PRESENT, PRESENT));
        assert!(unknown.ends_with("must be avx2 or avx512, not `sse`"));
    }
}
