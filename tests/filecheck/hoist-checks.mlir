// RUN: fencepost opt %s -p hoist-checks --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: float32[::1]", "first: int32", "end: int32", "x: float32"]
} {
  kernel.func entry @f(%a: !kernel.array<float32[::1]>, %first: i32, %end: i32, %x: f32) {
    %two = arith.constant 2 : i64
    %n = kernel.extent %a axis 0 : i64
    %start = arith.extsi %first : i32 to i64
    %stop = arith.extsi %end : i32 to i64
    // One test before the loop chooses a copy of it that has no check.
    // CHECK:      kernel.if
    // CHECK-NEXT:   kernel.for
    // CHECK-NOT:      kernel.index
    // CHECK:      } else {
    // CHECK-NEXT:   kernel.for {{.*}}fallback
    // CHECK:          kernel.index {{.*}} wrap check
    kernel.for %k = %start to %stop step %two ascending {
      %twice = arith.muli %k, %two : i64
      %at = kernel.index %twice in %n wrap check of "a" : i64
      kernel.store %a[%at], %x
      kernel.continue
    }
    kernel.return
  }
}
