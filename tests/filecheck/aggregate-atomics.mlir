// RUN: fencepost opt %s -p aggregate-atomics,aggregate-atomics --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["total: float32[]", "value: float32", "row: float32[::1]", "i: int64"]
} {
  kernel.func entry @f(%total: !kernel.array<float32[]>, %value: f32, %row: !kernel.array<float32[::1]>, %i: i64) {
    // A whole warp with one address adds once. Any other lanes add for themselves.
    // CHECK:         kernel.warp.active
    // CHECK-COUNT-5: arith.addf
    // CHECK:         kernel.atomic.rmw add %total[], %{{[0-9]+}} relaxed
    // CHECK:         } else {
    // CHECK-NEXT:    kernel.atomic.rmw add %total[], %value relaxed
    %unused = kernel.atomic.rmw add %total[], %value relaxed device : f32 attributes {contended}
    // An add whose old value is used stays as it is.
    // CHECK-NOT: kernel.warp
    %old = kernel.atomic.rmw add %total[], %value relaxed device : f32 attributes {contended}
    kernel.store %total[], %old
    // Two adds share five shuffles, and one more shows that the lanes have the same index.
    // CHECK:         kernel.store
    // CHECK:         kernel.warp.shuffle
    // CHECK:         kernel.warp.ballot
    // CHECK-COUNT-5: kernel.warp.shuffle
    // CHECK-NOT:     kernel.warp.shuffle
    // CHECK:         kernel.atomic.rmw add %row[%{{[0-9]+}}], %{{[0-9]+}} relaxed
    // CHECK:         } else {
    // CHECK-NEXT:    kernel.atomic.rmw add %row[%i], %value relaxed
    // CHECK-NEXT:    kernel.atomic.rmw add %row[%next], %old relaxed
    %one = arith.constant 1 : i64
    %next = arith.addi %i, %one : i64
    %a = kernel.atomic.rmw add %row[%i], %value relaxed device : f32 attributes {contended}
    %b = kernel.atomic.rmw add %row[%next], %old relaxed device : f32 attributes {contended}
    // Adjacent adds become one if they are aligned.
    // CHECK:         kernel.address
    // CHECK:         kernel.atomic.add_vector %{{[0-9]+}}(%old, %value)
    // CHECK:         } else {
    // CHECK-NEXT:    kernel.atomic.rmw add %row[%zero], %old relaxed
    // CHECK-NEXT:    kernel.atomic.rmw add %row[%one], %value relaxed
    kernel.barrier
    %zero = arith.constant 0 : i64
    %c = kernel.atomic.rmw add %row[%one], %value relaxed device : f32
    %d = kernel.atomic.rmw add %row[%zero], %old relaxed device : f32
    // A loop adds to a fixed element once, and to one that it also reads in each iteration.
    // CHECK:      %[[SUM:.*]] = kernel.for
    // CHECK-NEXT:   arith.addf
    // CHECK-NEXT:   kernel.continue
    // CHECK:      kernel.atomic.rmw add %row[%i], %[[SUM]] relaxed
    // CHECK:      kernel.for
    // CHECK-NEXT:   kernel.load
    // CHECK-NEXT:   kernel.atomic.rmw add %row[%i], %seen relaxed
    kernel.for %j = %zero to %i step %one {
      %e = kernel.atomic.rmw add %row[%i], %value relaxed device : f32
      kernel.continue
    }
    kernel.for %k = %zero to %i step %one {
      %seen = kernel.load %row[%k] : f32
      %f = kernel.atomic.rmw add %row[%i], %seen relaxed device : f32
      kernel.continue
    }
    kernel.return
  }
}
