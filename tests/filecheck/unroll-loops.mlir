// RUN: fencepost opt %s -p unroll-loops --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: float32[::1]", "x: float32"]
} {
  kernel.func entry @f(%a: !kernel.array<float32[::1]>, %x: f32) {
    %zero = arith.constant 0 : i64
    %one = arith.constant 1 : i64
    %two = arith.constant 2 : i64
    %n = kernel.extent %a axis 0 : i64
    // A loop with checks is copied, so that each check can be judged by itself.
    // CHECK:     kernel.index %zero in %n check
    // CHECK:     kernel.index %one in %n check
    kernel.for %k = %zero to %two step %one {
      %at = kernel.index %k in %n wrap check of "a" : i64
      kernel.store %a[%at], %x
      kernel.continue
    }
    // Any other is left to LLVM.
    // CHECK:     kernel.for %j = {{.*}} unrolled {
    kernel.for %j = %zero to %two step %one {
      kernel.store %a[%j], %x
      kernel.continue
    }
    kernel.return
  }
}
