// RUN: fencepost opt %s -p mark-spins,mark-spins --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["flag: int32[]"]
} {
  kernel.func entry @f(%flag: !kernel.array<int32[]>) {
    %one = arith.constant 1 : i32
    // A waiting loop gets one `kernel.spin`, however often the pass runs.
    // CHECK:      kernel.break
    // CHECK-NEXT: }
    // CHECK-NEXT: kernel.spin
    // CHECK-NEXT: kernel.continue
    kernel.loop {
      %seen = kernel.atomic.load %flag[] acquire device : i32
      %set = arith.cmpi eq, %seen, %one : i32
      kernel.if %set { kernel.break }
      kernel.continue
    }
    // A `retry` loop does not wait for another thread, nor does a loop that ignores what it reads.
    // CHECK-NOT: kernel.spin
    kernel.loop retry {
      %old, %done = kernel.atomic.cmpxchg %flag[], %one, %one relaxed relaxed device : i32, i1
      kernel.if %done { kernel.break }
      kernel.continue
    }
    kernel.loop {
      %unused = kernel.atomic.rmw add %flag[], %one relaxed device : i32
      kernel.continue
    }
    kernel.return
  }
}
