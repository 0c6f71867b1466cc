// RUN: --affine-parallelize --cse
func.func @laplace(%u: memref<?x?xf64>, %out: memref<?x?xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %four = arith.constant 4.0 : f64
  %n = memref.dim %u, %c0 : memref<?x?xf64>
  %m = memref.dim %u, %c1 : memref<?x?xf64>
  affine.for %i = 1 to affine_map<()[s] -> (s - 1)>()[%n] {
    affine.for %j = 1 to affine_map<()[s] -> (s - 1)>()[%m] {
      %here = affine.load %u[%i, %j] : memref<?x?xf64>
      %north = affine.load %u[%i - 1, %j] : memref<?x?xf64>
      %south = affine.load %u[%i + 1, %j] : memref<?x?xf64>
      %west = affine.load %u[%i, %j - 1] : memref<?x?xf64>
      %east = affine.load %u[%i, %j + 1] : memref<?x?xf64>
      %0 = arith.addf %north, %south : f64
      %1 = arith.addf %west, %east : f64
      %2 = arith.addf %0, %1 : f64
      %3 = arith.mulf %four, %here : f64
      %4 = arith.subf %2, %3 : f64
      affine.store %4, %out[%i, %j] : memref<?x?xf64>
    }
  }
  return
}
