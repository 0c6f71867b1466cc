// RUN: fencepost opt %s -p widen-accesses --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: float32[::1]", "out: float32[::1]"],
  kernel.launch = [
    "a.address = 4096", "a.shape[0] = 128", "a.strides[0] = 4",
    "out.address = 8192", "out.shape[0] = 64", "out.strides[0] = 4",
    "fp.grid_dim.x = 2", "fp.block_dim.x = 32", "may_fix_constants() = 1"
  ]
} {
  // Only the array of which a thread reads neighbours is assumed to be aligned.
  // CHECK: kernel.assumed = ["aligned(a, 16)"]
  kernel.func entry @f(%a: !kernel.array<float32[::1]>, %out: !kernel.array<float32[::1]>) {
    %one = arith.constant 1 : i64
    %two = arith.constant 2 : i64
    %i = kernel.coordinate global_idx x : i64
    %even = arith.muli %i, %two : i64
    %odd = arith.addi %even, %one : i64
    %x = kernel.load %a[%even] : f32
    %y = kernel.load %a[%odd] : f32
    %sum = arith.addf %x, %y : f32
    kernel.store %out[%i], %sum
    kernel.return
  }
}
