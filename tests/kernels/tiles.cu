#include <graphrt/tile.cuh>

namespace tile = graphrt::tile;

// x -> a x + b. Composing these is associative, and does not commute.
struct Affine {
  unsigned a, b;
};

constexpr int kItems = 3;

// `out` has a row for each result. Every thread writes the block-wide ones, to show that it got them.
__global__ void everything(const float* x, int count, graphrt::View<float, 2> out, unsigned* composed) {
  const int rank = tile::thread_rank();
  float items[kItems], other[kItems];
  tile::load(items, x, count, -1);
  tile::store(&out(0, 0), items, kItems * tile::block_size());
  out(1, rank) = tile::reduce(items, tile::Max(), count);
  out(2, rank) = tile::argmin(items, count).index;
  out(3, rank) = tile::argmax(items, count).index;

  for (int i = 0; i < kItems; ++i) other[i] = items[i] = items[i] == items[i] ? items[i] : 100;
  out(4, rank) = tile::inclusive_scan(items, tile::Sum(), count);
  tile::store(&out(5, 0), items, count);
  out(6, rank) = tile::exclusive_scan(other, 7, tile::Sum(), count);
  tile::store(&out(7, 0), other, count);
  out(8, rank) =
      tile::reduce(rank) + tile::inclusive_scan(1) + tile::exclusive_scan(2) + tile::argmax(rank % 5).index;

  const auto then = [](Affine f, Affine g) { return Affine{g.a * f.a, g.a * f.b + g.b}; };
  composed[rank] = tile::inclusive_scan(Affine{3, unsigned(rank)}, then).b +
                   tile::reduce(Affine{3, unsigned(rank)}, then).b;

  long long places[kItems];
  for (int i = 0; i < kItems; ++i) places[i] = rank * kItems + i;
  tile::load(items, x, count);
  tile::sort_pairs<1024>(items, places, count, tile::Descending());
  for (int i = 0; i < kItems; ++i) other[i] = places[i];
  tile::store(&out(9, 0), other, count);
  tile::sort<1024>(items, count);
  tile::store(&out(10, 0), items, count);
}
