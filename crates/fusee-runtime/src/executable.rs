//! Executables: checking a call, and choosing its thread.

use std::any::Any;
use std::sync::{Arc, Mutex};

use fusee_graph::{DType, Type};
use fusee_plan::Plan;

use crate::executor::Loaded;
use crate::job::{Job, Started, run_side_by_side};
use crate::rendezvous::Seat;
use crate::{Buffer, Dump, Error, Event, Linker, Queue, Result, Team, census, lock};

/// Held while a launch enters its devices' queues. If two entered them in different orders, each
/// would wait for a device that is behind the other.
static LAUNCH_ORDER: Mutex<()> = Mutex::new(());

/// A plan that is loaded on one or more devices.
pub struct Executable {
    plan: Arc<Plan>,
    result_types: Vec<Arc<Type>>,
    loaded: Vec<Arc<Loaded>>,
}

/// One argument of a [`Call`].
#[derive(Clone, Copy)]
pub struct Argument<'a> {
    /// The value.
    pub buffer: &'a Buffer,
    /// Whether the buffer must survive even if the program donates this parameter.
    pub keep: bool,
}

/// What one device is to run.
pub struct Call<'a> {
    /// The device that the executable was loaded on at this position.
    pub queue: &'a Arc<Queue>,
    /// One for each parameter, on that device.
    pub arguments: &'a [Argument<'a>],
    /// Passed on to custom calls.
    pub context: &'a (dyn Any + Sync),
}

/// A [`Call`] that has started, or is waiting its turn.
pub struct Execution {
    /// The results, which may be passed to other calls at once.
    pub results: Vec<Buffer>,
    /// The call's outcome. If it fails, so do its results, and all calls that use them.
    pub done: Event,
}

/// The bytes that one call needs on each device.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Machine code.
    pub code: usize,
    /// The arguments.
    pub parameters: usize,
    /// The results.
    pub results: usize,
    /// The results that take over an argument's memory.
    pub aliased: usize,
    /// Temporary memory.
    pub arena: usize,
}

impl Executable {
    /// Loads `plan` on each of `queues`, whose positions are their ranks. Those of other processes
    /// load it themselves, and get no calls here.
    pub fn load(
        plan: Plan,
        queues: &[&Arc<Queue>],
        linker: &dyn Linker,
        dump: Option<Dump>,
    ) -> Result<Self> {
        let plan = Arc::new(plan);
        let (team, mut loaded) = (Team::of(queues), Vec::new());
        for (rank, queue) in queues.iter().enumerate().filter(|&(rank, _)| team.is_local(rank)) {
            if queues[..rank].iter().any(|earlier| Arc::ptr_eq(earlier, queue)) {
                return Err(Error::invalid("a program is assigned the same device twice"));
            }
            let one = Loaded::new(queue, (&team, rank), &loaded, &plan, linker, dump);
            loaded.push(Arc::new(one.map_err(|error| census::explain(error, &plan))?));
        }
        let result_types = plan.results.iter().map(|result| Arc::new(result.ty.clone())).collect();
        Ok(Self { plan, result_types, loaded })
    }

    /// The types of the parameters.
    pub fn parameters(&self) -> impl ExactSizeIterator<Item = &Type> {
        self.plan.parameters.iter()
    }

    /// The types of the results.
    pub fn results(&self) -> impl ExactSizeIterator<Item = &Type> {
        self.plan.results.iter().map(|result| &result.ty)
    }

    /// What it runs.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Whether a call may last long enough for an interrupt to stop it.
    pub fn may_be_long(&self) -> bool {
        self.loaded.iter().any(|loaded| loaded.may_be_long())
    }

    /// The memory that a call needs.
    pub fn footprint(&self) -> Footprint {
        let aliased = self.plan.results.iter().filter(|result| result.reuses.is_some());
        Footprint {
            code: self.loaded.first().map_or(0, |loaded| loaded.code.size()),
            parameters: self.parameters().map(Type::bytes).sum(),
            results: self.results().map(Type::bytes).sum(),
            aliased: aliased.map(|result| result.ty.bytes()).sum(),
            arena: self.plan.arena_bytes,
        }
    }

