// RUN: xdsl-opt %s -p validate,cse,canonicalize,dce,legalize-atomics

// Stock passes merge and drop what is pure, and leave atomics and early exits alone.
builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: int32[]", "c: bool"]
} {
  kernel.func entry @f(%a: !kernel.array<int32[]>, %c: i1) {
    // CHECK:      kernel.func entry @f
    // CHECK-NEXT: [[PLAIN:%\w+]] = kernel.load %a[]
    // CHECK-NEXT: %first = kernel.atomic.load %a[] acquire device
    // CHECK-NEXT: %second = kernel.atomic.load %a[] acquire device
    // CHECK-NEXT: kernel.if %c {
    // CHECK-NEXT:   kernel.return
    // CHECK-NEXT: }
    // CHECK-NEXT: kernel.atomic.fence seq_cst device
    // CHECK-NEXT: kernel.atomic.store %a[], [[PLAIN]] relaxed device
    %unused = kernel.coordinate thread_idx x : i64
    %plain = kernel.load %a[] : i32
    %again = kernel.load %a[] : i32
    %first = kernel.atomic.load %a[] acquire device : i32
    %second = kernel.atomic.load %a[] acquire device : i32
    kernel.if %c { kernel.return }
    kernel.atomic.store %a[], %again seq_cst device
    kernel.return
  }
}
