//! The paths of products and convolutions that whole random programs seldom reach.

use fusee_cpu::Cpu;
use fusee_graph::{Activation, Routine};
use fusee_plan::Target;
use fusee_runtime::Queue;
use fusee_sim_device::{BUSY, SimulatedGpu};
use fusee_testing::{Case, Scale};

use crate::device;

/// Holds each case to the reference on both devices, and gives the routines that they called.
fn check(cases: impl IntoIterator<Item = Case>) -> Vec<Routine> {
    let (cpu, gpu) = (Cpu::new(Some(3), None).unwrap(), SimulatedGpu::new(BUSY));
    let devices = [(Queue::new(cpu), &Target::CPU), (Queue::new(gpu), Target::gpu((9, 0)))];
    let mut routines = Vec::new();
    for case in cases {
        let expected = case.expected();
        for (queue, target) in &devices {
            let target = Target { generated_product: 0, ..(*target).clone() };
            let run = |case: &Case| device::run(case, &target, queue).map_err(|e| e.to_string());
            case.verify(&expected, &run).unwrap_or_else(|report| panic!("{report}"));
            let plan = fusee_plan::plan(&case.program, &target).unwrap();
            routines.extend(plan.routines.into_iter().map(|call| call.routine));
        }
    }
    routines
}

fn case(function: &str) -> Case {
    Case::of_program(fusee_import::read(format!("func.func @main{function}").as_bytes()).unwrap())
}

#[test]
fn every_part_of_an_epilogue() {
    let scale = |seed| if seed % 8 == 0 { Scale::Medium } else { Scale::Small };
    let routines = check((0..150).map(|seed| Case::of_recipe("layer", seed, scale(seed))));
    let epilogues = || routines.iter().filter_map(Routine::epilogue);
    assert!(epilogues().any(|epilogue| epilogue.scale.is_some()));
    assert!(epilogues().any(|epilogue| epilogue.bias && epilogue.addend.is_some()));
    for activation in [Activation::Relu, Activation::Gelu] {
        assert!(epilogues().any(|epilogue| epilogue.activation == Some(activation)));
    }
}

#[test]
fn narrow_operands_in_every_layout() {
    let types = [("bf16", "bf16"), ("f16", "f32"), ("i8", "i32"), ("f8E4M3FN", "bf16")];
    let shapes = [(2, 300, 45), (19, 41, 21), (30, 70, 3), (13, 9, 5)];
    let product = |((from, to), (m, k, n), layout): ((&str, &str), (u32, u32, u32), u32)| {
        let (left, right) = (layout & 1, layout >> 1);
        let ty = |free, summed| match summed {
            0 => format!("tensor<{k}x{free}x{from}>"),
            _ => format!("tensor<{free}x{k}x{from}>"),
        };
        let (a, b, c) = (ty(m, left), ty(n, right), format!("tensor<{m}x{n}x{to}>"));
        case(&format!(
            "(%a: {a}, %b: {b}) -> {c} {{
              %c = stablehlo.dot_general %a, %b, contracting_dims = [{left}] x [{right}]
                : ({a}, {b}) -> {c}
              return %c : {c}
            }}"
        ))
    };
    let all = (0..64).map(|i| (types[i % 4], shapes[i / 4 % 4], i as u32 / 16));
    // The CPU has no library for integers.
    assert_eq!(check(all.map(product)).len(), 2 * 64 - 16);
}

#[test]
fn an_invariant_operand_is_packed_before_its_loop() {
    let with_weights = |(weights, summed)| {
        let (x, y) = ("tensor<5x70xf32>", "tensor<5x128xf32>");
        case(&format!(
            "(%x: {x}, %w: {weights}, %y: {y}) -> {y} {{
              %zero = stablehlo.constant dense<0> : tensor<i32>
              %end:3 = stablehlo.while(%i = %zero, %a = %x, %sum = %y) : tensor<i32>, {x}, {y}
              cond {{
                %trips = stablehlo.constant dense<2> : tensor<i32>
                %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
                stablehlo.return %more : tensor<i1>
              }} do {{
                %one = stablehlo.constant dense<1> : tensor<i32>
                %next = stablehlo.add %i, %one : tensor<i32>
                %p = stablehlo.dot_general %a, %w, contracting_dims = [1] x [{summed}]
                  : ({x}, {weights}) -> {y}
                %total = stablehlo.add %sum, %p : {y}
                %twice = stablehlo.add %a, %a : {x}
                stablehlo.return %next, %twice, %total : tensor<i32>, {x}, {y}
              }}
              return %end#2 : {y}
            }}"
        ))
    };
    let routines = check([("tensor<70x128xf32>", 0), ("tensor<128x70xf32>", 1)].map(with_weights));
    let is_packed = |routine: &&Routine| match routine {
        Routine::MatMul(product) => {
            product.rhs_panel.is_some() && product.epilogue.addend.is_some()
        }
        _ => false,
    };
    assert_eq!(routines.iter().filter(is_packed).count(), 2);
}
