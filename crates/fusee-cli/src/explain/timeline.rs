//! A plan as one list of events, with the flow of values between them and the use of the arena.

use std::collections::HashMap;
use std::ops::Range;

use fusee_graph::Location;
use fusee_plan::{Base, Fused, Inline, Kernel, Place, Plan, Step};

use crate::figures;

/// What an event does.
pub enum Work<'p> {
    Kernel(&'p Fused),
    Library,
    Copy {
        from: Place,
        to: Place,
    },
    /// A call of outside code, or an exchange with other devices.
    Outside,
}

/// One step that is not control flow. Those in a loop appear once.
pub struct Event<'p> {
    pub work: Work<'p>,
    pub name: String,
    pub location: Location,
    /// The bytes that it reads and writes.
    pub traffic: usize,
    pub in_loop: bool,
}

/// A loop or a branch.
pub struct Scope {
    pub name: String,
    pub events: Range<usize>,
    /// How many others it is within.
    pub depth: usize,
}

/// A part of the arena, while one value or its updates in place hold it.
pub struct Tenancy {
    pub place: Place,
    /// The first event that uses it, and the last.
    pub span: [usize; 2],
}

#[derive(Default)]
pub struct Timeline<'p> {
    pub events: Vec<Event<'p>>,
    pub scopes: Vec<Scope>,
    /// Pairs of an event that writes a value, and one that reads it.
    pub flows: Vec<[usize; 2]>,
    pub tenancies: Vec<Tenancy>,
    /// The last event to write at each address.
    writers: HashMap<(Base, usize), usize>,
    /// The last tenancy at each offset.
    tenants: HashMap<usize, usize>,
    /// The first event of each loop that is open, the outermost first.
    loops: Vec<usize>,
    depth: usize,
}

impl<'p> Timeline<'p> {
    pub fn of(plan: &'p Plan) -> Self {
        let mut timeline = Self::default();
        timeline.steps(plan, &plan.steps);
        timeline
    }

    fn steps(&mut self, plan: &'p Plan, steps: &'p [Step]) {
        steps.iter().for_each(|step| self.step(plan, step));
    }

    fn step(&mut self, plan: &'p Plan, step: &'p Step) {
        match step {
            Step::Kernel { kernel, args, calls, location } => match &plan.kernels[*kernel] {
                Kernel::Fused(fused) => {
                    self.kernel(format!("kernel{kernel}"), fused, args, location)
                }
                Kernel::Resident(resident) => {
                    let name = format!("in kernel{kernel}");
                    self.inline(plan, &name, &resident.body, calls);
                }
            },
            Step::Library { routine, operands, results, location } => {
                let name = plan.routines[*routine].routine.name().to_owned();
                self.event(Work::Library, name, location, operands, results);
            }
            &Step::Copy { from, to } => {
                self.event(
                    Work::Copy { from, to },
                    "copy".into(),
                    &Location::default(),
                    &[from],
                    &[to],
                );
            }
            Step::Custom { call, operands, results, location } => {
                let [reads, writes] =
                    [operands, results].map(|typed| Vec::from_iter(typed.iter().map(|x| x.1)));
                self.event(Work::Outside, call.target.clone(), location, &reads, &writes);
            }
            Step::Exchange { exchange, operands, result, location } => {
                self.event(Work::Outside, exchange.name().into(), location, operands, &[*result]);
            }
            Step::While { condition, body, .. } => self.scope("while".into(), true, |this| {
                this.steps(plan, condition);
                this.steps(plan, body);
            }),
            Step::Repeat { trips, body } => {
                self.scope(format!("repeat {trips}"), true, |this| this.steps(plan, body));
            }
            Step::Case { branches, .. } => {
                for (number, branch) in branches.iter().enumerate() {
                    self.scope(format!("branch {number}"), false, |this| this.steps(plan, branch));
                }
            }
        }
    }

