// RUN: fencepost opt %s -t cpu -p insert-polls,insert-polls --no-locations
// RUN(GPU): fencepost opt %s -t sm_90 -p insert-polls,insert-polls --no-locations

// CHECK: kernel.target_fixed
builtin.module attributes {
  kernel.version = 1,
  kernel.target = "cpu",
  kernel.parameters = ["flag: int32[]", "n: int"]
} {
  // GPU:     %spins = kernel.alloc : !kernel.array<local uint32[]>
  // GPU-NOT: kernel.launch_failed
  kernel.func entry @f(%flag: !kernel.array<int32[]>, %n: i64) {
    %zero = arith.constant 0 : i64
    %one = arith.constant 1 : i64
    %few = arith.constant 16 : i64
    // A short loop does not poll.
    // CHECK:      kernel.for %short
    // CHECK-NEXT:   kernel.continue
    kernel.for %short = %zero to %few step %one ascending { kernel.continue }

    // An outer loop polls in each iteration.
    // CHECK:      kernel.for %i = {{.*}} attributes {polled} {
    // CHECK-NEXT:   %[[FAILED:\w+]] = kernel.launch_failed
    // CHECK-NEXT:   kernel.if %[[FAILED]] attributes {unlikely} {
    // CHECK-NEXT:     kernel.abandon
    // CHECK-NEXT:   }
    kernel.for %i = %zero to %n step %one ascending {
      // An innermost loop polls between strips, and a `break` ends all of them.
      // CHECK-NEXT: kernel.block "strips" {
      // CHECK:        kernel.loop retry carry(%[[FIRST:\w+]] = %zero) {
      // CHECK-NEXT:     arith.constant 1048576
      // CHECK:          kernel.for %j = %[[FIRST]] to %[[STOP:\w+]] step %one
      // CHECK-NOT:        kernel.launch_failed
      // CHECK:            kernel.leave "strips"
      // CHECK:          arith.cmpi eq, %[[STOP]], %n
      // CHECK:          kernel.launch_failed
      // CHECK:          kernel.continue %[[STOP]]
      kernel.for %j = %zero to %n step %one ascending {
        %found = arith.cmpi eq, %i, %j : i64
        kernel.if %found { kernel.break }
        kernel.continue
      }
      kernel.continue
    }

    // On the CPU, the scheduler polls for a thread that spins.
    // CHECK-NOT: kernel.launch_failed
    // CHECK:     kernel.spin
    // On a GPU the thread polls in every 256th try, since the kernel can raise.
    // GPU:      kernel.atomic.load
    // GPU:      arith.constant 256 : i32
    // GPU:      kernel.launch_failed
    // GPU-NEXT: kernel.if
    // GPU-NEXT: kernel.abandon
    // GPU-NOT:  kernel.launch_failed
    // GPU:      kernel.spin attributes {polled}
    // GPU-NEXT: kernel.continue
    kernel.loop {
      %seen = kernel.atomic.load %flag[] acquire device : i32
      %set = arith.trunci %seen : i32 to i1
      kernel.if %set { kernel.break }
      kernel.spin
      kernel.continue
    }
    kernel.raise "ValueError" []() help ""
  }
}
