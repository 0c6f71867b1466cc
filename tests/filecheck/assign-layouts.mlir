// RUN: fencepost opt %s -p assign-layouts

// The operands go straight to shared memory, where a transpose moves nothing.
// CHECK: %left = tile.load {{.*}} !tile.tile<float16[64, 64], shared axis 1>
// CHECK: %right = tile.transpose {{.*}} !tile.tile<float16[64, 64], shared axis 0>
// The sums have the layout of the tensor cores, and the store gives a thread eight adjacent elements.
// CHECK: %more = tile.dot {{.*}} threads {{..}}0, 2], [0, 4], [1, 0], [2, 0], [4, 0], [16, 0], [32, 0]]>
// CHECK: tile.convert %halves {{.*}} threads {{..}}0, 8], [0, 16], [0, 32], [1, 0], [2, 0], [4, 0], [8, 0]]>

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90a",
  kernel.tiles = {threads = 128, shared_bytes = 0},
  kernel.parameters = ["a: float16[:, ::1]", "c: float16[:, ::1]"],
  kernel.launch = [
    "a.address = 4096", "a.shape[0] = 512", "a.shape[1] = 512", "a.strides[0] = 1024",
    "a.strides[1] = 2", "c.address = 1048576", "c.shape[0] = 64", "c.shape[1] = 64",
    "c.strides[0] = 128", "c.strides[1] = 2"
  ]
} {
  kernel.func entry @f(%a: !kernel.array<float16[:, ::1]>, %c: !kernel.array<float16[:, ::1]>) {
    %i = arith.constant 0 : i64
    %step = arith.constant 64 : i64
    %n = kernel.extent %a axis 1 : i64
    %fill = arith.constant 0.0 : f16
    %zeros = tile.map() : !tile.tile<float32[64, 64]> with () {
      %zero = arith.constant 0.0 : f32
      kernel.yield %zero
    }
    %total = kernel.for %k = %i to %n step %step carry(%sums = %zeros) : !tile.tile<float32[64, 64]> {
      %left = tile.load %a[%i, %k] fill %fill : !tile.tile<float16[64, 64]>
      %right = tile.transpose %left array<i64: 1, 0> : !tile.tile<float16[64, 64]>
      %more = tile.dot %left, %right onto %sums : !tile.tile<float32[64, 64]>
      kernel.continue %more
    }
    %halves = tile.map(%total) : !tile.tile<float16[64, 64]> with (%x) {
      %half = arith.truncf %x : f32 to f16
      kernel.yield %half
    }
    tile.store %c[%i, %i], %halves
    kernel.return
  }
}
