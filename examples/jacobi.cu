#include <graphrt/tile.cuh>
#include <graphrt/view.cuh>

// One Jacobi sweep over the inside of `u`. Each block stages its patch, with a border of one, in shared
// memory, and writes the largest change in it to `changes`.
template <int kSide>
__global__ void __launch_bounds__(kSide* kSide)
    sweep(graphrt::View<const double, 2> u, graphrt::View<const double, 2> source,
          graphrt::View<double, 2> next, graphrt::View<double, 2> changes) {
  __shared__ double patch[kSide + 2][kSide + 2];
  const int top = blockIdx.y * kSide, left = blockIdx.x * kSide;
  for (int y = threadIdx.y; y < kSide + 2 && top + y < u.shape[0]; y += kSide) {
    for (int x = threadIdx.x; x < kSide + 2 && left + x < u.shape[1]; x += kSide)
      patch[y][x] = u(top + y, left + x);
  }
  __syncthreads();

  const int y = threadIdx.y + 1, x = threadIdx.x + 1, row = top + threadIdx.y, column = left + threadIdx.x;
  double change = 0;
  if (row < next.shape[0] && column < next.shape[1]) {
    const double around = patch[y - 1][x] + patch[y + 1][x] + patch[y][x - 1] + patch[y][x + 1];
    next(row, column) = (around + source(row, column)) / 4;
    change = fabs(next(row, column) - patch[y][x]);
  }
  change = graphrt::tile::reduce(change, graphrt::tile::Max());
  if (x == 1 && y == 1) changes(blockIdx.y, blockIdx.x) = change;
}
