// RUN: --expand-strided-metadata --canonicalize
func.func @views(%a: memref<?x6xf64>, %flat: memref<?xf64>, %corner: memref<2x3xf64>) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %a, %c0 : memref<?x6xf64>
  %cube = memref.expand_shape %a [[0], [1, 2]] output_shape [%n, 2, 3]
      : memref<?x6xf64> into memref<?x2x3xf64>
  %all = memref.collapse_shape %cube [[0, 1, 2]] : memref<?x2x3xf64> into memref<?xf64>
  memref.copy %all, %flat : memref<?xf64> to memref<?xf64>
  %part = memref.subview %a[1, 1] [2, 3] [1, 2]
      : memref<?x6xf64> to memref<2x3xf64, strided<[6, 2], offset: 7>>
  %any = memref.cast %corner : memref<2x3xf64> to memref<?x?xf64>
  linalg.copy ins(%part : memref<2x3xf64, strided<[6, 2], offset: 7>>) outs(%any : memref<?x?xf64>)
  return
}
