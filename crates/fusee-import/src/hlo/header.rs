//! What comes before the computations: the module's attributes, and its tables of source lines.

use fusee_graph::Result;
use rustc_hash::FxHashMap;

use super::{Parser, tokens};
use crate::module::{Attribute, AttributeId, Place};
use crate::text::{Reader, Scanner};

/// A part of a parameter: its number, and the path to the part within its tuples.
pub(super) type Part = (i64, Vec<i64>);

#[derive(Default)]
pub(super) struct Header<'a> {
    pub name: Option<&'a str>,
    pub replicas: usize,
    pub partitions: usize,
    /// Each part that is given up, where that is said, and the path to the result that takes it.
    donations: Vec<(Part, Scanner<'a>, Option<Vec<i64>>)>,
    files: FxHashMap<i64, &'a str>,
    /// A file's id and a line.
    lines: FxHashMap<i64, (i64, i64)>,
    /// The id of each frame's line.
    frames: FxHashMap<i64, i64>,
}

impl<'a> Parser<'a> {
    pub(super) fn header(&mut self) -> Result<()> {
        if self.input.eat_word("HloModule") {
            self.header.name = Some(tokens::name(&mut self.input)?);
            self.input.eat(":");
            while self.input.eat(",") {
                self.module_attribute()?;
            }
        }
        while let table @ ("FileNames" | "FunctionNames" | "FileLocations" | "StackFrames") =
            self.input.peek_word()
        {
            self.input.word()?;
            while let Some(b'0'..=b'9') = self.input.peek() {
                self.table_entry(table)?;
            }
        }
        Ok(())
    }

    fn module_attribute(&mut self) -> Result<()> {
        let key = tokens::name(&mut self.input)?;
        self.input.expect("=")?;
        match key {
            "replica_count" => self.header.replicas = self.input.unsigned()?,
            "num_partitions" => self.header.partitions = self.input.unsigned()?,
            "input_output_alias" | "buffer_donor" => {
                let donations = self.list(["{", "}"], |parser| {
                    let start = parser.input;
                    let result = if key == "buffer_donor" { None } else { Some(parser.alias()?) };
                    Ok((parser.part()?, start, result))
                })?;
                self.header.donations.extend(donations);
            }
            // Arguments and results are row-major, whatever `entry_computation_layout` says.
            _ => tokens::skip_value(&mut self.input)?,
        }
        Ok(())
    }

    /// `{0, 1}:`, the path to a result that shares its buffer.
    pub(super) fn alias(&mut self) -> Result<Vec<i64>> {
        let path = self.integers(["{", "}"])?;
        self.input.expect(":").map(|()| path)
    }

    /// `(2, {0})`, perhaps with the kind of alias. The oldest text has the number alone.
    pub(super) fn part(&mut self) -> Result<Part> {
        if !self.input.eat("(") {
            return Ok((self.input.integer()?, Vec::new()));
        }
        let number = self.input.integer()?;
        self.input.expect(",")?;
        let path = self.integers(["{", "}"])?;
        if self.input.eat(",") {
            tokens::name(&mut self.input)?;
        }
        self.input.expect(")").map(|()| (number, path))
    }

    fn table_entry(&mut self, table: &str) -> Result<()> {
        let id = self.input.integer()?;
        if !self.input.at("{") {
            let name = tokens::raw_string(&mut self.input)?;
            self.header.files.extend((table == "FileNames").then_some((id, name)));
            return Ok(());
        }
        let [mut file, mut line, mut location] = [0; 3];
        self.record(|parser, key| {
            let value = parser.input.integer()?;
            match key {
                "file_name_id" => file = value,
                "line" => line = value,
                "file_location_id" => location = value,
                _ => {}
            }
            Ok(())
        })?;
        if table == "StackFrames" {
            self.header.frames.insert(id, location);
        } else {
            self.header.lines.insert(id, (file, line));
        }
        Ok(())
    }

    /// `{key=value key=value}`. `field` reads each value.
    pub(super) fn record(
        &mut self,
        mut field: impl FnMut(&mut Self, &'a str) -> Result<()>,
    ) -> Result<()> {
        self.input.expect("{")?;
        while !self.input.eat("}") {
            let key = tokens::name(&mut self.input)?;
            self.input.expect("=")?;
            field(self, key)?;
            self.input.eat(",");
        }
        Ok(())
    }

    /// The line of the user's source that an instruction's metadata names, if it names one.
    pub(super) fn metadata(&mut self) -> Result<Option<AttributeId>> {
        let (mut file, mut line) = (None, 0);
        self.record(|Parser { input, header, .. }, key| {
            match key {
                "source_file" => file = Some(tokens::raw_string(input)?),
                "source_line" => line = input.integer()?,
                "stack_frame_id" => {
                    let id = header.frames.get(&input.integer()?);
                    if let Some(place) = id.and_then(|id| header.lines.get(id)) {
                        (file, line) = (header.files.get(&place.0).copied(), place.1);
                    }
                }
                _ => tokens::skip_value(input)?,
            }
            Ok(())
        })?;
        let Some(key @ (file, line)) = file.zip(u32::try_from(line).ok()) else { return Ok(None) };
        if !self.places.contains_key(&key) {
            let file = self.add(Attribute::String(tokens::unescape(file)));
            let place = self.add(Attribute::Place(Place::Line { file, line }));
            self.places.insert(key, place);
        }
        Ok(self.places.get(&key).copied())
    }

    /// The `arg_attrs` of the entry function, which say what its caller gives up.
    pub(super) fn donations(&mut self, entry: usize) -> Result<AttributeId> {
        let result = self.computations[entry].result.clone();
        let parameters = self.tuple(self.computations[entry].parameters.clone())?;
        let mut arguments = vec![self.add(Attribute::Opaque); parameters.arrays.len()];
        for ((number, path), place, target) in std::mem::take(&mut self.header.donations) {
            let missing = |what| place.error(format_args!("the entry has no such {what}"));
            let given = parameters.reach(&[&[number], &path[..]].concat());
            let given = given.ok_or_else(|| missing("parameter"))?;
            let taken = target.map(|path| result.reach(&path).ok_or_else(|| missing("result")));
            let mut taken = taken.transpose()?.unwrap_or_default();
            self.spend(given.len())?;
            for argument in given {
                // XLA lets a buffer change its type. Here it is then free for any result.
                let same = |&r: &usize| result.arrays[r].ty == parameters.arrays[argument].ty;
                let (key, value) = match taken.next().filter(same) {
                    Some(result) => ("tf.aliasing_output", result as i64),
                    None => ("jax.buffer_donor", 1),
                };
                let pair = (self.add_string(key), self.add_integer(value));
                arguments[argument] = self.add(Attribute::Dictionary(vec![pair]));
            }
        }
        Ok(self.add(Attribute::Array(arguments)))
    }
}
