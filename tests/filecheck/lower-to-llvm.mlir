// RUN: fencepost opt %s -p lower-to-llvm --no-locations
// RUN(PTX): fencepost opt %s --emit ptx

// CHECK: kernel.lowered = {name = "f", symbol = "f"
// CHECK-SAME: "IndexError"
builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: int32[::1]"]
} {
  // CHECK: llvm.func @f({{.*}}"ptx_kernel"
  // CHECK-NOT: = kernel.
  // PTX: .visible .entry f(
  kernel.func entry @f(%a: !kernel.array<int32[::1]>) {
    // CHECK: llvm.call_intrinsic "llvm.nvvm.read.ptx.sreg.tid.x"
    %t = kernel.coordinate thread_idx x : i64
    %n = kernel.extent %a axis 0 : i64
    // CHECK: llvm.icmp "uge"
    %i = kernel.index %t in %n check of "a" : i64
    %one = arith.constant 1 : i32
    // CHECK: llvm.inline_asm has_side_effects "st.release.gpu.global.b32 [$0], $1;"
    // PTX: .loc 1 24 5
    // PTX: st.release.gpu.global.b32
    kernel.atomic.store %a[%i], %one release device
    kernel.return
  }
}
