// RUN: fencepost opt %s -p expand-collectives
// RUN(WIDE): fencepost opt %s -p expand-collectives --target gfx90a

// The expansions depend on the size of a warp, which the module then records.
// CHECK: kernel.warp_size = 32
// WIDE:  kernel.warp_size = 64
builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["x: float64", "n: int32", "lane: int"],
  kernel.sources = {f.py = "f.py"}
} {
  kernel.func entry @f(%x: f64, %n: i32, %lane: i64) {
    // A float64 moves as two words. With no mask, the whole warp takes part.
    // CHECK:      [[ALL:%[0-9]+]] = arith.constant 4294967295 : i64
    // WIDE:       arith.constant -1 : i64
    // CHECK:      kernel.warp.ballot {{.*}} among [[ALL]]
    // CHECK:      arith.bitcast %x : f64 to i64
    // CHECK:      kernel.warp.shuffle {{.*}} among [[ALL]] : i32 loc("f.py":2:5)
    // CHECK-NEXT: kernel.warp.shuffle {{.*}} among [[ALL]] : i32 loc("f.py":2:5)
    %moved = kernel.collective.shuffle(%x) from %lane : f64 loc("f.py":2:5)

    // The body is copied, with its own location, to each place that combines two values.
    // Every thread gets here and none can raise, so nothing counts the threads.
    // CHECK-NOT: kernel.warp.ballot
    // CHECK:     arith.maxsi {{.*}} loc("f.py":9:9)
    // CHECK:     kernel.alloc : !kernel.array<{{.*}}int32
    // CHECK-NOT: kernel.barrier.count
    // CHECK:     kernel.barrier loc
    // CHECK:     arith.maxsi {{.*}} loc("f.py":9:9)
    // CHECK:     kernel.barrier loc
    %most = kernel.collective.reduce block(%n) : i32 with (%a), (%b) {
      %c = arith.maxsi %a, %b : i32 loc("f.py":9:9)
      kernel.yield %c
    } loc("f.py":3:5)

    // Some threads may have returned by now, so ballots and a counting barrier find the others.
    // CHECK: kernel.return
    // CHECK: kernel.warp.ballot
    // CHECK: kernel.barrier.count
    // CHECK: kernel.atomic.rmw or
    // CHECK: kernel.barrier loc("f.py":4:5)
    // CHECK: kernel.barrier loc("f.py":4:5)
    %own = kernel.warp.lane : i64
    %leaves = arith.cmpi eq, %own, %lane : i64
    kernel.if %leaves {
      kernel.return
    }
    %sum = kernel.collective.reduce block(%n) : i32 with (%a), (%b) {
      %c = arith.addi %a, %b : i32
      kernel.yield %c
    } loc("f.py":4:5)

    // A warp's scan needs no barrier, and its first lane gets the initial value.
    // CHECK:     arith.mulf
    // CHECK-NOT: kernel.barrier
    // CHECK:     arith.mulf %x,
    // CHECK-NOT: kernel.collective
    %before = kernel.collective.scan warp exclusive(%moved) from %x among %lane : f64 with (%a), (%b) {
      %c = arith.mulf %a, %b : f64
      kernel.yield %c
    }
    kernel.return
  }
}
