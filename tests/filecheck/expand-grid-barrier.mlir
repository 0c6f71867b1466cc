// RUN: fencepost opt %s -p expand-grid-barrier,expand-grid-barrier --no-locations
// RUN(CPU): fencepost opt %s -t cpu -p expand-grid-barrier --no-locations

// CHECK: kernel.target_fixed
builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["early: bool"]
} {
  // The CPU's only native scope is the system.
  // CPU-NOT: device
  // CPU:     kernel.atomic.rmw exchange {{.*}} relaxed system
  // CPU-NOT: device

  // CHECK-LABEL: kernel.func entry @f
  // CHECK-NEXT:    %counters = kernel.alloc : !kernel.array<shared uint32[2]>
  // CHECK-NEXT:    %round = kernel.alloc : !kernel.array<local uint32[]>
  // CHECK-NOT:     kernel.alloc
  // CHECK:         kernel.barrier
  // CHECK-NEXT:    kernel.block "thread exit"
  kernel.func entry @f(%early: i1) {
    // CHECK-NEXT: kernel.if %early {
    // CHECK-NEXT:   kernel.leave "thread exit"
    kernel.if %early { kernel.return }
    // One thread of each block arrives, and spins until the barrier opens or the launch fails.
    // CHECK:      kernel.barrier{{$}}
    // CHECK:      kernel.atomic.rmw exchange %counters
    // CHECK:        %[[WORD:\w+]] = kernel.grid_state
    // CHECK-NEXT:   kernel.atomic.fence acq_rel device
    // CHECK:        kernel.atomic.rmw add %[[WORD]][]
    // CHECK:        kernel.loop
    // CHECK-NEXT:     kernel.atomic.load %[[WORD]][] relaxed device
    // CHECK:          kernel.launch_failed
    // CHECK:          kernel.spin
    // CHECK-NEXT:     kernel.continue
    // CHECK-NEXT:   }
    // CHECK-NEXT:   kernel.atomic.fence acq_rel device
    // CHECK:      kernel.barrier.count
    // CHECK:        kernel.abandon
    kernel.barrier.grid
    // The last thread of a block to return counts the block as exited.
    // CHECK:      kernel.leave "thread exit"
    // CHECK-NEXT: }
    // CHECK-NEXT: kernel.atomic.fence acq_rel device
    // CHECK:      kernel.atomic.rmw add %counters
    // CHECK:        kernel.grid_state
    // CHECK:        arith.constant 16777216
    // CHECK:      kernel.return
    // CHECK-NOT:  kernel.
    kernel.return
  }
}
