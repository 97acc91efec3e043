//! The paths of products and convolutions that whole random programs seldom reach.

use fusee_cpu::Cpu;
use fusee_graph::{Activation, Convolution, Routine};
use fusee_plan::Target;
use fusee_runtime::Queue;
use fusee_sim_device::{BUSY, SimulatedGpu};
use fusee_testing::{Case, Scale};

use crate::device;

fn check(cases: impl IntoIterator<Item = Case>) -> Vec<Routine> {
    check_with((9, 0), cases)
}

/// Holds each case to the reference on a CPU and on such a card, and gives the routines called.
fn check_with(capability: (u32, u32), cases: impl IntoIterator<Item = Case>) -> Vec<Routine> {
    let (cpu, gpu) = (Cpu::new(Some(3), None).unwrap(), SimulatedGpu::new(BUSY));
    let devices = [(Queue::new(cpu), &Target::CPU), (Queue::new(gpu), Target::gpu(capability))];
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
fn thin_products_in_both_layouts() {
    let layer = |(m, k, summed, from, to)| {
        let a = format!("tensor<{m}x{k}x{from}>");
        let b =
            format!("tensor<{}x{from}>", [format!("{k}x256"), format!("256x{k}")][summed as usize]);
        let (row, c) = (format!("tensor<256x{to}>"), format!("tensor<{m}x256x{to}>"));
        case(&format!(
            "(%a: {a}, %b: {b}, %bias: {row}, %c: {c}) -> {c} {{
              %sums = stablehlo.dot_general %a, %b, contracting_dims = [1] x [{summed}]
                : ({a}, {b}) -> {c}
              %rows = stablehlo.broadcast_in_dim %bias, dims = [1] : ({row}) -> {c}
              %biased = stablehlo.add %sums, %rows : {c}
              %total = stablehlo.subtract %biased, %c : {c}
              return %total : {c}
            }}"
        ))
    };
    assert_eq!(check([(9, 160, 0, "bf16", "bf16"), (2, 576, 1, "f16", "f32")].map(layer)).len(), 4);
}

/// The convolutions among `routines`.
fn convolutions(routines: Vec<Routine>) -> impl Iterator<Item = Convolution> {
    routines.into_iter().filter_map(|routine| match routine {
        Routine::Convolution(conv) => Some(conv),
        _ => None,
    })
}

#[test]
fn quantised_convolutions_in_every_layout() {
    for (capability, channels, vector) in [((9, 0), 8, 1), ((7, 5), 12, 4), ((7, 5), 32, 32)] {
        let (x, w) =
            (format!("tensor<1x{channels}x4x3x"), format!("tensor<{channels}x{channels}x3x1xi8>"));
        let layer = case(&format!(
            "(%x: {x}i8>, %w: {w}) -> {x}i8> {{
              %sums = stablehlo.convolution(%x, %w)
                dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {{pad = [[2, 0], [0, 0]]}}
                {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}}
                : ({x}i8>, {w}) -> {x}i32>
              %real = stablehlo.convert %sums : ({x}i32>) -> {x}f32>
              %scale = stablehlo.constant dense<1.5> : {x}f32>
              %scaled = stablehlo.multiply %real, %scale : {x}f32>
              %whole = stablehlo.round_nearest_even %scaled : {x}f32>
              %floor = stablehlo.constant dense<-9.0> : {x}f32>
              %clamped = stablehlo.maximum %whole, %floor : {x}f32>
              %bytes = stablehlo.convert %clamped : ({x}f32>) -> {x}i8>
              return %bytes : {x}i8>
            }}"
        ));
        let mut called = convolutions(check_with(capability, [layer]));
        assert!(called.any(|conv| conv.vector == vector && conv.epilogue.scale.is_some()));
    }
}

#[test]
fn pictures_have_their_taps_gathered_for_the_result_and_the_filters_gradient() {
    let (x, w, y) = ("tensor<2x6x9x3xf16>", "tensor<2x3x3x8xf16>", "tensor<2x5x5x8xf16>");
    let groups = "{batch_group_count = 1 : i64, feature_group_count = 1 : i64}";
    let both = case(&format!(
        "(%x: {x}, %w: {w}, %g: {y}) -> ({y}, {w}) {{
          %y = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
            window = {{stride = [1, 2], pad = [[0, 0], [2, 0]]}} {groups} : ({x}, {w}) -> {y}
          %d = stablehlo.convolution(%x, %g) dim_numbers = [f, 0, 1, b]x[i, 0, 1, o]->[0, 1, b, f],
            window = {{rhs_dilate = [1, 2], pad = [[0, 0], [2, 0]]}} {groups} : ({x}, {y}) -> {w}
          return %y, %d : {y}, {w}
        }}"
    ));
    assert_eq!(
        convolutions(check([both])).filter(|conv| conv.input[..] == [2, 6, 5, 16]).count(),
        2
    );
}

#[test]
fn an_invariant_operand_is_packed_before_its_loop() {
    let with_weights = |(weights, summed)| {
        let (x, y) = ("tensor<5x120xf32>", "tensor<5x128xf32>");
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
                %part = stablehlo.slice %total [0:5, 0:120] : ({y}) -> {x}
                stablehlo.return %next, %part, %total : tensor<i32>, {x}, {y}
              }}
              return %end#2 : {y}
            }}"
        ))
    };
    let routines =
        check([("tensor<120x128xf32>", 0), ("tensor<128x120xf32>", 1)].map(with_weights));
    let is_packed = |routine: &&Routine| match routine {
        Routine::MatMul(product) => {
            product.rhs_panel.is_some() && product.epilogue.addend.is_some()
        }
        _ => false,
    };
    assert_eq!(routines.iter().filter(is_packed).count(), 2);
}
