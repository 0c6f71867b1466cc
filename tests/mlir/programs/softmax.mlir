// RUN: --canonicalize --mlir-print-op-generic
func.func @softmax(%x: memref<?x16xf32>, %out: memref<?x16xf16>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %zero = arith.constant 0.0 : f32
  %lowest = arith.constant 0xFF800000 : f32
  %n = memref.dim %x, %c0 : memref<?x16xf32>
  scf.parallel (%i) = (%c0) to (%n) step (%c1) {
    %row = memref.subview %x[%i, 0] [1, 16] [1, 1]
        : memref<?x16xf32> to memref<16xf32, strided<[1], offset: ?>>
    %powers = memref.alloca() : memref<16xf32>
    %most = scf.parallel (%j) = (%c0) to (%c16) step (%c1) init (%lowest) -> f32 {
      %v = memref.load %row[%j] : memref<16xf32, strided<[1], offset: ?>>
      scf.reduce(%v : f32) {
      ^bb0(%a: f32, %b: f32):
        %larger = arith.maxnumf %a, %b : f32
        scf.reduce.return %larger : f32
      }
    }
    %total = scf.for %j = %c0 to %c16 step %c1 iter_args(%sum = %zero) -> f32 {
      %v = memref.load %row[%j] : memref<16xf32, strided<[1], offset: ?>>
      %shifted = arith.subf %v, %most : f32
      %power = math.exp %shifted : f32
      memref.store %power, %powers[%j] : memref<16xf32>
      %more = arith.addf %sum, %power fastmath<contract> : f32
      scf.yield %more : f32
    }
    scf.for %j = %c0 to %c16 step %c1 {
      %power = memref.load %powers[%j] : memref<16xf32>
      %share = arith.divf %power, %total : f32
      %half = arith.truncf %share : f32 to f16
      memref.store %half, %out[%i, %j] : memref<?x16xf16>
    }
  }
  return
}
