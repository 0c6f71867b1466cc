// RUN: fencepost opt %s -p 'differentiate{adjoints=x,w,y}' --no-locations

// CHECK: kernel.added = ["d_x", "d_w", "d_y"]
builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.over = 1,
  kernel.parameters = ["x: float32[::1]", "w: float32[]", "y: float32[::1]"]
} {
  kernel.func entry @f(%x: !kernel.array<float32[::1]>, %w: !kernel.array<float32[]>, %y: !kernel.array<float32[::1]>) {
    // The store is gone. Its adjoint is taken and cleared with no atomic, since `i` is the thread's.
    // CHECK-NOT:  kernel.store %y
    // CHECK:      kernel.load %d_y[%i]
    // CHECK:      kernel.store %d_y[%i]
    // All threads read `w`, so they add to its adjoint atomically.
    // CHECK:      kernel.atomic.rmw add %d_w[], {{.*}} relaxed device : f32 attributes {contended}
    // CHECK:      kernel.store %d_x[%i]
    %i = kernel.over.index axis 0 : i64
    %a = kernel.load %x[%i] : f32
    %b = kernel.load %w[] : f32
    %product = arith.mulf %a, %b : f32
    kernel.store %y[%i], %product
    kernel.return
  }
}
