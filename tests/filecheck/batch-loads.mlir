// RUN: fencepost opt %s -p batch-loads,batch-loads --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: int32[::1]", "n: int"]
} {
  kernel.func entry @f(%a: !kernel.array<int32[::1]>, %n: i64) {
    %zero = arith.constant 0 : i64
    %one = arith.constant 1 : i64
    %size = kernel.extent %a axis 0 : i64
    kernel.for %i = %zero to %n step %one ascending {
      %at = kernel.index %i in %size check of "a" : i64
      %x = kernel.load %a[%at] : i32
      %y = arith.muli %x, %x : i32
      kernel.store %a[%at], %y
      kernel.continue
    }
    kernel.return
  }
}

// CHECK:      %[[REST:\w+]] = kernel.if
// CHECK:        kernel.for {{.*}} settled
// CHECK-NOT:      kernel.index
// CHECK:          kernel.load
// CHECK-NEXT:     kernel.load
// CHECK-NEXT:     kernel.load
// CHECK-NEXT:     kernel.load
// CHECK-NEXT:     arith.muli
// CHECK-NEXT:     kernel.store
// CHECK:      kernel.for %{{\w+}} = %[[REST]] to %n step %one ascending settled attributes {fallback} {
// CHECK-NEXT:   kernel.index
// CHECK-NOT:  kernel.for