    /// Starts one call on each of the devices, in order, and deletes the arguments that they donate.
    ///
    /// A call runs on this thread if it is brief and its arguments are there, and then its failure
    /// is returned here. So does one with custom calls, which may then run other programs without
    /// waiting on themselves; its other devices get threads of their own. Any other call is queued,
    /// and so is any that waits for other devices.
    pub fn execute(&self, calls: &[Call]) -> Result<Vec<Execution>> {
        let (wanted, given) = (self.loaded.len(), calls.len());
        if wanted != given {
            let message = format!("the program runs on {wanted} devices, but got {given} calls");
            return Err(Error::invalid(message));
        }
        let jobs = self.loaded.iter().zip(calls).map(|(loaded, call)| self.accept(loaded, call));
        let mut jobs = jobs.collect::<Result<Vec<_>>>()?;
        for call in calls {
            self.donated(call).for_each(|position| call.arguments[position].buffer.delete());
        }
        let finish = |(started, call): (Result<Started>, &Call)| {
            let (contents, done) = started?;
            let buffer = |(contents, ty)| Buffer::new(call.queue, Arc::clone(ty), contents);
            let results = contents.into_iter().zip(&self.result_types).map(buffer).collect();
            Ok(Execution { results, done })
        };

        let gathers = self.loaded.iter().any(|loaded| loaded.gathers);
        let count = self.loaded.first().map_or(0, |loaded| loaded.team.members.len());
        if gathers {
            let seats = Seat::all(count, self.loaded.iter().map(|loaded| loaded.rank));
            jobs.iter_mut().zip(seats).for_each(|(job, seat)| job.seat = Some(seat));
        }
        let calls_out = self.loaded.iter().any(|loaded| loaded.has_custom_calls());
        if calls_out && given > 1 {
            return run_side_by_side(jobs, calls).into_iter().zip(calls).map(finish).collect();
        }
        let meets = gathers && count > 1;
        let _order = meets.then(|| lock(&LAUNCH_ORDER));
        let start = |(job, call): (Job, &Call)| {
            let here = calls_out || (!meets && job.would_end_soon());
            finish((if here { job.run_here(call.context) } else { job.enqueue() }, call))
        };
        jobs.into_iter().zip(calls).map(start).collect()
    }

    fn accept(&self, loaded: &Arc<Loaded>, call: &Call) -> Result<Job> {
        if !Arc::ptr_eq(&loaded.queue, call.queue) {
            return Err(Error::invalid("the program is for another device"));
        }
        let (wanted, given) = (self.plan.parameters.len(), call.arguments.len());
        if wanted != given {
            let message = format!("the program takes {wanted} arguments, but got {given}");
            return Err(Error::invalid(message));
        }
        let mut arguments = Vec::with_capacity(given);
        for (position, (argument, wanted)) in
            call.arguments.iter().zip(self.parameters()).enumerate()
        {
            let refuse = |why: &str| Error::invalid(format!("argument {position} {why}"));
            let (buffer, given) = (argument.buffer, argument.buffer.ty());
            // JAX passes an empty array where a token is wanted, and the other way round.
            let is_token = |ty: &Type| ty.dtype == DType::Token;
            let as_token =
                || (is_token(wanted) || is_token(given)) && wanted.bytes() == given.bytes();
            if given != wanted && !as_token() {
                return Err(refuse(&format!("is {given}, but the program takes {wanted}")));
            }
            if !Arc::ptr_eq(buffer.queue(), call.queue) {
                return Err(refuse("is on another device"));
            }
            let contents = buffer.contents().map_err(|_| refuse("has been deleted or donated"))?;
            arguments.push(Some(contents));
        }
        self.refuse_repeated_donation(call)?;
        Ok(Job::new(loaded, arguments))
    }

    /// The positions of the arguments that `call` gives up.
    fn donated(&self, call: &Call) -> impl Iterator<Item = usize> {
        let reused = self.plan.results.iter().filter_map(|result| result.reuses);
        reused.filter(|&position| !call.arguments[position].keep)
    }

    /// A copy would give the right answer, but would silently cost what donation is meant to save.
    fn refuse_repeated_donation(&self, call: &Call) -> Result<()> {
        if self.donated(call).next().is_none() {
            return Ok(());
        }
        let identity = |argument: &Argument| std::ptr::from_ref(argument.buffer);
        let mut all: Vec<_> = call.arguments.iter().map(identity).collect();
        all.sort_unstable();
        let repeats: Vec<_> = all.windows(2).filter(|w| w[0] == w[1]).map(|w| w[0]).collect();
        let is_repeated =
            |&at: &usize| repeats.binary_search(&identity(&call.arguments[at])).is_ok();
        self.donated(call).find(is_repeated).map_or(Ok(()), |position| {
            let why = "is donated, and the same buffer is passed as another argument too";
            Err(Error::invalid(format!("argument {position} {why}")))
        })
    }
}
