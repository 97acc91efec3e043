//! Runs a plan step by step in checked memory, with the reference for its libraries.

use fusee_graph::{Literal, Type};
use fusee_kernel::lane::{self, Machine};
use fusee_plan::switches::{Optional, without};
use fusee_plan::{Base, Fused, Inline, Kernel, POLL, Place, Plan, Resident, Step, Target};
use fusee_testing::Case;

/// What memory holds before it is written: a NaN in the usual float types.
const UNDEFINED: u8 = 0xff;

type Outcome<T = ()> = Result<T, String>;
/// One buffer for each base.
type Memory = [Vec<u8>];
/// Runs a kernel, given its number, its arguments and the steps that it may call.
type Launch<'a> = dyn Fn(&Stepper, &mut Memory, usize, &[Place], &[Step]) -> Outcome + 'a;

/// Runs each fused group in the reference, which puts the planner alone to the test. The reference
/// has no sweeps.
pub fn by_graphs(case: &Case, target: &Target) -> Outcome<Vec<Literal>> {
    let plan = without(&[Optional::Attention], || fusee_plan::plan(&case.program, target));
    let plan = plan.map_err(|error| error.to_string())?;
    let launch: &Launch = &|stepper, memory, kernel, args, calls| match &plan.kernels[kernel] {
        Kernel::Fused(fused) => stepper.fused(memory, fused, args),
        Kernel::Resident(resident) => stepper.resident(memory, resident, args, calls),
    };
    Stepper { plan: &plan, launch }.run(&case.args)
}

/// Runs the kernels for a processor with this many lanes in the lane interpreter.
pub fn by_lanes(case: &Case, target: &Target, width: u32) -> Outcome<Vec<Literal>> {
    let plan = fusee_plan::plan(&case.program, target).map_err(|error| error.to_string())?;
    let machine = Machine { width, estimates: false, bfloat: false };
    let functions: Vec<_> =
        plan.kernels.iter().map(|kernel| fusee_native::lower_for(kernel, machine)).collect();
    let launch: &Launch = &|stepper, memory, kernel, args, calls| {
        let address = |place: &Place| lane::address(stepper.buffer(place.base), place.offset);
        let (arguments, mut called): (Vec<u64>, _) = (args.iter().map(address).collect(), Ok(()));
        let outcome = lane::interpret(&functions[kernel], memory, &arguments, |number, memory| {
            if number != POLL {
                called = stepper.step(memory, &calls[number as usize]);
            }
            called.is_err().into()
        });
        outcome.map_err(|fault| format!("kernel {kernel}: {fault}")).and(called)
    };
    Stepper { plan: &plan, launch }.run(&case.args)
}

struct Stepper<'a> {
    plan: &'a Plan,
    launch: &'a Launch<'a>,
}

