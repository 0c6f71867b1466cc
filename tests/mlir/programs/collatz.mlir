// RUN: --convert-linalg-to-parallel-loops --canonicalize
func.func private @next(%n: i64) -> i64 {
  %one = arith.constant 1 : i64
  %two = arith.constant 2 : i64
  %three = arith.constant 3 : i64
  %rest = arith.remsi %n, %two : i64
  %which = arith.index_cast %rest : i64 to index
  %result = scf.index_switch %which -> i64
  case 0 {
    %half = arith.floordivsi %n, %two : i64
    scf.yield %half : i64
  }
  default {
    %triple = arith.muli %n, %three overflow<nsw> : i64
    %more = arith.addi %triple, %one : i64
    scf.yield %more : i64
  }
  return %result : i64
}

func.func @collatz(%starts: memref<?xi64>, %steps: memref<?xi32>) {
  linalg.generic {
    indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]
  } ins(%starts : memref<?xi64>) outs(%steps : memref<?xi32>) {
  ^bb0(%start: i64, %unused: i32):
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %end = arith.constant 1 : i64
    %positive = arith.cmpi sge, %start, %end : i64
    cf.assert %positive, "a {start} must be positive"
    %last:2 = scf.while (%n = %start, %count = %zero) : (i64, i32) -> (i32, i64) {
      %goes_on = arith.cmpi ne, %n, %end : i64
      scf.condition(%goes_on) %count, %n : i32, i64
    } do {
    ^bb0(%count: i32, %n: i64):
      %next = func.call @next(%n) : (i64) -> i64
      %more = arith.addi %count, %one : i32
      scf.yield %next, %more : i64, i32
    }
    linalg.yield %last#0 : i32
  }
  return
}
