// RUN: fencepost opt %s -p narrow-integers --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: int64[::1]", "k: int"]
} {
  kernel.func entry @f(%a: !kernel.array<int64[::1]>, %k: i64) {
    // A thread's index in its block is small, and nothing is known of an argument.
    // CHECK: %t = kernel.coordinate thread_idx x : i32
    // CHECK: %square = arith.muli %t, %t overflow<nsw> : i32
    // CHECK: %[[WIDE:\w+]] = arith.extsi %square : i32 to i64
    // CHECK: %sum = arith.addi %[[WIDE]], %k : i64
    %t = kernel.coordinate thread_idx x : i64
    %square = arith.muli %t, %t : i64
    %sum = arith.addi %square, %k : i64
    kernel.store %a[%k], %sum
    kernel.return
  }
}
