// RUN: --affine-loop-tile=tile-size=4 --canonicalize
memref.global "private" constant @weights : memref<3xf32> = dense<[0.25, 0.5, 0.125]>

func.func @convolution(%x: memref<?xf32>, %out: memref<?xf32>, %n: index) {
  %zero = arith.constant 0.0 : f32
  %weights = memref.get_global @weights : memref<3xf32>
  affine.for %i = 0 to %n {
    %total = affine.for %k = 0 to 3 iter_args(%sum = %zero) -> f32 {
      %v = affine.if affine_set<(i, k)[n] : (i + k - 1 >= 0, n - i - k >= 0)>(%i, %k)[%n] -> f32 {
        %inside = affine.load %x[symbol(%n) - (%i + %k - 1) mod 1024 - 1] : memref<?xf32>
        affine.yield %inside : f32
      } else {
        affine.yield %zero : f32
      }
      %w = affine.load %weights[%k] : memref<3xf32>
      %term = arith.mulf %v, %w : f32
      %more = arith.addf %sum, %term : f32
      affine.yield %more : f32
    }
    affine.store %total, %out[%i] : memref<?xf32>
  }
  return
}
