// RUN: fencepost opt %s -p fuse-multiply-add --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: float32[::1]", "i: int", "x: float32"]
} {
  kernel.func entry @f(%a: !kernel.array<float32[::1]>, %i: i64, %x: f32) {
    // CHECK:      %sum = kernel.multiply_add %x, %x, %x
    %square = arith.mulf %x, %x : f32
    %sum = arith.addf %x, %square : f32
    // A product that is also needed by itself is rounded for all its uses.
    // CHECK-NEXT: %kept = arith.mulf %sum, %x
    // CHECK-NEXT: arith.addf %kept, %x
    %kept = arith.mulf %sum, %x : f32
    %total = arith.addf %kept, %x : f32
    kernel.store %a[%i], %kept
    kernel.store %a[%i], %total
    kernel.return
  }
}
