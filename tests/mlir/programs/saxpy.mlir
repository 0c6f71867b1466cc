// RUN: --gpu-kernel-outlining --canonicalize
module attributes {gpu.container_module} {
  func.func @saxpy(%a: f32, %x: memref<?xf32>, %y: memref<?xf32>, %blocks: index) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c64 = arith.constant 64 : index
    gpu.launch blocks(%bx, %by, %bz) in (%gx = %blocks, %gy = %c1, %gz = %c1)
               threads(%tx, %ty, %tz) in (%sx = %c64, %sy = %c1, %sz = %c1) {
      %zero = index.constant 0
      %n = memref.dim %x, %zero : memref<?xf32>
      %first = index.mul %bx, %sx
      %i = index.add %first, %tx
      %inside = index.cmp ult(%i, %n)
      scf.if %inside {
        %u = memref.load %x[%i] : memref<?xf32>
        %v = memref.load %y[%i] : memref<?xf32>
        %w = math.fma %a, %u, %v : f32
        memref.store %w, %y[%i] : memref<?xf32>
      }
      gpu.terminator
    }
    return
  }
}
