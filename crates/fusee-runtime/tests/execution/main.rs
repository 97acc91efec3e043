//! The executor, donation and asynchrony, on a toy device that acts as a CPU or as a GPU.

mod toy;

use std::any::Any;
use std::sync::atomic::Ordering::SeqCst;

use fusee_graph::{CustomCall, DType, Literal, Location, Type};
use fusee_plan::{Base, Output, Place, Plan, Step};
use fusee_runtime::*;
use toy::*;

const X: Place = at(Base::Result(0));
const Y: Place = at(Base::Parameter(1));
const FLAG: Place = at(Base::Arena);

fn increments(count: usize) -> Vec<Step> {
    vec![kernel(INCREMENT, &[X, X]); count]
}

fn until_equal(body: Vec<Step>) -> Step {
    Step::While { condition: vec![kernel(DIFFERS, &[X, Y, FLAG])], predicate: FLAG, body }
}

fn address(buffer: &Buffer) -> Address {
    buffer.contents().unwrap().address().unwrap()
}

#[test]
fn every_kind_of_step_runs_on_both_kinds_of_device() {
    let location = Location::default();
    let library = Step::Library { routine: 0, operands: vec![X], results: vec![X], location };
    let mut resident = kernel(THRICE, &[X]);
    if let Step::Kernel { calls, .. } = &mut resident {
        calls.push(library.clone());
    }
    let cases = [
        (until_equal(increments(2)), 40, 40),
        (until_equal(increments(2)), 0, 0),
        (Step::Repeat { trips: 1003, body: increments(2) }, 0, 2006),
        (Step::Repeat { trips: 7, body: [increments(3), vec![library]].concat() }, 0, 28),
        (Step::Case { index: Y, branches: vec![increments(1), increments(5)] }, 0, 1),
        (Step::Case { index: Y, branches: vec![increments(1), increments(5)] }, u32::MAX, 5),
        (Step::Copy { from: at(Base::Constant(0)), to: X }, 0, 77),
        (resident, 0, 3),
    ];
    for bench in [Bench::new(true), Bench::new(false)] {
        for (step, y, expected) in cases.clone() {
            let constants = vec![Literal::new(word(), 77u32.to_ne_bytes()).unwrap()];
            let program = bench.load(Plan { constants, ..in_place(2, vec![step]) });
            let result = bench.run(&program, &[&bench.number(0), &bench.number(y)]).unwrap();
            assert_eq!(value(&result), expected);
        }
    }
}

#[test]
fn a_counted_loop_is_replayed_and_never_read_back() {
    let bench = Bench::new(false);
    let program = bench.load(in_place(1, vec![Step::Repeat { trips: 6400, body: increments(1) }]));
    let mut x = bench.number(0);
    for _ in 0..3 {
        x = bench.run(&program, &[&x]).unwrap();
    }
    assert_eq!(bench.probe.downloads.load(SeqCst), 0);
    assert_eq!(bench.probe.recordings.load(SeqCst), 1);
    assert!(bench.probe.launches.load(SeqCst) < 500);
    assert_eq!(value(&x), 3 * 6400);
}

#[test]
fn nested_loops_and_branches_stay_on_the_device() {
    let bench = Bench::new(false);
    let branch = Step::Case { index: Y, branches: vec![Vec::new(), increments(1)] };
    let inner = Step::Repeat { trips: 100, body: vec![branch] };
    let program = bench.load(in_place(2, vec![until_equal(vec![inner])]));
    let result = bench.run(&program, &[&bench.number(0), &bench.number(100_000)]).unwrap();
    assert_eq!(value(&result), 100_000);
    assert!(bench.probe.downloads.load(SeqCst) < 10);
}

#[test]
fn a_recording_is_not_replayed_on_other_buffers() {
    let bench = Bench::new(false);
    let program = bench.load(in_place(1, increments(4)));
    let mut numbers = [bench.number(0), bench.number(100)];
    for _ in 0..5 {
        numbers = numbers.map(|x| bench.run(&program, &[&x]).unwrap());
    }
    assert_eq!(bench.probe.recordings.load(SeqCst), 2);
    assert_eq!(numbers.map(|x| value(&x)), [20, 120]);
}

#[test]
fn a_donated_buffer_is_overwritten_only_if_nobody_else_sees_it() {
    let bench = Bench::new(true);
    let program = bench.load(in_place(1, increments(1)));
    let alone = bench.number(1);
    let place = address(&alone);
    assert_eq!(address(&bench.run(&program, &[&alone]).unwrap()), place);
    let error = bench.run(&program, &[&alone]).err().unwrap();
    assert_eq!(error.message(), "argument 0 has been deleted or donated");

    let watched = bench.number(1);
    let view = watched.contents().unwrap();
    assert_eq!(value(&bench.run(&program, &[&watched]).unwrap()), 2);
    // SAFETY: the view keeps the number alive.
    assert_eq!(unsafe { *(view.address().unwrap() as *const u32) }, 1);

    let twice = bench.number(1);
    let error = bench.run(&bench.load(in_place(2, Vec::new())), &[&twice, &twice]).err().unwrap();
    assert!(error.message().starts_with("argument 0 is donated, and the same buffer"));
    assert_eq!(value(&twice), 1);
}

#[test]
fn a_donation_behind_a_queued_reader_still_takes_the_buffer() {
    let bench = Bench::new(true);
    let steps = vec![kernel(WAIT, &[]), kernel(INCREMENT, &[at(Base::Parameter(0)), X])];
    let results = vec![Output { ty: word(), reuses: None }];
    let reader = bench.load(queued(Plan { results, ..in_place(1, steps) }));
    let writer = bench.load(queued(in_place(1, increments(5))));
    let x = bench.number(1);
    let place = address(&x);
    let (read, written) = (bench.run(&reader, &[&x]).unwrap(), bench.run(&writer, &[&x]).unwrap());
    assert!(!read.contents().unwrap().ready().is_ready());
    bench.probe.gate.complete(Ok(()));
    assert_eq!((value(&read), value(&written), address(&written)), (2, 6, place));
}

