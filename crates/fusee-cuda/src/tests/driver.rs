//! Memory, transfers, kernels and graphs.

use fusee_runtime::{Device, Error, ErrorKind};

use super::{Guarded, for_each_case};
use crate::driver::Launch;

/// Adds `amount` to each thread's counter.
const ADD: &str = "
.version 8.0
.target sm_75
.address_size 64
.visible .entry add(.param .u64 counters, .param .u64 amount)
{
    .reg .u64 %at, %amount, %count;
    .reg .u32 %thread;
    ld.param.u64 %at, [counters];
    ld.param.u64 %amount, [amount];
    mov.u32 %thread, %tid.x;
    mad.wide.u32 %at, %thread, 8, %at;
    ld.global.u64 %count, [%at];
    add.u64 %count, %count, %amount;
    st.global.u64 [%at], %count;
    ret;
}";

#[test]
fn bytes_survive_the_trip_from_several_threads_at_once() {
    for_each_case([0, 1, 777, 2 << 20, (21 << 20) + 5], |cuda, &bytes| {
        let trip = |seed: u8| {
            let pattern = Vec::from_iter((0..251).map(|byte: u8| byte ^ seed));
            let sent = &pattern.repeat(bytes / 251 + 1)[..bytes];
            let (first, second) = (Guarded::new(cuda, sent, 3), Guarded::blank(cuda, bytes, 5));
            // SAFETY: both have this size.
            unsafe { cuda.copy(second.address(), first.address(), bytes) }.unwrap();
            cuda.fence().unwrap().unwrap().wait().unwrap();
            assert!(second.read(cuda) == sent);
        };
        std::thread::scope(|scope| (0..3).for_each(|seed| drop(scope.spawn(move || trip(seed)))));
    });
}

#[test]
fn the_device_works_on_after_each_kind_of_error() {
    for_each_case([()], |cuda, ()| {
        let too_much = cuda.pool().allocate(2 * cuda.info().memory.unwrap());
        assert_eq!(too_much.err().unwrap().kind(), ErrorKind::OutOfMemory);
        let rejected = cuda.gpu.assemble(&ADD.replace("add.u64", "frobnicate")).err().unwrap();
        assert!(rejected.message().contains("frobnicate"), "{rejected}");
        let abandoned = cuda.gpu.record(|_| Err(Error::internal("abandoned"))).err().unwrap();
        assert_eq!(abandoned.message(), "abandoned");
        assert!(cuda.gpu.record(|_| Ok(())).is_ok());
        assert_eq!(Guarded::new(cuda, b"fine", 8).read(cuda), b"fine");
    });
}

#[test]
fn a_graph_runs_only_when_replayed_whatever_happens_while_it_is_recorded() {
    for_each_case([0, 100 << 10], |cuda, &shared_bytes| {
        let add = cuda.gpu.assemble(ADD).unwrap().function("add", shared_bytes).unwrap();
        let launch = Launch { grid: [1; 3], block: [32, 1, 1], shared_bytes };
        let [counters, copy] = [(); 2].map(|()| Guarded::new(cuda, &[0; 32 * 8], 8));
        let bystander = || {
            assert_eq!(Guarded::new(cuda, &vec![7; 40 << 20], 0).read(cuda)[99], 7);
            cuda.pool().trim();
            drop(cuda.gpu.assemble(ADD).unwrap());
        };
        let stream = cuda.gpu.stream().unwrap();
        // SAFETY: there are 32 counters, and they outlive the work.
        unsafe {
            stream.launch(&add, launch, &[counters.address(), 1000]).unwrap();
            let graph = cuda.gpu.record(|stream| {
                stream.launch(&add, launch, &[counters.address(), 1])?;
                bystander();
                std::thread::scope(|scope| drop(scope.spawn(bystander)));
                stream.launch(&add, launch, &[counters.address(), 10])?;
                stream.copy(copy.address(), counters.address(), 32 * 8)
            });
            let graph = graph.unwrap();
            (0..3).for_each(|_| stream.replay(&graph).unwrap());
        }
        assert_eq!(copy.read(cuda), 1033_u64.to_le_bytes().repeat(32));
    });
}
