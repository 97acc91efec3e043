// A value two regions out is captured by both, and each branch captures a different one.
func.func @captures() {
  %a = stablehlo.constant dense<3> : tensor<i32>
  %b = stablehlo.constant dense<10> : tensor<i32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %limit = stablehlo.constant dense<25> : tensor<i32>
  %sum = stablehlo.while(%s = %zero) : tensor<i32>
  cond {
    %more = stablehlo.compare LT, %s, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %small = stablehlo.compare LT, %s, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %step = "stablehlo.if"(%small) ({
      stablehlo.return %a : tensor<i32>
    }, {
      stablehlo.return %b : tensor<i32>
    }) : (tensor<i1>) -> tensor<i32>
    %next = stablehlo.add %s, %step : tensor<i32>
    stablehlo.return %next : tensor<i32>
  }
  check.expect_eq_const %sum, dense<32> : tensor<i32>
  return
}

// -----

func.func @main() {
  %a = stablehlo.constant dense<1> : tensor<i8>
  %b = stablehlo.constant dense<[2.0, 3.0]> : tensor<2xf16>
  %inner = stablehlo.tuple %a, %b : tuple<tensor<i8>, tensor<2xf16>>
  %outer = stablehlo.tuple %inner, %b : tuple<tuple<tensor<i8>, tensor<2xf16>>, tensor<2xf16>>
  %last = call @last(%outer) : (tuple<tuple<tensor<i8>, tensor<2xf16>>, tensor<2xf16>>) -> tensor<2xf16>
  check.expect_eq %last, %b : tensor<2xf16>
  return
}

!nested = tuple<tuple<tensor<i8>, tensor<2xf16>>, tensor<2xf16>>
func.func @last(%t: !nested) -> tensor<2xf16> {
  %last = stablehlo.get_tuple_element %t[1] : (!nested) -> tensor<2xf16>
  return %last : tensor<2xf16>
}

// -----

// The combiner is wider than the input, and uses a constant from outside.
func.func @promotion() {
  %x = stablehlo.constant dense<[100, 100, 100]> : tensor<3xi8>
  %zero = stablehlo.constant dense<0> : tensor<i8>
  %cap = stablehlo.constant dense<1000> : tensor<i32>
  %sum = stablehlo.reduce(%x init: %zero) across dimensions = [0] : (tensor<3xi8>, tensor<i8>) -> tensor<i32>
    reducer(%p: tensor<i32>, %q: tensor<i32>) {
      %r = stablehlo.add %p, %q : tensor<i32>
      %s = stablehlo.minimum %r, %cap : tensor<i32>
      stablehlo.return %s : tensor<i32>
    }
  check.expect_eq_const %sum, dense<300> : tensor<i32>
  return
}

// -----

// A scan whose body is no single operation: each output is the carry before it.
func.func @scan() {
  %x = stablehlo.constant dense<[1, 2, 3]> : tensor<3xi32>
  %start = stablehlo.constant dense<10> : tensor<i32>
  %before, %end = chlo.scan(%x) inits(%start) dimension=0 attributes {is_reverse = true} {
  ^bb0(%element: tensor<i32>, %carry: tensor<i32>):
    %next = stablehlo.subtract %carry, %element : tensor<i32>
    stablehlo.return %carry, %next : tensor<i32>, tensor<i32>
  } : (tensor<3xi32>, tensor<i32>) -> (tensor<3xi32>, tensor<i32>)
  check.expect_eq_const %before, dense<[5, 7, 10]> : tensor<3xi32>
  check.expect_eq_const %end, dense<4> : tensor<i32>
  return
}