    /// The steps within a resident kernel, which `name` describes.
    fn inline(&mut self, plan: &'p Plan, name: &str, steps: &'p [Inline], calls: &'p [Step]) {
        let within = |this: &mut Self, steps| this.inline(plan, name, steps, calls);
        for step in steps {
            match step {
                Inline::Fused(fused, args) => {
                    let location = fused.graph.nodes().last().map(|node| node.location.clone());
                    self.kernel(name.into(), fused, args, &location.unwrap_or_default());
                }
                Inline::Call(number) => {
                    calls.get(*number as usize).into_iter().for_each(|step| self.step(plan, step));
                }
                Inline::While(condition, _, body) => {
                    self.scope(format!("while, {name}"), true, |this| {
                        within(this, condition);
                        within(this, body);
                    })
                }
                Inline::Repeat(trips, body) => {
                    self.scope(format!("repeat {trips}, {name}"), true, |this| within(this, body));
                }
                Inline::Case(_, branches) => {
                    for (number, branch) in branches.iter().enumerate() {
                        self.scope(format!("branch {number}"), false, |this| within(this, branch));
                    }
                }
            }
        }
    }

    fn scope(&mut self, name: String, is_loop: bool, contents: impl FnOnce(&mut Self)) {
        let (first, earlier) = (self.events.len(), self.tenancies.len());
        self.loops.extend(is_loop.then_some(first));
        self.depth += 1;
        contents(self);
        self.depth -= 1;
        let events = first..self.events.len();
        if is_loop {
            self.loops.pop();
            // What a loop takes from before it is needed again on the next trip.
            for Tenancy { span, .. } in &mut self.tenancies[..earlier] {
                if span[1] >= first {
                    span[1] = events.end - 1;
                }
            }
        }
        if !events.is_empty() {
            self.scopes.push(Scope { name, events, depth: self.depth });
        }
    }

    fn kernel(&mut self, name: String, fused: &'p Fused, args: &[Place], location: &Location) {
        let (reads, writes) = args.split_at(fused.graph.parameters().len());
        self.event(Work::Kernel(fused), name, location, reads, writes);
    }

    fn event(
        &mut self,
        work: Work<'p>,
        name: String,
        location: &Location,
        reads: &[Place],
        writes: &[Place],
    ) {
        let now = self.events.len();
        let accesses = reads
            .iter()
            .map(|place| (place, false))
            .chain(writes.iter().map(|place| (place, true)));
        for (place, is_write) in accesses.filter(|(place, _)| place.bytes > 0) {
            if is_write {
                self.writers.insert((place.base, place.offset), now);
            } else {
                self.flows.extend(
                    self.writers.get(&(place.base, place.offset)).map(|&writer| [writer, now]),
                );
            }
            if place.base == Base::Arena {
                self.occupy(*place, now, is_write);
            }
        }
        let traffic = match work {
            Work::Kernel(fused) => figures::traffic(&fused.graph),
            _ => reads.iter().chain(writes).map(|place| place.bytes).sum(),
        };
        let (location, in_loop) = (location.clone(), !self.loops.is_empty());
        self.events.push(Event { work, name, location, traffic, in_loop });
    }

    fn occupy(&mut self, place: Place, now: usize, is_write: bool) {
        let current = self.tenants.get(&place.offset).map(|&index| &mut self.tenancies[index]);
        // A write goes on with a tenancy if it is an update in place, or a loop's next state.
        let continues = |tenancy: &&mut Tenancy| {
            let [first, last] = tenancy.span;
            let is_carried = self.loops.iter().any(|&start| first < start && start <= last);
            !is_write || tenancy.place == place && (last == now || is_carried)
        };
        match current.filter(continues) {
            Some(tenancy) => tenancy.span[1] = now,
            None => {
                self.tenants.insert(place.offset, self.tenancies.len());
                self.tenancies.push(Tenancy { place, span: [now; 2] });
            }
        }
    }
}
