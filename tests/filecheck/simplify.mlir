// RUN: fencepost opt %s -p simplify --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: float32[::1]", "i: int"]
} {
  // CHECK-LABEL: kernel.func entry @f
  kernel.func entry @f(%a: !kernel.array<float32[::1]>, %i: i64) {
    // Constants fold, equal sums merge, and a branch on a constant goes.
    // CHECK:      %[[SIX:\w+]] = arith.constant 6 : i64
    // CHECK-NEXT: %j = arith.addi %i, %[[SIX]]
    // CHECK-NEXT: %x = kernel.load %a[%j]
    // CHECK-NEXT: kernel.store %a[%j], %x
    // CHECK-NEXT: kernel.return
    %two = arith.constant 2 : i64
    %three = arith.constant 3 : i64
    %product = arith.muli %two, %three : i64
    %j = arith.addi %i, %product : i64
    %x = kernel.load %a[%j] : f32
    %less = arith.cmpi slt, %two, %three : i64
    kernel.if %less {
      %k = arith.addi %i, %product : i64
      kernel.store %a[%k], %x
      kernel.yield
    }
    kernel.return
  }
}