#[test]
fn a_failure_reaches_all_that_depends_on_it_and_nothing_else() {
    let bench = Bench::new(true);
    let failing = bench.load(queued(in_place(1, vec![kernel(WAIT, &[]), kernel(FAIL, &[])])));
    let next = bench.load(in_place(1, increments(1)));
    let failed = bench.run(&failing, &[&bench.number(0)]).unwrap();
    let dependent = bench.run(&next, &[&failed]).unwrap();
    assert_eq!(value(&bench.run(&next, &[&bench.number(0)]).unwrap()), 1);
    bench.probe.gate.complete(Ok(()));
    assert_eq!(dependent.to_host().unwrap_err().message(), "the kernel failed");
    assert!(dependent.contents().unwrap().ready().wait().is_err());
}

#[test]
fn too_large_an_arena_is_an_error() {
    let bench = Bench::new(true);
    let program = bench.load(queued(Plan { arena_bytes: 1 << 60, ..in_place(1, increments(1)) }));
    let contents = bench.run(&program, &[&bench.number(0)]).unwrap().contents().unwrap();
    assert_eq!(contents.address().unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(contents.ready().wait().unwrap_err().kind(), ErrorKind::OutOfMemory);
}

#[test]
fn an_endless_loop_stops_when_its_results_are_dropped() {
    let bench = Bench::new(true);
    let program = bench.load(queued(in_place(2, vec![until_equal(increments(2))])));
    drop(bench.run(&program, &[&bench.number(0), &bench.number(1)]).unwrap());
    assert_eq!(value(&bench.run(&program, &[&bench.number(0), &bench.number(4)]).unwrap()), 4);
}

#[test]
fn a_wrong_argument_is_refused_by_position() {
    let bench = Bench::new(true);
    let program = bench.load(in_place(1, increments(1)));
    let refusal = |buffers: &[&Buffer]| bench.run(&program, buffers).err().unwrap().to_string();
    let pair = Buffer::zeros(&bench.queue, Type::new(DType::F32, &[2])).unwrap();
    assert_eq!(refusal(&[&pair]), "argument 0 is f32[2], but the program takes u32[]");
    assert_eq!(refusal(&[&Bench::new(true).number(0)]), "argument 0 is on another device");
    assert_eq!(refusal(&[]), "the program takes 1 arguments, but got 0");
}

/// A custom call that adds ten by running a queued program of its own.
impl HostFunction for Bench {
    fn needs_host_memory(&self) -> bool {
        true
    }

    unsafe fn call(&self, addresses: &[Address], _: &dyn Device, _: &dyn Any) -> Result<()> {
        let program = self.load(queued(in_place(1, increments(10))));
        // SAFETY: the operand and the result are each a `u32` on the host.
        unsafe {
            let x = self.number((addresses[0] as *const u32).read_unaligned());
            (addresses[1] as *mut u32).write_unaligned(value(&self.run(&program, &[&x])?));
        }
        Ok(())
    }
}

impl Linker for Bench {
    fn link(&self, _: &CustomCall, _: &[Type]) -> Result<Option<Box<dyn HostFunction>>> {
        Ok(Some(Box::new(self.clone())))
    }
}

#[test]
fn a_custom_call_may_run_programs_and_an_unknown_one_is_refused_by_name() {
    let call = CustomCall {
        target: "add_ten".into(),
        attributes: Vec::new(),
        results: vec![word()],
        aliases: Vec::new(),
        has_effects: false,
    };
    let (tensors, location) = (vec![(word(), X)], Location::new("model.py", 7));
    let step =
        Step::Custom { call: call.into(), operands: tensors.clone(), results: tensors, location };
    let plan = queued(in_place(1, vec![Step::Repeat { trips: 3, body: vec![step] }]));
    for bench in [Bench::new(true), Bench::new(false)] {
        let program = Executable::load(plan.clone(), &[&bench.queue], &bench, None).unwrap();
        assert_eq!(value(&bench.run(&program, &[&bench.number(1)]).unwrap()), 31);
        let error = Executable::load(plan.clone(), &[&bench.queue], &(), None).err().unwrap();
        assert!(error.message().contains("`add_ten`") && error.message().contains("model.py:7"));
    }
}

/// A store that one process has to itself, in which the others' keys are planted.
#[derive(Default)]
struct Notes(std::sync::Mutex<Vec<(String, Vec<u8>)>>);

impl Store for Notes {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.0.lock().unwrap().push((key.to_owned(), value.to_vec()));
        Ok(())
    }

    fn get(&self, key: &str) -> Result<Vec<u8>> {
        let notes = self.0.lock().unwrap();
        Ok(notes.iter().find(|note| note.0 == key).unwrap().1.clone())
    }
}

#[test]
fn a_device_of_another_process_keeps_the_number_that_it_has_there() {
    let own = Bench::new(true).queue;
    let devices = |theirs: &str| {
        let store = Box::<Notes>::default();
        store.put("devices/toy/1", format!("5 0.0 {theirs}\n").as_bytes())?;
        std::sync::Arc::new(Cluster { process: 0, processes: 2, store }).devices("toy", &[&own])
    };
    assert_eq!(devices("toy").unwrap()[1].device().info().ordinal, 5);
    assert!(devices("abacus").err().unwrap().message().contains("another kind of device"));
}