impl Stepper<'_> {
    fn run(&self, args: &[Literal]) -> Outcome<Vec<Literal>> {
        let plan = self.plan;
        let mut memory = vec![vec![UNDEFINED; plan.arena_bytes]];
        memory.extend(args.iter().chain(&plan.constants).map(|given| given.bytes().to_vec()));
        let read_only = 1..memory.len();
        for result in &plan.results {
            let contents = match result.reuses {
                Some(donated) => {
                    std::mem::replace(&mut memory[1 + donated], vec![UNDEFINED; result.ty.bytes()])
                }
                None => vec![UNDEFINED; result.ty.bytes()],
            };
            memory.push(contents);
        }
        memory.push(vec![UNDEFINED; Target::GPU.local_bytes + 16]);
        let before = memory[read_only.clone()].to_vec();
        self.steps(&mut memory, &plan.steps)?;
        if memory[read_only.clone()] != before {
            return Err("an argument or a constant was overwritten".into());
        }
        let results = plan.results.iter().zip(&memory[read_only.end..]);
        results.map(|(result, bytes)| literal(&result.ty, bytes)).collect()
    }

    fn buffer(&self, base: Base) -> usize {
        match base {
            Base::Arena => 0,
            Base::Stop => unreachable!("only a device reads its flag"),
            Base::Local => self.buffer(Base::Result(self.plan.results.len())),
            Base::Parameter(i) => 1 + i,
            Base::Constant(i) => 1 + self.plan.parameters.len() + i,
            Base::Result(i) => 1 + self.plan.parameters.len() + self.plan.constants.len() + i,
        }
    }

    fn bytes<'m>(&self, memory: &'m mut Memory, place: &Place) -> &'m mut [u8] {
        &mut memory[self.buffer(place.base)][place.offset..][..place.bytes]
    }

    fn read(&self, memory: &mut Memory, types: &[Type], places: &[Place]) -> Outcome<Vec<Literal>> {
        types.iter().zip(places).map(|(ty, place)| literal(ty, self.bytes(memory, place))).collect()
    }

    fn write(&self, memory: &mut Memory, values: &[Literal], places: &[Place]) {
        for (value, place) in values.iter().zip(places) {
            self.bytes(memory, place).copy_from_slice(value.bytes());
        }
    }

    fn branch<'b, T>(&self, memory: &mut Memory, index: &Place, branches: &'b [T]) -> &'b T {
        let index = u32::from_le_bytes(self.bytes(memory, index).try_into().unwrap());
        &branches[(index as usize).min(branches.len() - 1)]
    }

    fn steps(&self, memory: &mut Memory, steps: &[Step]) -> Outcome {
        steps.iter().try_for_each(|step| self.step(memory, step))
    }

    fn step(&self, memory: &mut Memory, step: &Step) -> Outcome {
        match step {
            Step::Kernel { kernel, args, calls, .. } => {
                (self.launch)(self, memory, *kernel, args, calls)
            }
            Step::Library { routine, operands, results, .. } => {
                let call = &self.plan.routines[*routine];
                let mut others = operands.clone();
                if let Some(at) =
                    call.routine.shared_operand().filter(|&at| others[at] == results[0])
                {
                    others.remove(at);
                }
                apart(&others, results)?;
                let operands = self.read(memory, &call.operands, operands)?;
                let values = fusee_reference::run_routine(&call.routine, &operands);
                self.write(memory, &values.map_err(|error| error.to_string())?, results);
                Ok(())
            }
            Step::Copy { from, to } => {
                apart(&[*from], &[*to])?;
                let bytes = self.bytes(memory, from).to_vec();
                self.bytes(memory, to).copy_from_slice(&bytes);
                Ok(())
            }
            Step::While { condition, predicate, body } => {
                self.repeat(memory, predicate, [condition, body], |m, steps| self.steps(m, steps))
            }
            Step::Repeat { trips, body } => (0..*trips).try_for_each(|_| self.steps(memory, body)),
            Step::Case { index, branches } => {
                let branch = self.branch(memory, index, branches);
                self.steps(memory, branch)
            }
            Step::Exchange { .. } => Err("there are no other devices".into()),
            Step::Custom { call, .. } => Err(format!("nothing is linked to {}", call.target)),
        }
    }

    /// No generated loop is long, so one that is has gone wrong.
    fn repeat<T>(
        &self,
        memory: &mut Memory,
        predicate: &Place,
        [condition, body]: [&[T]; 2],
        run: impl Fn(&mut Memory, &[T]) -> Outcome,
    ) -> Outcome {
        for _ in 0..1 << 17 {
            run(memory, condition)?;
            if self.bytes(memory, predicate)[0] == 0 {
                return Ok(());
            }
            run(memory, body)?;
        }
        Err("a loop does not end".into())
    }

    fn fused(&self, memory: &mut Memory, fused: &Fused, args: &[Place]) -> Outcome {
        let graph = &fused.graph;
        if fused.relay.is_some() {
            let board = self.bytes(memory, &args[args.len() - 1]);
            if board.iter().any(|&byte| byte != 0) {
                return Err("a relay's board is not clear".into());
            }
            board.fill(UNDEFINED);
        }
        let (operands, results) = args.split_at(graph.parameters().len());
        let operands = self.read(memory, &graph.types(graph.parameters()), operands)?;
        let values = fusee_reference::run(graph, &operands).map_err(|error| error.to_string())?;
        self.write(memory, &values, results);
        Ok(())
    }

    fn resident(
        &self,
        memory: &mut Memory,
        resident: &Resident,
        args: &[Place],
        calls: &[Step],
    ) -> Outcome {
        (0..resident.tasks).try_for_each(|task| {
            memory[self.buffer(Base::Local)].fill(UNDEFINED);
            let locate = |place: &Place| {
                let mut given = resident.arguments.iter().zip(args);
                given.find(|(named, _)| named.base == place.base).map_or(*place, |(named, arg)| {
                    let offset = arg.offset + task * named.stride + place.offset;
                    Place { base: arg.base, offset, bytes: place.bytes }
                })
            };
            self.inline(memory, &resident.body, calls, &locate)
        })
    }

    fn inline(
        &self,
        memory: &mut Memory,
        body: &[Inline],
        calls: &[Step],
        locate: &dyn Fn(&Place) -> Place,
    ) -> Outcome {
        let run = |memory: &mut Memory, body: &[Inline]| self.inline(memory, body, calls, locate);
        body.iter().try_for_each(|step| match step {
            Inline::Fused(fused, args) => {
                self.fused(memory, fused, &Vec::from_iter(args.iter().map(locate)))
            }
            Inline::Call(number) => self.step(memory, &calls[*number as usize]),
            Inline::While(condition, predicate, body) => {
                self.repeat(memory, &locate(predicate), [condition, body], run)
            }
            Inline::Repeat(trips, body) => (0..*trips).try_for_each(|_| run(memory, body)),
            Inline::Case(index, branches) => {
                let branch = self.branch(memory, &locate(index), branches);
                run(memory, branch)
            }
        })
    }
}

fn literal(ty: &Type, bytes: &[u8]) -> Outcome<Literal> {
    Literal::new(ty.clone(), bytes).map_err(|error| error.to_string())
}

fn apart(read: &[Place], written: &[Place]) -> Outcome {
    let overlap = |a: &Place, b: &Place| {
        a.base == b.base && a.offset.max(b.offset) < (a.offset + a.bytes).min(b.offset + b.bytes)
    };
    match read.iter().find(|a| written.iter().any(|b| overlap(a, b))) {
        Some(place) => Err(format!("{place:?} is both read and written")),
        None => Ok(()),
    }
}
