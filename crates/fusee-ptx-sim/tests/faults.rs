//! The simulator finds each sort of fault, and passes the nearest program without it.

use fusee_ptx_sim::{Module, Problem};

/// Runs `body` in blocks of two warps over 512 bytes. `%r0` is the thread, `%d0` the buffer, and
/// `%d1` and `%r1` are the addresses of the thread's own word in it and in shared memory.
fn run(blocks: u32, body: &str) -> Result<(), Problem> {
    let text = format!(
        ".version 8.1\n.target sm_90\n.address_size 64
        .visible .entry k(.param .u64 a0) .reqntid 64 {{
        .reg .pred %p<1>; .reg .b32 %r<4>; .reg .b64 %d<2>; .shared .align 64 .b8 s[256];
        ld.param.u64 %d0, [a0]; mov.u32 %r0, %tid.x;
        mad.wide.s32 %d1, %r0, 4, %d0; mad.lo.s32 %r1, %r0, 4, 0;
        {body} ret; }}"
    );
    let kernel = Module::parse(&text).map_err(|fault| fault.problem)?.kernel("k").unwrap();
    let mut buffer = [0u128; 32];
    let start = buffer.as_mut_ptr() as usize;
    // SAFETY: the range is that of `buffer`, which nothing else uses meanwhile.
    let outcome = unsafe {
        kernel.launch(blocks, &[start as u64], std::slice::from_ref(&(start..start + 512)))
    };
    outcome.map_err(|fault| fault.problem)
}

#[test]
fn only_a_wide_enough_barrier_orders_threads() {
    let (write, read) = ("st.global.b32 [%d1], %r0;", "ld.global.b32 %r3, [%d1];");
    for (distance, barrier, ordered) in [
        (0, "", true),
        (1, "", false),
        (1, "bar.warp.sync -1;", true),
        (32, "bar.warp.sync -1;", false),
        (32, "bar.sync 0;", true),
    ] {
        let partner = format!("xor.b32 %r2, %r0, {distance}; mad.wide.s32 %d1, %r2, 4, %d0;");
        for (first, second) in [(write, read), (read, write), (write, write)] {
            let outcome = run(1, &format!("{first} {barrier} {partner} {second}"));
            let right =
                if ordered { outcome.is_ok() } else { matches!(outcome, Err(Problem::Race(_))) };
            assert!(right, "{first} {barrier} {second} at {distance} gives {outcome:?}");
        }
    }
}

#[test]
fn a_write_races_with_any_of_several_readers() {
    let body = |barrier| {
        format!(
            "ld.global.b32 %r2, [%d0]; {barrier} setp.eq.s32 %p0, %r0, 63; @%p0 st.global.b32 [%d0], 1;"
        )
    };
    assert!(matches!(run(1, &body("bar.warp.sync -1;")), Err(Problem::Race(_))));
    assert_eq!(run(1, &body("bar.sync 0;")), Ok(()));
    assert!(matches!(run(2, &body("bar.sync 0;")), Err(Problem::Race(_))));
}

#[test]
fn increments_race_with_everything_but_each_other() {
    let counted = |before, after| {
        let count = "mov.u32 %r2, 0; red.shared.add.u32 [%r2+0], 1;";
        run(
            1,
            &format!("st.shared.b32 [%r1], 0; {before} {count} {after} ld.shared.b32 %r3, [%r1];"),
        )
    };
    let (block, warp) = ("bar.sync 0;", "bar.warp.sync -1;");
    assert_eq!(counted(block, block), Ok(()));
    assert!(matches!(counted(warp, block), Err(Problem::Race(_))));
    assert!(matches!(counted(block, warp), Err(Problem::Race(_))));
}

#[test]
fn threads_may_write_the_same_value() {
    assert_eq!(run(2, "st.global.b32 [%d0], 7;"), Ok(()));
    let by_block = "mov.u32 %r2, %ctaid.x; st.global.b32 [%d0], %r2;";
    assert!(matches!(run(2, by_block), Err(Problem::Race(_))));
}

#[test]
fn memory_read_without_coherence_must_not_change() {
    let (write, read) = ("st.global.b32 [%d1], 1;", "ld.global.nc.b32 %r2, [%d1];");
    for (first, second) in [(write, read), (read, write)] {
        assert!(matches!(run(1, &format!("{first} bar.sync 0; {second}")), Err(Problem::Race(_))));
    }
}

