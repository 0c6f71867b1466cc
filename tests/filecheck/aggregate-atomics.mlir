// RUN: fencepost opt %s -p aggregate-atomics,aggregate-atomics --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["total: float32[]", "value: float32"]
} {
  kernel.func entry @f(%total: !kernel.array<float32[]>, %value: f32) {
    // A whole warp with one address adds once. Any other lanes add for themselves.
    // CHECK:         kernel.warp.active
    // CHECK:         kernel.warp.ballot
    // CHECK-COUNT-5: arith.addf
    // CHECK:         kernel.atomic.rmw add %total[], %{{[0-9]+}} relaxed
    // CHECK:         } else {
    // CHECK-NEXT:    kernel.atomic.rmw add %total[], %value relaxed
    %unused = kernel.atomic.rmw add %total[], %value relaxed device : f32 attributes {contended}
    // An add whose old value is used stays as it is.
    // CHECK-NOT: kernel.warp
    %old = kernel.atomic.rmw add %total[], %value relaxed device : f32 attributes {contended}
    kernel.store %total[], %old
    kernel.return
  }
}
