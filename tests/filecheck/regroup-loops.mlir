// RUN: fencepost opt %s -p regroup-loops --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: uint8[::1]"]
} {
  kernel.func entry @f(%a: !kernel.array<uint8[::1]>) {
    %n = kernel.extent %a axis 0 : i64
    %first = kernel.coordinate global_idx x : i64
    %threads = kernel.coordinate global_dim x : i64
    // A thread takes 16 adjacent bytes, and the original loop does what is left.
    // CHECK:          kernel.for {{.*}} settled
    // CHECK-COUNT-16:   kernel.load
    // CHECK-COUNT-16:   kernel.store
    // CHECK:          kernel.for %i = {{.*}}regrouped
    kernel.for %i = %first to %n step %threads ascending {
      %x = kernel.load %a[%i] : i8
      %y = arith.addi %x, %x : i8
      kernel.store %a[%i], %y
      kernel.continue
    }
    kernel.return
  }
}