#[test]
fn relaxed_accesses_race_only_with_others() {
    let post = "mov.u32 %r2, %ctaid.x; st.relaxed.gpu.global.b32 [%d0], %r2;";
    assert_eq!(run(2, &format!("{post} ld.relaxed.gpu.global.b32 %r3, [%d0];")), Ok(()));
    for plain in ["ld.global.b32 %r3, [%d0];", "st.global.b32 [%d0], 9;"] {
        for (first, second) in [(post, plain), (plain, post)] {
            assert!(matches!(run(2, &format!("{first} {second}")), Err(Problem::Race(_))));
        }
    }
}

#[test]
fn a_relaxed_write_may_be_missed_at_first() {
    let (post, poll) =
        ("st.relaxed.gpu.global.b32 [%d0], 1;", "ld.relaxed.gpu.global.b32 %r2, [%d0];");
    let divide = |polls| run(1, &format!("{post} {} div.u32 %r3, 1, %r2;", poll.repeat(polls)));
    assert_eq!((divide(1), divide(4)), (Err(Problem::Division), Ok(())));
}

#[test]
fn a_block_may_wait_only_for_those_that_have_started() {
    // Block `%r2` posts that it has run, and waits until block 0 has.
    let wait = "mad.wide.s32 %d1, %r2, 4, %d0; st.relaxed.gpu.global.b32 [%d1+4], 1;
        L: ld.relaxed.gpu.global.b32 %r3, [%d0+4]; setp.eq.s32 %p0, %r3, 0;
        vote.sync.any.pred %p0, %p0, -1; @%p0 bra.uni L;";
    assert_eq!(run(2, &format!("mov.u32 %r2, %ctaid.x; {wait}")), Err(Problem::Deadlock));
    let ticket = "atom.relaxed.gpu.global.add.u32 %r2, [%d0], 1; div.u32 %r2, %r2, 64;";
    assert_eq!(run(2, &format!("{ticket} {wait}")), Ok(()));
}

#[test]
fn bad_addresses() {
    assert_eq!(run(1, "ld.global.v2.b32 {%r2, %r3}, [%d0+504];"), Ok(()));
    assert!(matches!(run(1, "ld.global.v2.b32 {%r2, %r3}, [%d0+4];"), Err(Problem::Misaligned(_))));
    for access in
        ["ld.global.u8 %r2, [%d0+512];", "st.global.u8 [%d0+-1], 0;", "st.shared.b32 [%r1+4], 0;"]
    {
        assert!(matches!(run(1, access), Err(Problem::OutOfBounds(_))), "{access}");
    }
}

#[test]
fn undefined_values() {
    let narrow = "st.shared.u16 [%r1], 0; ld.shared.b32 %r2, [%r1];";
    assert_eq!(run(1, narrow), Err(Problem::UndefinedMemory(0)));
    let in_first_block = "mov.u32 %r2, %ctaid.x; setp.eq.s32 %p0, %r2, 0;
        @%p0 st.shared.b32 [%r1], 0; ld.shared.b32 %r2, [%r1];";
    assert_eq!(run(1, in_first_block), Ok(()));
    assert_eq!(run(2, in_first_block), Err(Problem::UndefinedMemory(0)));
    let masked = "setp.lt.u32 %p0, %r0, 5; @%p0 ld.global.b32 %r2, [%d1]; add.s32 %r3, %r2, 1;";
    assert_eq!(run(1, masked), Err(Problem::UndefinedRegister));
    assert_eq!(run(1, "div.u32 %r2, 1, %r0;"), Err(Problem::Division));
}

#[test]
fn threads_that_part() {
    let skip =
        |threads, what| format!("setp.lt.u32 %p0, %r0, {threads}; @%p0 bra.uni L; {what} L:");
    assert_eq!(run(1, &skip(32, "")), Ok(()));
    assert_eq!(run(1, &skip(5, "")), Err(Problem::Divergence));
    assert_eq!(run(1, &skip(32, "bar.sync 0;")), Err(Problem::Divergence));
}

#[test]
fn what_is_not_simulated_is_refused() {
    for text in ["add.f32 %r2, %r0, %r0", "add.s32 %r4, %r0, 1", "add.s32 %r2, %r0", "bra.uni L"] {
        assert_eq!(run(1, &format!("{text};")), Err(Problem::Syntax(text.into())));
    }
    assert!(matches!(run(0, ""), Err(Problem::Limit(_))));
}
