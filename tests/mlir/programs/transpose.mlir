// RUN: --canonicalize --mlir-print-debuginfo
!patch = memref<8x9xi32, #gpu.address_space<workgroup>>
gpu.module @kernels {
  gpu.func @transpose(%a: memref<?x?xi32>, %out: memref<?x?xi32>) workgroup(%patch: !patch)
      kernel attributes {known_block_size = array<i32: 8, 8, 1>} {
    %c8 = arith.constant 8 : index
    %x = gpu.thread_id x
    %y = gpu.thread_id y upper_bound 8
    %bx = gpu.block_id x
    %by = gpu.block_id y
    %column = gpu.global_id x
    %row = gpu.global_id y
    %v = memref.load %a[%row, %column] : memref<?x?xi32>
    memref.store %v, %patch[%y, %x] : !patch
    gpu.barrier
    %i = affine.apply affine_map<(b, t) -> (b * 8 + t)>(%bx, %y)
    %j = affine.apply affine_map<(b, t) -> (b * 8 + t)>(%by, %x)
    %w = memref.load %patch[%x, %y] : !patch
    memref.store %w, %out[%i, %j] : memref<?x?xi32>
    gpu.return
  }
}
