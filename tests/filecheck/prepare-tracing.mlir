// RUN: fencepost opt %s -p prepare-tracing,legalize-atomics,trace-accesses,legalize-atomics --no-locations

// The record of the source's atomics is gone after tracing.
// CHECK-NOT: checker.source_atomics
builtin.module attributes {
  kernel.version = 1,
  kernel.target = "cpu",
  kernel.parameters = ["flag: int32[]"]
} {
  // CHECK: kernel.func entry
  kernel.func entry @f(%flag: !kernel.array<int32[]>) {
    %one = arith.constant 1 : i32
    // The checker is told of a GPU's fence and of the narrow scope. The CPU then widens that.
    // CHECK: kernel.atomic.fence seq_cst system
    // CHECK: kernel.trace "(store seq_cst block) fence seq_cst block
    // CHECK: kernel.atomic.store {{.*}} relaxed system
    // CHECK: kernel.trace "(store seq_cst block) store relaxed block 4 global - 0 flag"
    kernel.atomic.store %flag[], %one seq_cst block
    kernel.return
  }
}
