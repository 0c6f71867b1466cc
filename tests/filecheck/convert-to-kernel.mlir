// RUN: fencepost opt %s -p convert-to-kernel --no-locations

// CHECK: kernel.shape = ["max(0, data.shape[0])"]
// CHECK: kernel.func entry @count(%data: !kernel.array<const int8[::1]>, %counts: !kernel.array<int32[256]>)
func.func @count(%data: memref<?xi8>, %counts: memref<256xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1 : i32
  %n = memref.dim %data, %c0 : memref<?xi8>
  // The loop becomes a launch over a shape, and each access gets a check.
  // CHECK-NOT: kernel.for
  // CHECK: kernel.over.index
  scf.parallel (%i) = (%c0) to (%n) step (%c1) {
    // CHECK: kernel.index {{.*}} check of "axis 0 of `data`"
    %byte = memref.load %data[%i] : memref<?xi8>
    %bin = arith.index_castui %byte : i8 to index
    // CHECK: kernel.atomic.rmw add %counts[{{.*}}], %one acq_rel device
    %old = memref.atomic_rmw addi %one, %counts[%bin] : (i32, memref<256xi32>) -> i32
  }
  return
}
