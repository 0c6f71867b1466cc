// RUN: --canonicalize
func.func @histogram(%bytes: memref<?xi8>, %counts: memref<256xi32>, %extremes: memref<2xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1 : i32
  %n = memref.dim %bytes, %c0 : memref<?xi8>
  scf.parallel (%i) = (%c0) to (%n) step (%c1) {
    %byte = memref.load %bytes[%i] : memref<?xi8>
    %bin = arith.index_castui %byte : i8 to index
    %old = memref.atomic_rmw addi %one, %counts[%bin] : (i32, memref<256xi32>) -> i32
    %x = arith.uitofp %byte : i8 to f32
    %high = memref.atomic_rmw maximumf %x, %extremes[%c0] : (f32, memref<2xf32>) -> f32
    %low = memref.generic_atomic_rmw %extremes[%c1] : memref<2xf32> {
    ^bb0(%seen: f32):
      %less = arith.minimumf %seen, %x : f32
      memref.atomic_yield %less : f32
    }
  }
  return
}
