//! Memory, transfers, kernels and graphs.

use fusee_kernel::lane::{Access, Base, Builder, Kind};
use fusee_plan::Plan;
use fusee_runtime::{Device, Error, ErrorKind, Move, Node, Recording, Work};

use super::{Guarded, for_each_case, spoil};
use crate::Cuda;
use crate::driver::Control;

/// A kernel `add`, which adds its second argument to each of the 32 counters at its first.
fn adder(cuda: &Cuda) -> String {
    let mut b = Builder::new(cuda.gpu.arch.machine());
    let [counters, amount] = [0, 1].map(|position| b.argument(position));
    let access = Access { stride: 8, ..Access::new(Base::Global(counters), 8) };
    let count = b.load(Kind::I64, 1, access)[0];
    let sum = b.add(count, amount);
    b.store(&[sum], access);
    let entry = fusee_ptx::entry(&b.finish(2, 1, 1), "add", cuda.gpu.arch);
    fusee_ptx::module_header(cuda.gpu.arch) + &entry
}

#[test]
fn bytes_survive_the_trip_from_several_threads_at_once() {
    for_each_case([0, 1, 777, 2 << 20, (75 << 20) + 5], |cuda, &bytes| {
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
        let rejected =
            cuda.gpu.assemble(&adder(cuda).replace("ret;", "frobnicate;")).err().unwrap();
        assert!(rejected.message().contains("frobnicate"), "{rejected}");
        let abandoned = cuda.gpu.record(|_| Err(Error::internal("abandoned"))).err().unwrap();
        assert_eq!(abandoned.message(), "abandoned");
        assert!(cuda.gpu.record(|_| Ok(())).is_ok());
        assert_eq!(Guarded::new(cuda, b"fine", 8).read(cuda), b"fine");
    });
}

#[test]
fn a_graph_runs_only_when_replayed_whatever_happens_while_it_is_recorded() {
    for_each_case([()], |cuda, ()| {
        let add = cuda.gpu.assemble(&adder(cuda)).unwrap().function("add", 32).unwrap();
        let [counters, copy] = [(); 2].map(|()| Guarded::new(cuda, &[0; 32 * 8], 8));
        let bystander = || {
            assert_eq!(Guarded::new(cuda, &vec![7; 40 << 20], 0).read(cuda)[99], 7);
            cuda.pool().trim();
            drop(cuda.gpu.assemble(&adder(cuda)).unwrap());
        };
        // SAFETY: there are 32 counters, and they outlive the work.
        unsafe {
            let add =
                |n| cuda.gpu.queue(|stream, _| stream.launch(&add, 1, &[counters.address(), n]));
            add(1000).unwrap();
            let graph = cuda.gpu.record(|draft| {
                draft
                    .add(&[], || {
                        add(1)?;
                        bystander();
                        std::thread::scope(|scope| drop(scope.spawn(bystander)));
                        add(10)?;
                        cuda.copy(copy.address(), counters.address(), 32 * 8)
                    })
                    .map(drop)
            });
            let graph = graph.unwrap();
            (0..3).for_each(|_| graph.replay().unwrap());
        }
        assert_eq!(copy.read(cuda), 1033_u64.to_le_bytes().repeat(32));
    });
}

#[test]
fn a_spoilt_recording_is_made_again() {
    for_each_case([false, true], |cuda, &within_a_branch| {
        let mut attempts = 0;
        let graph = cuda.gpu.record(|mut draft| {
            attempts += 1;
            if attempts > 1 {
                return Ok(());
            }
            if within_a_branch {
                draft = draft.add_control(&[], Control::Switch, draft.condition()?, 1)?.1[0];
            }
            draft.add(&[], || spoil(cuda)).map(drop)
        });
        assert!(graph.is_ok() && attempts > 1);
    });
}

#[test]
fn a_graph_loops_branches_and_copies_by_itself() {
    for_each_case([(0u32, 0u32), (1, 0), (9, 0), (1, 1)], |cuda, &(index, stopped)| {
        let code = cuda.load(&Plan::default(), None).unwrap();
        let Some(recorder) = code.recorder() else { return };
        let sent = Vec::from_iter((0..70_003).map(|byte| (byte % 251) as u8));
        let [index_at, stop] =
            [index, stopped].map(|word| Guarded::new(cuda, &word.to_le_bytes(), 16));
        let (from, to) = (Guarded::new(cuda, &sent, 16), Guarded::blank(cuda, sent.len(), 16));
        let [flag, zero] = [1, 0].map(|byte| Guarded::new(cuda, &[byte], 16));
        let copy = |from: &Guarded, to: &Guarded| {
            let (from, to, bytes) = (from.address(), to.address(), from.bytes);
            Work::Copies(vec![Move { from, to, bytes }])
        };
        let only = |work| vec![Node { work, after: Vec::new() }];
        let branches = vec![Vec::new(), only(copy(&from, &to))];
        let mut body = only(Work::Case { index: index_at.address(), branches });
        body.push(Node { work: copy(&zero, &flag), after: vec![0] });
        let body = only(Work::While { predicate: flag.address(), body });
        let nodes = only(Work::Repeat { trips: 3, body });
        // SAFETY: the buffers have the sizes that are copied, and outlive the work.
        let recording = unsafe { recorder.record(&nodes, stop.address()) }.unwrap();
        // SAFETY: as above.
        unsafe { recording.replay() }.unwrap();
        assert_eq!(to.read(cuda) == sent, index > 0 && stopped == 0);
        assert_eq!(flag.read(cuda), [stopped as u8]);
    });
}
