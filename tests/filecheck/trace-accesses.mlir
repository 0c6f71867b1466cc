// RUN: fencepost opt %s -p trace-accesses,trace-accesses --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "cpu",
  kernel.parameters = ["flag: int32[]"]
} {
  kernel.func entry @f(%flag: !kernel.array<int32[]>) {
    // Every thread waits for its first turn.
    // CHECK: kernel.trace "turn
    // CHECK: kernel.spin
    %one = arith.constant 1 : i32
    // Other threads may run before an atomic.
    // CHECK:     kernel.trace "turn
    // CHECK:     kernel.spin
    // A compare-exchange that fails is only a load. Each is traced once.
    // CHECK:     kernel.atomic.cmpxchg
    // CHECK:     kernel.trace "update acq_rel block 4 global - 0 flag"
    // CHECK-NOT: kernel.trace "update
    // CHECK:     kernel.trace "load relaxed block 4 global - 0 flag"
    %old, %done = kernel.atomic.cmpxchg %flag[], %one, %one acq_rel relaxed block : i32, i1
    // CHECK:      kernel.trace "grid_barrier
    // CHECK-NEXT: kernel.barrier{{$}}
    kernel.barrier.grid
    kernel.return
  }
}
