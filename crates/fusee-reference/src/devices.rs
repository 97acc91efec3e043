//! Several devices that run one graph: a thread for each, and a channel from each to each.

use std::sync::mpsc::{Receiver, Sender, channel};

use fusee_graph::{DType, Error, Exchange, Graph, Literal, Result, Scalar, Type, ensure};

use crate::{Outside, Sums, interpret};

/// One device's ends of the channels, by the position of the other end.
pub(crate) struct Device {
    position: usize,
    outgoing: Vec<Sender<Literal>>,
    incoming: Vec<Receiver<Literal>>,
}

/// Each device's results of `graph`, given each device's arguments.
pub fn run_on_devices(graph: &Graph, args: &[Vec<Literal>]) -> Result<Vec<Vec<Literal>>> {
    let device = |position| Device { position, outgoing: Vec::new(), incoming: Vec::new() };
    let mut devices: Vec<Device> = (0..args.len()).map(device).collect();
    for from in 0..args.len() {
        for to in 0..args.len() {
            let (sender, receiver) = channel();
            devices[from].outgoing.push(sender);
            devices[to].incoming.push(receiver);
        }
    }
    std::thread::scope(|scope| {
        let start = |(device, args): (Device, &'_ Vec<Literal>)| {
            let args = args.clone();
            scope.spawn(move || {
                interpret(Sums::RoundedOnce, Outside::Devices(&device), graph, &args)
            })
        };
        let threads: Vec<_> = devices.into_iter().zip(args).map(start).collect();
        let ended = threads.into_iter().map(|thread| thread.join());
        ended.map(|end| end.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}

impl Device {
    /// The result, of type `ty`, of an exchange.
    pub fn exchange(&self, exchange: &Exchange, args: &[Literal], ty: &Type) -> Result<Literal> {
        let Exchange::Gather { groups } = exchange else {
            let rank = Scalar::from_int(DType::U32, self.position as i128);
            return Ok(Literal::from_fn(ty.clone(), |_| rank));
        };
        let count = self.outgoing.len();
        ensure!(groups.concat().len() == count, "{groups:?} are not groups of {count} devices");
        let members = || groups.iter().filter(|group| group.contains(&self.position)).flatten();
        let ended = |member| Error::invalid(format!("device {member} ended before an exchange"));
        for &member in members() {
            self.outgoing[member].send(args[0].clone()).map_err(|_| ended(member))?;
        }
        let mut bytes = Vec::with_capacity(ty.bytes());
        for &member in members() {
            bytes.extend(self.incoming[member].recv().map_err(|_| ended(member))?.bytes());
        }
        Literal::new(ty.clone(), bytes)
    }
}
