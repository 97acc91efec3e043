//! NCCL with one rank, which is all that one GPU can show.

use fusee_graph::Exchange;
use fusee_runtime::{Device, Member, Team, Traffic};

use super::{Guarded, for_each_case};

#[test]
fn a_lone_rank_gets_its_own_bytes() {
    let groups = vec![vec![0]];
    let exchanges = [
        Exchange::Gather { groups: groups.clone() },
        Exchange::Swap { groups },
        Exchange::Permute { sources: vec![0] },
    ];
    let cases = exchanges.iter().flat_map(|exchange| [(exchange, 3), (exchange, 5 << 20)]);
    for_each_case(cases, |cuda, &(exchange, bytes)| {
        let team = Team { members: [Member { process: 0, ordinal: 0 }].into(), cluster: None };
        let link = Device::link(cuda, &team, 0).unwrap().expect("GPUs are linked");
        let contents: Vec<u8> = (0..bytes).map(|at| (at % 251) as u8).collect();
        let (from, to) = (Guarded::new(cuda, &contents, 256), Guarded::blank(cuda, bytes, 256));
        let routes = &exchange.routes(0, bytes);
        let traffic = Traffic { exchange, routes, operand: from.address(), result: to.address() };
        // SAFETY: both have this size, and reading waits for the stream.
        link.leave(unsafe { link.carry(&traffic) }).unwrap();
        assert!(to.read(cuda) == contents);
    });
}
