//! The inner loops that speed depends on hold the instructions they need and no others.

use fusee_kernel::lane::{Access, Binary, Builder, Kind, Reg, Regs, Relation};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, Register};

use super::plain;
use crate::{Isa, assemble};

const X86: [Isa; 2] = [Isa::Avx2, Isa::Avx512];

/// The code of a loop of 100 trips that carries `inits`, whose results are then stored.
fn counted_loop(
    isa: Isa,
    inits: impl FnOnce(&mut Builder) -> Vec<Reg>,
    body: impl FnOnce(&mut Builder, &[Reg], Reg) -> Vec<Reg>,
) -> Vec<u8> {
    let mut b = Builder::new(isa.machine());
    let inits = [vec![b.int(Kind::I64, 0)], inits(&mut b)].concat();
    let results = b.repeat(&inits, |b, current| {
        let next = body(b, &current[1..], current[0]);
        let count = b.binary_int(Binary::Add, current[0], 1);
        ([count].into_iter().chain(next).collect::<Regs>(), b.compare_int(Relation::Lt, count, 100))
    });
    for (number, &result) in results.iter().enumerate().skip(1) {
        let access = plain(&mut b, 0, 64 * number, Kind::F32, true);
        b.store(&[result], access);
    }
    assemble(&b.finish(3, 1, 1), isa)
}

/// The instructions of one trip, on x86.
fn inner_loop(
    isa: Isa,
    inits: impl FnOnce(&mut Builder) -> Vec<Reg>,
    body: impl FnOnce(&mut Builder, &[Reg], Reg) -> Vec<Reg>,
) -> Vec<Instruction> {
    let code = counted_loop(isa, inits, body);
    let mut all: Vec<Instruction> =
        Decoder::new(64, &code, DecoderOptions::NONE).into_iter().collect();
    all.truncate(1 + all.iter().position(|found| found.mnemonic() == Mnemonic::Jl).unwrap());
    let top = all[all.len() - 1].near_branch_target();
    all.into_iter().filter(|found| found.ip() >= top).collect()
}

fn zeros(count: usize) -> impl FnOnce(&mut Builder) -> Vec<Reg> {
    move |b| {
        let zero = b.float(Kind::F32, 0.0);
        vec![b.splat(zero); count]
    }
}

fn load(b: &mut Builder, argument: u32, index: Reg, offset: usize, varying: bool) -> Reg {
    let access = plain(b, argument, offset, Kind::F32, varying);
    b.load(Kind::F32, 1, Access { index: Some(index), read_only: true, ..access })[0]
}

/// The counter, its comparison and the jump.
const OVERHEAD: usize = 3;

/// One step of a product whose tile has two vectors in each row.
fn add_products(b: &mut Builder, sums: &[Reg], index: Reg) -> Vec<Reg> {
    let columns = [0, 64].map(|offset| load(b, 1, index, offset, true));
    let row = |(row, sums): (usize, &[Reg])| {
        let x = load(b, 2, index, 1024 * row, false);
        [0, 1].map(|column| b.fma(x, columns[column], sums[column]))
    };
    sums.chunks(2).enumerate().flat_map(row).collect()
}

#[test]
fn twelve_sums_of_products_stay_in_registers() {
    for isa in X86 {
        assert_eq!(
            inner_loop(isa, zeros(12), add_products).len(),
            12 + 2 + 6 + OVERHEAD,
            "{isa:?}"
        );
    }
    let code = counted_loop(Isa::Neon, zeros(12), add_products);
    let mut words = code.as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes));
    let jump = words.find(|word| word >> 24 == 0x54).expect("a conditional jump");
    let length = 1 - (jump << 8 >> 13);
    // Each vector is two registers, and each operand takes an addition for its address.
    assert_eq!(length as usize, 24 + 4 + 6 + 2 + OVERHEAD);
}

#[test]
fn loads_fold_into_their_users() {
    for isa in X86 {
        let found = inner_loop(isa, zeros(4), |b, sums, index| {
            let add = |(number, &sum): (usize, &Reg)| {
                let x = load(b, 1, index, 64 * number, true);
                b.add(sum, x)
            };
            sums.iter().enumerate().map(add).collect()
        });
        assert_eq!(found.len(), 4 + OVERHEAD, "{isa:?}");
    }
}

#[test]
fn only_the_sums_that_do_not_fit_go_through_memory() {
    let found = inner_loop(Isa::Avx2, zeros(20), |b, sums, index| {
        let x = load(b, 1, index, 0, true);
        sums.iter().map(|&sum| b.add(sum, x)).collect()
    });
    // Each is read as an operand and stored once.
    let in_frame = found.iter().filter(|found| found.memory_base() == Register::RSP).count();
    assert!(
        in_frame <= 2 * 7 && found.len() <= 1 + 20 + 7 + OVERHEAD,
        "{in_frame} {}",
        found.len()
    );
}

#[test]
fn long_chains_are_interleaved() {
    for isa in X86 {
        let found = inner_loop(isa, zeros(2), |b, values, _| {
            values.iter().map(|&start| (0..20).fold(start, |x, _| b.mul(x, x))).collect()
        });
        assert_eq!(found.len(), 40 + OVERHEAD, "{isa:?}");
        assert!(
            found[..40].windows(2).all(|pair| pair[0].op0_register() != pair[1].op1_register())
        );
    }
}
