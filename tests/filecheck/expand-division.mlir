// RUN: fencepost opt %s -p expand-division --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: int64[::1]", "d: int"],
  kernel.launch = [
    "a.address = 4096", "a.shape[0] = 64", "a.strides[0] = 8",
    "d = 7", "fp.grid_dim.x = 2", "fp.block_dim.x = 32", "may_fix_constants() = 1"
  ]
} {
  // CHECK: kernel.computed = ["multiplier(d, 63)", "ceil_log2(d)"]
  kernel.func entry @f(%a: !kernel.array<int64[::1]>, %d: i64) {
    %one = arith.constant 1 : i64
    %n = kernel.extent %a axis 0 : i64
    kernel.for %i = %one to %n step %one {
      // The next position on a ring takes a difference and a minimum.
      // CHECK:      %[[BEYOND:\w+]] = arith.subi %next, %n
      // CHECK-NEXT: arith.minui %next, %[[BEYOND]]
      %next = arith.addi %i, %one : i64
      %wrapped = kernel.floor_mod %next, %n : i64
      // The host prepares a division by an argument.
      // CHECK:      kernel.computed 0
      // CHECK-NOT:  arith.div
      %quotient = kernel.floor_div %i, %d : i64
      kernel.store %a[%wrapped], %quotient
      kernel.continue
    }
    kernel.return
  }
}
