//! Fusee's calls and kernels in `jax.profiler.trace`, as planes of an `XSpace` message.

use std::collections::HashMap;
use std::time::{SystemTime, UNIX_EPOCH};

use fusee::internal::catch_panic;
use fusee::internal::trace::{self, Span, Track};

use crate::abi::error::{self, Status, status};
use crate::abi::table::Entry;
use crate::abi::{Header, Out, Text};
use crate::protobuf::Message;

/// One profiling session: the message, once it has stopped.
type Session = Vec<u8>;

/// `PLUGIN_Profiler_Api`, as far as `collect_data`. Its errors have the form of PJRT's.
#[repr(C)]
pub struct Api {
    header: Header,
    errors: [Entry; 3],
    create: extern "C" fn(&mut Create) -> Status,
    destroy: extern "C" fn(&mut Args<Option<Box<Session>>>) -> Status,
    start: extern "C" fn(&mut Args<&mut Session>) -> Status,
    stop: extern "C" fn(&mut Args<&mut Session>) -> Status,
    collect: extern "C" fn(&mut Args<Collect>) -> Status,
}

pub static API: Api = Api {
    header: Header::of::<Api>(),
    errors: [error::destroy, error::message, error::code],
    create,
    destroy,
    start,
    stop,
    collect,
};

/// These arguments start with a size, which the caller does not always set.
#[repr(C)]
struct Args<T>(Out<usize>, T);
#[repr(C)]
struct Create(Args<Text>, Out<Box<Session>>);
#[repr(C)]
struct Collect<'a>(&'a Session, Out<Text>);

extern "C" fn create(Create(_options, session): &mut Create) -> Status {
    session.write(Box::default());
    Status::NULL
}

extern "C" fn destroy(Args(_, session): &mut Args<Option<Box<Session>>>) -> Status {
    session.take();
    Status::NULL
}

extern "C" fn start(_: &mut Args<&mut Session>) -> Status {
    trace::start();
    Status::NULL
}

extern "C" fn stop(Args(_, session): &mut Args<&mut Session>) -> Status {
    status(catch_panic(|| {
        **session = space(&trace::stop());
        Ok(())
    }))
}

extern "C" fn collect(Args(_, Collect(session, bytes)): &mut Args<Collect>) -> Status {
    bytes.write(Text::of(session));
    Status::NULL
}

/// The statistics of an event. Each one's number is its position plus one.
const STATISTICS: [&str; 2] = ["hlo_module", "source"];

fn space(spans: &[Span]) -> Vec<u8> {
    let mut tracks: Vec<Track> = Vec::new();
    for span in spans {
        if !tracks.contains(&span.track) {
            tracks.push(span.track);
        }
    }
    let mut space = Message::default();
    for same in tracks.iter().filter(|track| matches!(track, Track::Gpu(_))) {
        space = space.message(1, plane(std::slice::from_ref(same), spans));
    }
    tracks.retain(|track| matches!(track, Track::Thread(_)));
    if !tracks.is_empty() {
        space = space.message(1, plane(&tracks, spans));
    }
    space.0
}

/// The `XPlane` of one device, with a line of calls and a line of steps for each of its tracks.
fn plane(tracks: &[Track], spans: &[Span]) -> Message {
    // Viewers know devices by these prefixes.
    let (id, name) = match tracks[0] {
        Track::Gpu(ordinal) => (ordinal, format!("/device:GPU:{ordinal}")),
        Track::Thread(_) => (0, "/device:CUSTOM:Fusee CPU".into()),
    };
    let mut plane = Message::default().number(1, id as u64).text(2, &name);
    let mut names = HashMap::new();
    let lines = tracks.iter().flat_map(|&track| [(track, "Programs"), (track, "Kernels")]);
    for (id, (track, name)) in (1..).zip(lines) {
        let on_line = |span: &&Span| span.track == track && span.step.is_some() == (id % 2 == 0);
        let line = line(spans.iter().filter(on_line), &mut names);
        plane = plane.message(3, line.number(1, id).text(2, name));
    }
    let entry = |id: u64, name: &str| {
        Message::default().number(1, id).message(2, Message::default().number(1, id).text(2, name))
    };
    for (name, id) in names {
        plane = plane.message(4, entry(id, name));
    }
    (1..).zip(STATISTICS).fold(plane, |plane, (id, name)| plane.message(5, entry(id, name)))
}

/// The events of an `XLine`. `names` numbers their names.
fn line<'a>(
    spans: impl Iterator<Item = &'a Span> + Clone,
    names: &mut HashMap<&'a str, u64>,
) -> Message {
    let nanoseconds = |time: SystemTime, since: SystemTime| {
        time.duration_since(since).map_or(0, |duration| duration.as_nanos() as u64)
    };
    let origin = spans.clone().map(|span| span.issued).min().unwrap_or(UNIX_EPOCH);
    let mut line = Message::default().number(3, nanoseconds(origin, UNIX_EPOCH));
    let mut stream_free = origin;
    for span in spans {
        let Some(&took) = span.took.get() else { continue };
        let is_queued = matches!(span.track, Track::Gpu(_));
        let start = if is_queued { span.issued.max(stream_free) } else { span.issued };
        let done = start + took;
        stream_free = done;

        let name = span.step.as_ref().map_or(&span.program, |(name, _)| name);
        let next = names.len() as u64 + 1;
        let mut event = Message::default()
            .number(1, *names.entry(name).or_insert(next))
            .number(2, 1000 * nanoseconds(start, origin))
            .number(3, 1000 * nanoseconds(done, start));
        let source = span.step.as_ref().and_then(|(_, location)| location.as_str());
        for (id, value) in (1..).zip([Some(&*span.program), source]) {
            if let Some(value) = value {
                event = event.message(4, Message::default().number(1, id).text(5, value));
            }
        }
        line = line.message(4, event);
    }
    line
}
