// RUN: not fencepost opt %s -p validate

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "cpu",
  kernel.parameters = ["a: float32[::1]"]
} {
  kernel.func entry @f(%a: !kernel.array<float32[::1]>) {
    %i = arith.constant 0 : i64
    // CHECK: error[E0401]
    // CHECK-NEXT: validate.mlir:12:5
    %x = kernel.atomic.load %a[%i] release device : f32
    // CHECK: error[E0402]
    // CHECK: kernel.atomic.rmw xor
    %y = kernel.atomic.rmw xor %a[%i], %x relaxed device : f32
    // CHECK: error[E0405]: the kernel's shared arrays take 80,000 bytes
    %s = kernel.alloc : !kernel.array<shared float32[20000]>
    // CHECK: error[E0407]: cpu takes no inline assembly
    kernel.asm "trap;"()
    kernel.return
  }
}
