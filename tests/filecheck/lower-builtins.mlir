// RUN: fencepost opt %s --load %S/builtin_double.py -p lower-builtins --no-locations

// CHECK: kernel.target_fixed
builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: int32[]"]
} {
  kernel.func entry @f(%a: !kernel.array<int32[]>) {
    %x = kernel.load %a[] : i32
    // CHECK:      %x = kernel.load
    // CHECK-NEXT: [[SUM:%\w+]] = arith.addi %x, %x : i32
    // CHECK-NEXT: kernel.store %a[], [[SUM]]
    %y = sample.double(%x) : i32
    kernel.store %a[], %y
    kernel.return
  }
}
