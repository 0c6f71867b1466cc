// RUN: fencepost opt %s -p expand-mma
// RUN(CORES): fencepost opt %s -p expand-mma --target sm_80

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_70",
  kernel.parameters = ["a: float16[:, :]", "b: float16[:, :]", "zero: float32"]
} {
  kernel.func entry @f(%a: !kernel.array<float16[:, :]>, %b: !kernel.array<float16[:, :]>, %zero: f32) {
    // A lane reads two rows of `a` and two columns of `b`, and keeps four sums.
    // CHECK:         kernel.warp.lane
    // CHECK:         kernel.for [[K:%[0-9]+]] = {{.*}} carry({{.*}} = %zero, {{.*}} = %zero, {{.*}} = %zero, {{.*}} = %zero)
    // CHECK-COUNT-2: kernel.load %a[{{%[0-9]+}}, [[K]]]
    // CHECK-COUNT-2: kernel.load %b[[[K]], {{%[0-9]+}}]
    // CHECK-COUNT-4: arith.mulf
    // CHECK-COUNT-4: arith.addf
    // CHECK-NOT:     kernel.warp.mma
    // CORES-NOT:     kernel.for
    // CORES:         kernel.warp.mma %a, %b
    %0, %1, %2, %3 = kernel.warp.mma %a, %b onto(%zero, %zero, %zero, %zero) : f32, f32, f32, f32
    kernel.return
  }
}
