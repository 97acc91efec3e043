//! Splits a module into kernels and statements, and resolves the names in them.

use rustc_hash::FxHashMap;

use crate::{Fault, Kernel, Problem, WIDTH, decode};

/// The most static shared memory that a block may have.
const SHARED_LIMIT: usize = 48 * 1024;

const DYNAMIC: &str = ".extern .shared .align 1024 .b8 scratch[]; // ";

/// The most 64-bit parameters that a kernel may have.
const PARAMETER_LIMIT: usize = 4095;

/// One row of a warp's register file. Every operand is one, so instructions treat them alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    Register,
    Immediate(u64),
    Parameter(usize),
    Thread,
    Block,
}

/// The names that a kernel's instructions may use.
#[derive(Default)]
pub struct Names<'a> {
    slots: Vec<Slot>,
    /// The first slot and the number of registers with each prefix.
    registers: FxHashMap<&'a str, (usize, usize)>,
    inputs: FxHashMap<Slot, usize>,
    labels: FxHashMap<&'a str, usize>,
    parameters: Vec<&'a str>,
    /// The name and size of the one shared array.
    shared: Option<(&'a str, usize)>,
    is_dynamic: bool,
}

impl<'a> Names<'a> {
    pub fn register(&self, text: &str) -> Option<usize> {
        let prefix = text.trim_end_matches(|c: char| c.is_ascii_digit());
        let (&(first, count), number) = (self.registers.get(prefix)?, &text[prefix.len()..]);
        number.parse().ok().filter(|&number: &usize| number < count).map(|number| first + number)
    }

    /// The slot of a register, an immediate, a special register or the shared array's address.
    pub fn value(&mut self, text: &str) -> Option<usize> {
        let input = match text {
            "%tid.x" => Slot::Thread,
            "%ctaid.x" => Slot::Block,
            _ if text.starts_with('%') => return self.register(text),
            _ if self.shared.is_some_and(|(name, _)| name == text) => Slot::Immediate(0),
            _ => Slot::Immediate(literal(text)?),
        };
        Some(self.input(input))
    }

    pub fn parameter(&mut self, name: &str) -> Option<usize> {
        let position = self.parameters.iter().position(|&known| known == name)?;
        Some(self.input(Slot::Parameter(position)))
    }

    pub fn label(&self, name: &str) -> Option<usize> {
        self.labels.get(name).copied()
    }

    pub fn input(&mut self, input: Slot) -> usize {
        *self.inputs.entry(input).or_insert_with(|| {
            self.slots.push(input);
            self.slots.len() - 1
        })
    }

    fn declare(&mut self, directive: &'a str) -> Option<()> {
        match directive.split_whitespace().collect::<Vec<_>>()[..] {
            [".reg", _, family] => {
                let (prefix, count) = family.strip_suffix('>')?.split_once('<')?;
                let (first, count) = (self.slots.len(), count.parse().ok()?);
                self.registers.insert(prefix, (first, count));
                self.slots.resize(first + count, Slot::Register);
            }
            [".shared", ".align", _, ".b8", array] if self.shared.is_none() => {
                let (name, bytes) = array.strip_suffix(']')?.split_once('[')?;
                self.shared = Some((name, bytes.parse().ok()?));
            }
            [".dynamic", bytes] => {
                (self.shared, self.is_dynamic) = (Some(("scratch", bytes.parse().ok()?)), true);
            }
            [".pragma", _] => {}
            _ => return None,
        }
        Some(())
    }
}

/// The bits of an integer or a float.
pub fn literal(text: &str) -> Option<u64> {
    match text.split_at_checked(2) {
        Some(("0x" | "0f" | "0d", digits)) => u64::from_str_radix(digits, 16).ok(),
        _ => text.parse::<i64>().ok().map(|value| value as u64),
    }
}

pub fn module(text: &str) -> Result<Vec<Kernel>, Fault> {
    // Shared memory that is given at the launch is declared before its entry, with its size in a
    // comment.
    let text = text.split(DYNAMIC).enumerate().map(|(at, piece)| match piece.split_once('\n') {
        Some((bytes, rest)) if at > 0 => rest.replacen('{', &format!("{{ .dynamic {bytes};"), 1),
        _ => piece.to_owned(),
    });
    let text: String = text.collect();
    let lines = text.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code));
    let text = lines.collect::<Vec<_>>().join("\n");
    let mut pieces = text.split(".visible .entry ");
    let header = pieces.next().unwrap_or_default();
    match header.split_whitespace().collect::<Vec<_>>()[..] {
        [".version", _, ".target", _, ".address_size", "64"] => {}
        _ => return Err(Fault { problem: Problem::syntax(header), place: "the header".into() }),
    }
    let place = |entry: &str| entry.split('(').next().unwrap_or_default().to_owned();
    pieces
        .map(|entry| kernel(entry).map_err(|problem| Fault { problem, place: place(entry) }))
        .collect()
}

/// The name, the names of the parameters, the threads of a block and the body.
fn outline(entry: &str) -> Option<(&str, Vec<&str>, u32, &str)> {
    let (name, rest) = entry.split_once('(')?;
    let (parameters, rest) = rest.split_once(')')?;
    let (directives, body) = rest.split_once('{')?;
    let parameters = parameters.split(',').map(str::trim).filter(|text| !text.is_empty());
    let parameters =
        parameters.map(|text| text.strip_prefix(".param .u64 ")).collect::<Option<_>>();
    let threads = directives.trim().strip_prefix(".reqntid ")?.parse().ok()?;
    Some((name.trim(), parameters?, threads, body.trim_end().strip_suffix('}')?))
}

fn kernel(entry: &str) -> Result<Kernel, Problem> {
    let (name, parameters, threads, body) = outline(entry).ok_or_else(|| Problem::syntax(entry))?;
    let mut names = Names { parameters, ..Names::default() };
    let mut source = Vec::new();
    for mut statement in body.split(';').map(str::trim) {
        // An opcode may hold colons too, but only after a dot.
        while let Some((label, rest)) = statement.split_once(':').filter(|s| !s.0.contains('.')) {
            names.labels.insert(label, source.len());
            statement = rest.trim_start();
        }
        if statement.starts_with('.') {
            names.declare(statement).ok_or_else(|| Problem::syntax(statement))?;
        } else if !statement.is_empty() {
            source.push(statement.to_owned());
        }
    }
    let decode =
        |text: &String| decode::instruction(text, &mut names).ok_or_else(|| Problem::syntax(text));
    let code = source.iter().map(decode).collect::<Result<_, _>>()?;

    let (parameters, shared_bytes) =
        (names.parameters.len(), names.shared.map_or(0, |array| array.1));
    if shared_bytes > SHARED_LIMIT && !names.is_dynamic {
        return Err(Problem::Limit("a block has over 48 KiB of shared memory"));
    }
    if parameters > PARAMETER_LIMIT {
        return Err(Problem::Limit("the kernel has too many parameters"));
    }
    if !(1..=1024).contains(&threads) || !threads.is_multiple_of(WIDTH as u32) {
        return Err(Problem::Limit("a block is not 1 to 32 whole warps"));
    }
    let (name, slots) = (name.to_owned(), names.slots);
    Ok(Kernel { name, parameters, threads, shared_bytes, slots, code, source })
}
