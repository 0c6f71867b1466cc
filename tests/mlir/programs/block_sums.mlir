// RUN: --cse
gpu.module @kernels {
  gpu.func @block_sums(%x: memref<?xi32>, %out: memref<?x5xi32>) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c3 = arith.constant 3 : index
    %c4 = arith.constant 4 : index
    %three = arith.constant 3 : i32
    %width = arith.constant 32 : i32
    %i = gpu.global_id x
    %v = memref.load %x[%i] : memref<?xi32>
    %sum = gpu.all_reduce add %v uniform {} : (i32) -> i32
    %bits = gpu.all_reduce %v {
    ^bb0(%left: i32, %right: i32):
      %either = arith.xori %left, %right : i32
      gpu.yield %either : i32
    } : (i32) -> i32
    %most = gpu.subgroup_reduce maxsi %v : (i32) -> i32
    %partner, %always = gpu.shuffle xor %v, %three, %width : i32
    %later, %exists = gpu.shuffle down %v, %three, %width : i32
    %lane = gpu.lane_id
    %number = arith.index_cast %lane : index to i32
    %either = arith.select %exists, %later, %number : i32
    memref.store %sum, %out[%i, %c0] : memref<?x5xi32>
    memref.store %bits, %out[%i, %c1] : memref<?x5xi32>
    memref.store %most, %out[%i, %c2] : memref<?x5xi32>
    memref.store %partner, %out[%i, %c3] : memref<?x5xi32>
    memref.store %either, %out[%i, %c4] : memref<?x5xi32>
    gpu.return
  }
}
