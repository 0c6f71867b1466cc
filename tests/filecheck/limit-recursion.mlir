// RUN: fencepost opt %s -p limit-recursion,limit-recursion --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["n: int"],
  kernel.options = {max_depth = 9}
} {
  kernel.func entry @f(%n: i64) {
    // CHECK: kernel.call @down(%n, {{%\w+}})
    kernel.call @down(%n)
    kernel.return
  }
  // The depth is counted once, however often the pass runs.
  // CHECK:      kernel.func @down(%m: i64, %depth: i32) {
  // CHECK-NEXT:   [[LIMIT:%\w+]] = arith.constant 9 : i32
  // CHECK-NEXT:   [[WITHIN:%\w+]] = arith.cmpi ult, %depth, [[LIMIT]]
  // CHECK-NEXT:   kernel.check [[WITHIN]] else "RecursionError"
  // CHECK-NEXT:   kernel.stack_room
  // CHECK:        [[DEEPER:%\w+]] = arith.addi %depth
  // CHECK-NEXT:   kernel.call @down(%m, [[DEEPER]])
  kernel.func @down(%m: i64) {
    kernel.call @down(%m)
    kernel.return
  }
}
