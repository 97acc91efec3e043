//! Several devices that run one graph: a thread for each, and a channel from each to each.

use std::cell::RefCell;
use std::sync::mpsc::{Receiver, Sender, channel};

use fusee_graph::{DType, Error, Exchange, Graph, Literal, Result, Scalar, Type, ensure};

use crate::{Outside, Sums, interpret};

/// Bytes on their way, with the program's channel if they are on one.
type Piece = (Option<u64>, Vec<u8>);

/// One device's ends of the channels, by the position of the other end.
pub(crate) struct Device {
    position: usize,
    outgoing: Vec<Sender<Piece>>,
    incoming: Vec<Receiver<Piece>>,
    /// Pieces that came before their turn, with their senders.
    early: RefCell<Vec<(usize, Piece)>>,
}

/// Each device's results of `graph`, given each device's arguments.
pub fn run_on_devices(graph: &Graph, args: &[Vec<Literal>]) -> Result<Vec<Vec<Literal>>> {
    let device = |position| Device {
        position,
        outgoing: Vec::new(),
        incoming: Vec::new(),
        early: RefCell::default(),
    };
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
        let [operand] = args else {
            let rank = Scalar::from_int(DType::U32, self.position as i128);
            return Ok(Literal::from_fn(ty.clone(), |_| rank));
        };
        let count = self.outgoing.len();
        ensure!(exchange.suits(count), "{exchange:?} is not for {count} devices");
        let routes = exchange.routes(self.position, operand.bytes().len());
        let channel = exchange.channel().map(|channel| channel.number);
        let piece = |offset: usize| &operand.bytes()[offset..][..routes.bytes];
        for &(peer, offset) in &routes.sends {
            // A device that has ended needs nothing more.
            let _ = self.outgoing[peer].send((channel, piece(offset).to_vec()));
        }
        let mut bytes = vec![0; ty.bytes()];
        if let Some([from, to]) = routes.stays {
            bytes[to..][..routes.bytes].copy_from_slice(piece(from));
        }
        for &(peer, offset) in &routes.receives {
            let piece = self.receive(peer, channel)?;
            ensure!(piece.len() == routes.bytes, "device {peer} sent a tensor of another size");
            bytes[offset..][..routes.bytes].copy_from_slice(&piece);
        }
        Literal::new(ty.clone(), bytes)
    }

    /// The oldest piece from `peer` on `channel`.
    fn receive(&self, peer: usize, channel: Option<u64>) -> Result<Vec<u8>> {
        let mut early = self.early.borrow_mut();
        loop {
            if let Some(at) =
                early.iter().position(|(from, (on, _))| (*from, *on) == (peer, channel))
            {
                return Ok(early.remove(at).1.1);
            }
            let ended = |_| Error::invalid(format!("device {peer} ended before an exchange"));
            early.push((peer, self.incoming[peer].recv().map_err(ended)?));
        }
    }
}
