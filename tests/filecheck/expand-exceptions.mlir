// RUN: fencepost opt %s -p expand-exceptions,expand-exceptions --no-locations

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: float32[::1]", "i: int"]
} {
  // The kernel returns no status. It has one handler for each kind of failure, however often the
  // pass runs.
  // CHECK-LABEL: kernel.func entry @f
  // CHECK-NEXT:    kernel.block "call failed" : i32, i32 {
  // CHECK-NEXT:      kernel.block "raised.2" : i32, i64, i64 {
  kernel.func entry @f(%a: !kernel.array<float32[::1]>, %i: i64) {
    %n = kernel.extent %a axis 0 : i64
    %one = arith.constant 1 : i64
    // Two checks share a branch, which raises for the first of them that fails.
    // CHECK:      %[[FIRST:\w+]] = arith.cmpi uge, %i, %n
    // CHECK:      %[[SECOND:\w+]] = arith.cmpi uge, %one, %n
    // CHECK-NEXT: %[[ANY:\w+]] = arith.select %[[FIRST]], %[[FIRST]], %[[SECOND]]
    // CHECK-NEXT: kernel.if %[[ANY]] attributes {unlikely} {
    // CHECK-NEXT:   %[[X:\w+]] = kernel.site.raise "IndexError" ["index {int} is out of bounds for x
    // CHECK-NEXT:   %[[Y:\w+]] = kernel.site.raise "IndexError" ["index {int} is out of bounds for y
    // CHECK-NEXT:   %[[SITE:\w+]] = arith.select %[[FIRST]], %[[X]], %[[Y]]
    // CHECK-NEXT:   %[[INDEX:\w+]] = arith.select %[[FIRST]], %i, %one
    // CHECK-NEXT:   kernel.unwind "raised.2" %[[SITE]], %[[INDEX]], %n
    // CHECK-NEXT: }
    // CHECK-NEXT: kernel.load %a[%i]
    %from = kernel.index %i in %n check of "x" : i64
    %to = kernel.index %one in %n check of "y" : i64
    %x = kernel.load %a[%from] : f32
    // CHECK-NEXT: %[[STATUS:\w+]], %y = kernel.call @positive(%x) : i32, f32
    // CHECK:      kernel.if %{{\w+}} attributes {unlikely} {
    // CHECK-NEXT:   %[[CALL:\w+]] = kernel.site.call in "f"
    // CHECK-NEXT:   kernel.unwind "call failed" %[[CALL]], %[[STATUS]]
    // CHECK-NEXT: }
    // CHECK-NEXT: %z = kernel.call @same(%y) : f32
    %y = kernel.call @positive(%x) : f32
    %z = kernel.call @same(%y) : f32
    kernel.store %a[%to], %z
    // CHECK:      kernel.record.exception
    // CHECK-NEXT: kernel.return
    // CHECK-NEXT: }
    // CHECK-NEXT: kernel.record.call
    // CHECK-NEXT: kernel.return
    kernel.return
  }

  // CHECK-LABEL: kernel.func @positive(%x: f32) -> i32, f32 attributes {returns_status}
  // CHECK:           %[[BITS:\w+]] = arith.bitcast %x : f32 to i32
  // CHECK-NEXT:      %[[WORD:\w+]] = arith.extui %[[BITS]] : i32 to i64
  // CHECK-NEXT:      kernel.unwind "raised.1" %{{\w+}}, %[[WORD]]
  // CHECK:         %[[OK:\w+]] = arith.constant 0 : i32
  // CHECK-NEXT:    kernel.return %[[OK]], %x
  // CHECK-NEXT:  }
  // CHECK-NEXT:  %[[FAILED:\w+]] = kernel.record.exception
  // CHECK-NEXT:  %[[NOTHING:\w+]] = kernel.undefined : f32
  // CHECK-NEXT:  kernel.return %[[FAILED]], %[[NOTHING]]
  kernel.func @positive(%x: f32) -> f32 {
    %zero = arith.constant 0.0 : f32
    %negative = arith.cmpf olt, %x, %zero : f32
    kernel.if %negative { kernel.raise "ValueError" ["{float32}"](%x) help "" }
    kernel.return %x
  }

  // CHECK-LABEL: kernel.func @same(%x: f32) -> f32 {
  // CHECK-NEXT:    kernel.return %x
  kernel.func @same(%x: f32) -> f32 {
    kernel.return %x
  }
}
