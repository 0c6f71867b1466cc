// RUN: fencepost opt %s -p legalize-atomics --no-locations
// RUN(OLD): fencepost opt %s -p legalize-atomics --target sm_60 --no-locations
// RUN(SWAP): fencepost opt %s -p "legalize-atomics{loads=cmpxchg}" --no-locations

// CHECK: kernel.target_fixed
builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: float32[]"]
} {
  kernel.func entry @f(%a: !kernel.array<float32[]>) {
    // CHECK:      kernel.atomic.fence seq_cst device
    // CHECK-NEXT: kernel.atomic.load %a[] acquire device
    // OLD:        kernel.atomic.fence {{\w+}} device
    // OLD-NEXT:   kernel.atomic.load %a[] relaxed device
    // OLD-NEXT:   kernel.atomic.fence {{\w+}} device
    // SWAP-NOT:   kernel.atomic.load
    // SWAP:       kernel.atomic.cmpxchg {{.*}} acquire acquire device
    %x = kernel.atomic.load %a[] seq_cst device : f32
    // CHECK:     kernel.loop retry
    // CHECK:       kernel.atomic.cmpxchg {{.*}} relaxed relaxed block
    // CHECK-NOT: kernel.atomic.rmw
    %y = kernel.atomic.rmw fmax %a[], %x relaxed block : f32
    kernel.return
  }
}
