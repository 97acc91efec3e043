//! Where a program runs and where its tensors lie, in XLA's protocol buffers.

use fusee::internal::{Error, Result, Sharding};

use crate::protobuf::{Field, Message, each_field};

/// What `CompileOptionsProto` says about devices. The rest is meant for XLA, and is ignored.
#[derive(Debug, PartialEq)]
pub struct Placement {
    pub replicas: usize,
    pub partitions: usize,
    /// By position: all the partitions of the first replica, then those of the second, and so on.
    pub device_ids: Vec<u64>,
}

impl Placement {
    /// Reads `options`, for a client that has `available` devices. A program for one, which is
    /// assigned none, gets the device `own`.
    pub fn read(options: &[u8], available: usize, own: u64) -> Result<Self> {
        let (mut replicas, mut partitions, mut assigned) = (1, 1, Vec::new());
        let mut assign = |number, field: Field| {
            if number == 1 { field.numbers(&mut assigned) } else { Some(()) }
        };
        let known = each_field(options, &[3], &mut |number, field| {
            match (number, field) {
                (4, Field::Number(count)) => replicas = count.max(1) as usize,
                (5, Field::Number(count)) => partitions = count.max(1) as usize,
                (9, Field::Bytes(assignment)) => each_field(assignment, &[3], &mut assign)?,
                _ => {}
            }
            Some(())
        });
        known.ok_or_else(|| Error::invalid("the compile options are damaged"))?;

        let count = replicas.saturating_mul(partitions);
        let refuse =
            |why| Err(Error::invalid(format!("the program spans {count} devices, but {why}")));
        if count > available {
            return refuse(format!("there are {available}"));
        }
        // An assignment lists all the replicas of one partition together.
        let listed =
            |position: usize| assigned[position % partitions * replicas + position / partitions];
        let device_ids = match assigned.len() {
            0 if count == 1 => vec![own],
            0 => (0..count as u64).collect(),
            len if len == count => (0..count).map(listed).collect(),
            len => return refuse(format!("is assigned {len}")),
        };
        Ok(Self { replicas, partitions, device_ids })
    }

    /// The replica and the partition at each position.
    pub fn logical_ids(&self) -> Vec<[i32; 2]> {
        let ids = |position: usize| [position / self.partitions, position % self.partitions];
        (0..self.device_ids.len()).map(|position| ids(position).map(|id| id as i32)).collect()
    }

    /// The `DeviceAssignmentProto`.
    pub fn assignment(&self) -> Message {
        let counts =
            Message::default().number(1, self.replicas as u64).number(2, self.partitions as u64);
        (0..self.partitions).fold(counts, |message, partition| {
            let ids = self.device_ids[partition..].iter().step_by(self.partitions).copied();
            message.message(3, Message::default().numbers(1, ids))
        })
    }
}

/// The `OpSharding` of a tensor that lies across this many `devices`.
pub fn op_sharding(sharding: &Sharding, devices: usize) -> Message {
    const REPLICATED: u64 = 0;
    const TILED: u64 = 3;
    const UNREDUCED: u64 = 6;
    if sharding.is_whole() {
        return Message::default().number(1, REPLICATED);
    }
    let copies = Some(sharding.copies(devices)).filter(|&copies| copies > 1);
    let terms = sharding.unreduced.iter().map(|axis| axis.size).reduce(|a, b| a * b);
    let counts = sharding.tile_counts().into_iter().chain(copies).chain(terms);
    let tiled = Message::default()
        .number(1, TILED)
        .numbers(3, counts.map(|count| count as u64))
        .numbers(4, sharding.device_order(devices).into_iter().map(|position| position as u64));
    match terms {
        None => tiled.number(6, copies.is_some().into()),
        Some(_) => tiled.numbers(8, copies.map(|_| REPLICATED).into_iter().chain([UNREDUCED])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assignment_reads_back_and_a_cut_one_is_refused() {
        let placement =
            Placement { replicas: 2, partitions: 3, device_ids: vec![300, 1, 2, 5, 4, 3] };
        let build = Message::default().number(4, 2).number(5, 3).message(9, placement.assignment());
        let options = Message::default().message(3, build).0;
        assert_eq!(Placement::read(&options, 6, 0).unwrap(), placement);
        assert_eq!(placement.logical_ids()[2..4], [[0, 2], [1, 0]]);
        assert!(Placement::read(&options, 5, 0).is_err());
        assert!((1..options.len()).all(|len| Placement::read(&options[..len], 6, 0).is_err()));
    }
}
