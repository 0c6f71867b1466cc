// RUN: fencepost opt %s -p expand-gradients,expand-gradients --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["x: float32[]"]
} {
  kernel.func entry @f(%x: !kernel.array<float32[]>) {
    // The rule takes the place of the derivative of `exp`, and the function's value is not needed.
    // CHECK-NOT: math.exp
    // CHECK:     math.cos %at
    // CHECK-NOT: math.exp
    // CHECK:     %from_rule = math.tanh
    // CHECK:     arith.select {{.*}}, %from_rule {guards_zero}
    %at = kernel.load %x[] : f32
    %slope = kernel.gradient(%at) : f32 with (%a) {
      %constant = kernel.stop_gradient %a : f32
      %grown = math.exp %constant : f32
      %result = kernel.custom_vjp(%a, %grown) : f32 with (%seed) {
        %cosine = math.cos %a : f32
        %from_rule = math.tanh %cosine : f32
        kernel.yield %from_rule
      }
      kernel.yield %result
    }
    kernel.store %x[], %slope
    kernel.return
  }
}
