//! Loops, branches and the ordering of memory.

use fusee_kernel::lane::{Access, Base, Binary, Cast, Expr, Function, Kind, Regs, Relation};
use fusee_ptx::Arch;

use crate::harness::{ARCHES, Probe, assemble, random};

/// Carried values that take each other's places, directly and under other names.
fn rotation(arch: Arch) -> Function {
    let mut probe = Probe::new(arch, 1, 1);
    let [x, y, z] = [Kind::I32, Kind::I32, Kind::F32].map(|kind| probe.input(0, kind));
    let b = &mut probe.b;
    let inits = [x, b.not(y), z, b.int(Kind::I32, 0), b.bool(true), b.bool(false)];
    let results = b.repeat(&inits, |b, now| {
        let trips = b.binary_int(Binary::Add, now[3], 1);
        let (again, yes) = (b.compare_int(Relation::Lt, trips, 4), b.bool(true));
        let (float, bits) =
            (b.cast(Cast::Bits, now[0], Kind::F32), b.cast(Cast::Bits, now[2], Kind::I32));
        (Regs::from_slice(&[now[1], bits, float, trips, again, yes]), now[4])
    });
    results.into_iter().for_each(|value| probe.record(value));
    probe.check(arch, random(3).take(32))
}

/// Branches with one arm and with two, in which the same address is first needed.
fn branches(arch: Arch) -> Function {
    let mut probe = Probe::new(arch, 3, 3);
    let access = probe.cell(0, 0, Kind::I64);
    let b = &mut probe.b;
    let (task, warp) = (b.expr(Expr::Task), b.expr(Expr::Warp));
    let (chosen, first) =
        (b.compare_int(Relation::Eq, warp, 1), b.compare_int(Relation::Eq, task, 0));
    let defaults = [task, b.bool(false)];
    b.begin_arm();
    let inner =
        b.when(first, &defaults, |b| Regs::from_slice(&[b.load(Kind::I64, 1, access)[0], chosen]));
    let then = b.end_arm(&inner);
    b.begin_arm();
    let (loaded, never) = (b.load(Kind::I64, 1, access)[0], b.bool(false));
    let once = b.repeat(&[loaded], |b, now| (Regs::from_slice(&[b.not(now[0])]), never));
    let otherwise = b.end_arm(&[once[0], first]);
    let mut results = b.choose(chosen, then, otherwise);
    results.push(probe.input(0, Kind::I64));
    results.into_iter().for_each(|value| probe.record(value));
    probe.check(arch, random(4).take(9 * 32))
}

/// Threads pass values round through scratch memory.
fn exchange(arch: Arch, warps: u32) -> Function {
    let mut probe = Probe::new(arch, 2, warps);
    let value = probe.input(0, Kind::I32);
    let b = &mut probe.b;
    b.reserve(warps * 128);
    let warp = b.expr(Expr::Warp);
    let index = Some(b.binary_int(Binary::Mul, warp, 32));
    let own = Access { index, stride: 4, ..Access::new(Base::Scratch, 4) };
    b.store(&[value], own);
    b.barrier();
    let index = Some(b.binary_int(Binary::Mul, warp, -32));
    let mirrored = b.load(
        Kind::I32,
        1,
        Access { index, stride: -4, offset: i64::from(warps) * 128 - 4, ..own },
    );
    probe.record(mirrored[0]);
    probe.check(arch, random(5).take(2 * 32 * warps as usize))
}

/// A loop updates one word with uniform accesses and no barrier.
fn counter(arch: Arch) -> Function {
    let mut probe = Probe::new(arch, 1, 1);
    let b = &mut probe.b;
    let (word, zero) = (Access::new(Base::Global(b.argument(0)), 4), b.int(Kind::I32, 0));
    b.repeat(&[zero], |b, trips| {
        let old = b.load(Kind::I32, 1, word)[0];
        let (new, trips) = (b.mul(old, old), b.binary_int(Binary::Add, trips[0], 1));
        b.store(&[new], word);
        (Regs::from_slice(&[trips]), b.compare_int(Relation::Lt, trips, 3))
    });
    let last = b.load(Kind::I32, 1, word)[0];
    probe.record(last);
    probe.check(arch, [3])
}

/// Lanes overwrite what other lanes have just loaded.
fn reversal(arch: Arch) -> Function {
    let mut probe = Probe::new(arch, 1, 1);
    let (value, own) = (probe.input(0, Kind::I64), probe.cell(0, 0, Kind::I64));
    probe.b.store(&[value], Access { stride: -8, offset: 31 * 8, ..own });
    probe.check(arch, random(6).take(32))
}

#[test]
fn control_flow_agrees_with_the_interpreter() {
    for arch in ARCHES {
        let functions = [
            rotation(arch),
            branches(arch),
            exchange(arch, 1),
            exchange(arch, 32),
            counter(arch),
            reversal(arch),
        ];
        assemble(&functions, arch);
    }
}
