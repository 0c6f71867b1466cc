// RUN: fencepost opt %s -p hoist-loads,hoist-loads --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: float32[::1]", "b: float32[::1]", "c: float32[::1]", "i: int64"],
  kernel.assumed = ["disjoint(a, b)"]
} {
  kernel.func entry @f(%a: !kernel.array<float32[::1]>, %b: !kernel.array<float32[::1]>, %c: !kernel.array<float32[::1]>, %i: i64) {
    // A load passes a store to another array, or to another constant place, and takes its index along.
    // CHECK:      %first = kernel.load %a[%zero]
    // CHECK-NEXT: %one = arith.constant 1
    // CHECK-NEXT: %next = arith.addi %i, %one
    // CHECK-NEXT: %apart = kernel.load %b[%next]
    // CHECK-NEXT: %beside = kernel.load %a[%one]
    // CHECK-NEXT: kernel.store %a[%zero], %first
    %zero = arith.constant 0 : i64
    %first = kernel.load %a[%zero] : f32
    kernel.store %a[%zero], %first
    %one = arith.constant 1 : i64
    %next = arith.addi %i, %one : i64
    %apart = kernel.load %b[%next] : f32
    %beside = kernel.load %a[%one] : f32
    // It stays behind a store that may touch its element, and behind a barrier.
    // CHECK-NEXT: %anywhere = kernel.load %a[%i]
    // CHECK-NEXT: %unknown = kernel.load %c[%one]
    // CHECK-NEXT: kernel.barrier
    // CHECK-NEXT: %later = kernel.load %b[%zero]
    %anywhere = kernel.load %a[%i] : f32
    %unknown = kernel.load %c[%one] : f32
    kernel.barrier
    %later = kernel.load %b[%zero] : f32
    kernel.return
  }
}
