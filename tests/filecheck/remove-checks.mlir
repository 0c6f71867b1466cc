// RUN: fencepost opt %s -p remove-checks --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: int32[::1]", "k: int"]
} {
  kernel.func entry @f(%a: !kernel.array<int32[::1]>, %k: i64) {
    %zero = arith.constant 0 : i64
    %one = arith.constant 1 : i64
    %n = kernel.extent %a axis 0 : i64
    // CHECK:      kernel.for %i = %zero to %n step %one ascending no_overflow {
    // CHECK-NEXT:   %x = kernel.load %a[%i]
    kernel.for %i = %zero to %n step %one {
      %at = kernel.index %i in %n wrap check of "a" : i64
      %x = kernel.load %a[%at] : i32
      // A thread's index is never negative, but may be too large.
      // CHECK: kernel.index %t in %n check of "a"
      %t = kernel.coordinate thread_idx x : i64
      %mine = kernel.index %t in %n wrap check of "a" : i64
      kernel.store %a[%mine], %x
      // Nothing is known of an argument.
      // CHECK: kernel.index %k in %n wrap check of "a"
      %any = kernel.index %k in %n wrap check of "a" : i64
      kernel.store %a[%any], %x
      kernel.continue
    }
    kernel.return
  }
}
