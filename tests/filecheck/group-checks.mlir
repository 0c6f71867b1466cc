// RUN: fencepost opt %s -p group-checks --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: int64[::1]", "i: int", "j: int"]
} {
  kernel.func entry @f(%a: !kernel.array<int64[::1]>, %i: i64, %j: i64) {
    %n = kernel.extent %a axis 0 : i64
    // CHECK:      %p = kernel.index %i
    // CHECK-NEXT: %q = kernel.index %j
    // CHECK-NEXT: %x = kernel.load
    // CHECK-NEXT: %twice = arith.addi
    // CHECK-NEXT: %y = kernel.load
    %p = kernel.index %i in %n check of "a" : i64
    %x = kernel.load %a[%p] : i64
    %twice = arith.addi %x, %x : i64
    %q = kernel.index %j in %n check of "a" : i64
    %y = kernel.load %a[%q] : i64
    // The first check depends on a load. The second must not move ahead of a global store.
    // CHECK-NEXT: %r = kernel.index %twice
    // CHECK-NEXT: kernel.store
    // CHECK-NEXT: %s = kernel.index %y
    %r = kernel.index %twice in %n check of "a" : i64
    kernel.store %a[%r], %y
    %s = kernel.index %y in %n check of "a" : i64
    kernel.return
  }
}
