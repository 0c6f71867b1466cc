// RUN: fencepost opt %s -p specialise --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["w: float32[::1]", "out: float32[::1]"],
  kernel.launch = [
    "w.address = 4096", "w.shape[0] = 3", "w.strides[0] = 4",
    "out.address = 8192", "out.shape[0] = 64", "out.strides[0] = 4",
    "fp.grid_dim.x = 2", "fp.block_dim.x = 32", "may_fix_constants() = 1"
  ]
} {
  // CHECK: kernel.assumed = ["w.shape[0] == 3", "disjoint(out, w)"]
  kernel.func entry @f(%w: !kernel.array<float32[::1]>, %out: !kernel.array<float32[::1]>) {
    %zero = arith.constant 0 : i64
    %one = arith.constant 1 : i64
    // The length of a short loop becomes a constant.
    // CHECK: %[[THREE:\w+]] = arith.constant 3 : i64
    // CHECK: kernel.for %k = %zero to %[[THREE]]
    %taps = kernel.extent %w axis 0 : i64
    kernel.for %k = %zero to %taps step %one {
      %x = kernel.load %w[%k] : f32
      kernel.store %out[%k], %x
      kernel.continue
    }
    kernel.return
  }
}
