// RUN: fencepost opt %s -p prefetch-loads --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: float32[::1]", "out: float32[::1]"],
  kernel.assumed = ["disjoint(a, out)"]
} {
  kernel.func entry @f(%a: !kernel.array<float32[::1]>, %out: !kernel.array<float32[::1]>) {
    %zero = arith.constant 0 : i64
    %one = arith.constant 1 : i64
    %n = kernel.extent %a axis 0 : i64
    // CHECK:      kernel.load %a[%zero]
    // CHECK:      kernel.for %i = {{.*}} carry(%[[NOW:\w+]] =
    // CHECK:        %[[NEXT:\w+]] = kernel.load %a
    // CHECK-NEXT:   kernel.barrier
    // CHECK-NEXT:   kernel.store %out[%i], %[[NOW]]
    // CHECK-NEXT:   kernel.continue %[[NEXT]]
    kernel.for %i = %zero to %n step %one ascending no_overflow {
      %x = kernel.load %a[%i] : f32
      kernel.barrier
      kernel.store %out[%i], %x
      kernel.continue
    }
    kernel.return
  }
}
