// RUN: fencepost opt %s -p merge-accesses --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["r: record8[] align 8", "loose: record8[] align 4"]
} {
  kernel.func entry @f(%r: !kernel.array<record8[] align 8>, %loose: !kernel.array<record8[] align 4>) {
    %a = kernel.field %r offset 0 : !kernel.array<int32[]>
    %b = kernel.field %r offset 4 : !kernel.array<float32[]>
    %c = kernel.field %loose offset 0 : !kernel.array<int32[]>
    %d = kernel.field %loose offset 4 : !kernel.array<float32[]>
    // CHECK:      %[[X:\w+]], %[[Y:\w+]] = kernel.load_vector
    // CHECK-NEXT: arith.bitcast %[[Y]] : i32 to f32
    %y = kernel.load %b[] : f32
    %x = kernel.load %a[] : i32
    // This record's type does not guarantee enough alignment.
    // CHECK-NEXT: kernel.store %c[]
    // CHECK-NEXT: kernel.store %d[]
    kernel.store %c[], %x
    kernel.store %d[], %y
    // The load might see the first store.
    // CHECK-NEXT: kernel.store %a[]
    // CHECK-NEXT: kernel.load %d[]
    kernel.store %a[], %x
    %z = kernel.load %d[] : f32
    // CHECK-NOT:  kernel.store %
    // CHECK:      kernel.store_vector
    // CHECK-NEXT: kernel.return
    kernel.store %b[], %z
    kernel.store %a[], %x
    kernel.return
  }
}
