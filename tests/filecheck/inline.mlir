// RUN: fencepost opt %s -p inline

builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["c: bool"],
  kernel.sources = {f.py = "f.py"}
} {
  kernel.func entry @f(%c: i1) {
    // A helper with a barrier is inlined, and its returns leave a block.
    // CHECK:      kernel.block "waits.call[[N:[0-9]+]]" {
    // CHECK-NEXT:   kernel.if %c {
    // CHECK-NEXT:     kernel.leave "waits.call[[N]]"
    // CHECK:        kernel.barrier loc(callsite("waits"("f.py":7:5) at "f.py":2:5))
    kernel.call @waits(%c) loc("f.py":2:5)
    // So is a tiny one, but not one that calls itself.
    // CHECK-NOT: kernel.call @tiny()
    // CHECK:     kernel.call @plain()
    kernel.call @tiny()
    kernel.call @plain()
    kernel.return
  }
  // CHECK-NOT: @waits
  kernel.func @waits(%early: i1) {
    kernel.if %early { kernel.return }
    kernel.barrier loc("f.py":7:5)
    kernel.return
  }
  // CHECK: kernel.func @plain()
  kernel.func @plain() {
    kernel.call @plain()
    kernel.return
  }
  kernel.func @tiny() { kernel.return }
}
