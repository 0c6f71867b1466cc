// RUN: fencepost opt %s -p fuse-tiles

builtin.module attributes {
  kernel.version = 1, kernel.target = "cpu", kernel.parameters = ["a: float32[:, :]"]
} {
  kernel.func entry @f(%a: !kernel.array<float32[:, :]>) {
    %i = arith.constant 0 : i64
    %zero = arith.constant 0.0 : f32
    %t = tile.load %a[%i, %i] fill %zero : !tile.tile<float32[8, 8]>
    // CHECK-NOT:  tile.transpose
    %unused = tile.transpose %t array<i64: 1, 0> : !tile.tile<float32[8, 8]>
    %zeros = tile.map() : !tile.tile<float32[8, 8]> with () {
      kernel.yield %zero
    }
    // CHECK:      %sum = tile.dot %t, %t onto %t
    %product = tile.dot %t, %t onto %zeros : !tile.tile<float32[8, 8]>
    %sum = tile.map(%t, %product) : !tile.tile<float32[8, 8]> with (%x, %y) {
      %z = arith.addf %x, %y : f32
      kernel.yield %z
    }
    // CHECK-NEXT: %negated = tile.map(%sum)
    // CHECK-NEXT: arith.mulf
    // CHECK-NEXT: arith.negf
    %square = tile.map(%sum) : !tile.tile<float32[8, 8]> with (%u) {
      %v = arith.mulf %u, %u : f32
      kernel.yield %v
    }
    %negated = tile.map(%square) : !tile.tile<float32[8, 8]> with (%p) {
      %q = arith.negf %p : f32
      kernel.yield %q
    }
    tile.store %a[%i, %i], %negated
    kernel.return
  }
}
