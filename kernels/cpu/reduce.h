// The loops around a generated Body that reduces.
//
// Each result is cut into parts, whose number follows from the shape alone, and a part is merged lane by lane
// and then as a tree. So the bits of a sum do not depend on the threads, and no loop needs the compiler to
// reorder additions.
#pragma once

#include "cpu/map.h"

namespace graphrt {

// An array of states, with an array for each field so that a loop over lanes vectorises.
template <class State, int kCount>
struct Lanes {
  alignas(64) If<kIsSame<State, bool>, u8, State> items[kCount];

  GRAPHRT_INLINE State get(i64 lane) const { return items[lane]; }
  GRAPHRT_INLINE void set(i64 lane, State state) { items[lane] = state; }
};

template <class A, class B, int kCount>
struct Lanes<Pair<A, B>, kCount> {
  Lanes<A, kCount> first;
  Lanes<B, kCount> second;

  GRAPHRT_INLINE Pair<A, B> get(i64 lane) const { return {first.get(lane), second.get(lane)}; }
  GRAPHRT_INLINE void set(i64 lane, Pair<A, B> state) {
    first.set(lane, state.first);
    second.set(lane, state.second);
  }
};

template <class Body>
struct Reduction {
  using Args = GeneratedArgs<Body::kWords>;
  using Reducer = typename Body::Reducer;
  using State = typename Body::State;
  using At = Index<Body::kRank>;
  static constexpr int kKept = Body::kKept;
  static constexpr int kEnd = kLoops<Body>;
  static constexpr i64 kLanes = Body::kIsAcross ? 512 : 128;
  static constexpr i64 kGrain = kItemsPerTask / (Body::kCost * Body::kWidth);

  GRAPHRT_INLINE static void run(const Args& args, ParallelFor parallel_for) {
    const Body body(args.words);
    const i64 results = volume<0, kKept>(body);
    const i64 steps = body.is_skipped ? 0 : volume<kKept, kEnd>(body);
    // As divide_for_cpu in codegen/space.py, which knows only the capacity of a counted length.
    const i64 task_items = steps * Body::kWidth * (Body::kIsAcross ? lesser(results, kLanes) : 1);
    const i64 parts = greater_of(lesser(args.parts, task_items / 16384), 1ll);
    const i64 span = parts == 1 ? steps : ceil_div(steps, parts);
    State* const partials = static_cast<State*>(args.partials);
    if constexpr (Body::kIsAcross) {
      run_across(body, parallel_for, steps, span, parts, partials);
    } else {
      run_along(body, parallel_for, steps, span, parts, partials);
    }
    if (parts > 1) merge_parts(body, results, parts, partials);
    Body::tail(args.words);
  }

  // The lanes take neighbouring items of one result.
  GRAPHRT_INLINE static void run_along(const Body& shared, ParallelFor parallel_for, i64 steps, i64 span,
                                       i64 parts, State* partials) {
    const i64 results = volume<0, kKept>(shared);
    const i64 grain = parts > 1 ? 1 : kGrain / (span + 16);
    for_ranges(parallel_for, results * parts, grain, [&](i64 begin, i64 end) __attribute__((always_inline)) {
      const Body body = shared;
      for (i64 unit = begin; unit < end; ++unit) {
        const i64 result = parts == 1 ? unit : unit % results, part = parts == 1 ? 0 : unit / results;
        At at{};
        unravel<0, kKept>(body, result, at);
        const State state =
            merge_range(body, at, lesser(part * span, steps), lesser((part + 1) * span, steps));
        if (parts > 1) {
          partials[unit] = state;
        } else {
          body.finish(at, state);
        }
      }
    });
  }

  GRAPHRT_INLINE static State merge_range(const Body& body, At start, i64 begin, i64 end) {
    Lanes<State, kLanes> lanes;
    i64 used = greater_of(lesser(kLanes, body.extent(kEnd - 1)), 1ll);
    for (i64 lane = 0; lane < used; ++lane) lanes.set(lane, Reducer::identity());
    for_rows<kKept, kEnd>(body, start, begin, end,
                          [&](At at, i64 first, i64 last) __attribute__((always_inline)) {
                            if constexpr (Body::kCost * Body::kWidth == 1)
                              first = absorb_quarters(body, at, first, last, lanes);
                            for (; first < last; first += kLanes)
                              absorb<kEnd - 1>(body, at, first, lesser(kLanes, last - first), lanes);
                          });
    while (used > 1) {
      const i64 half = (used + 1) / 2;
      GRAPHRT_VECTORIZE
      for (i64 lane = 0; lane < used - half; ++lane)
        lanes.set(lane, Reducer::merge(lanes.get(lane), lanes.get(lane + half)));
      used = half;
    }
    return lanes.get(0);
  }

  // The lanes take neighbouring results.
  GRAPHRT_INLINE static void run_across(const Body& shared, ParallelFor parallel_for, i64 steps, i64 span,
                                        i64 parts, State* partials) {
    const i64 width = shared.extent(kKept - 1), results = volume<0, kKept>(shared);
    const i64 tiles_per_row = ceil_div(width, kLanes), tiles = volume<0, kKept - 1>(shared) * tiles_per_row;
    const i64 grain = kGrain / ((span + 1) * (lesser(width, kLanes) + 1));
    for_ranges(parallel_for, tiles * parts, grain, [&](i64 begin, i64 end) __attribute__((always_inline)) {
      const Body body = shared;
      for (i64 unit = begin; unit < end; ++unit) {
        const i64 part = unit / tiles, row = unit % tiles / tiles_per_row,
                  first = unit % tiles_per_row * kLanes;
        const i64 count = lesser(kLanes, width - first), stop = lesser((part + 1) * span, steps);
        Lanes<State, kLanes> lanes;
        for (i64 lane = 0; lane < count; ++lane) lanes.set(lane, Reducer::identity());
        At at{};
        unravel<0, kKept - 1>(body, row, at);
        if (part * span < stop) unravel<kKept, kEnd>(body, part * span, at);
        for (i64 step = part * span; step < stop; ++step) {
          absorb<kKept - 1>(body, at, first, count, lanes);
          advance<kKept, kEnd>(body, at);
        }
        if (parts > 1) {
          for (i64 lane = 0; lane < count; ++lane)
            partials[part * results + row * width + first + lane] = lanes.get(lane);
        } else {
          GRAPHRT_VECTORIZE
          for (i64 lane = 0; lane < count; ++lane) finish_at(body, at, first + lane, lanes.get(lane));
        }
      }
    });
  }

  template <int kAxis>
  GRAPHRT_INLINE static void absorb(const Body& body, At at, i64 first, i64 count,
                                    Lanes<State, kLanes>& lanes) {
    GRAPHRT_VECTORIZE
    for (i64 lane = 0; lane < count; ++lane) {
      lanes.set(lane, Reducer::merge(lanes.get(lane), visit<kAxis>(body, at, first + lane)));
    }
  }

  // Where an item costs almost nothing, memory sets the pace, and four streams of it arrive faster than one.
  // Returns where the items that are left over start.
  GRAPHRT_INLINE static i64 absorb_quarters(const Body& body, At at, i64 first, i64 last,
                                            Lanes<State, kLanes>& lanes) {
    const i64 quarter = (last - first) / (4 * kLanes) * kLanes;
    for (i64 start = first; start < first + quarter; start += kLanes) {
      GRAPHRT_VECTORIZE
      for (i64 lane = 0; lane < kLanes; ++lane) {
        const auto item = [&](int part) __attribute__((always_inline)) {
          return visit<kEnd - 1>(body, at, start + part * quarter + lane);
        };
        const State four = Reducer::merge(Reducer::merge(item(0), item(1)), Reducer::merge(item(2), item(3)));
        lanes.set(lane, Reducer::merge(lanes.get(lane), four));
      }
    }
    return first + 4 * quarter;
  }

  GRAPHRT_INLINE static void finish_at(const Body& body, At at, i64 coordinate, State state) {
    at[kKept - 1] = coordinate;
    body.finish(at, state);
  }

  GRAPHRT_INLINE static void merge_parts(const Body& body, i64 results, i64 parts, State* partials) {
    while (parts > 1) {
      const i64 half = (parts + 1) / 2;
      for (i64 i = 0; i < (parts - half) * results; ++i)
        partials[i] = Reducer::merge(partials[i], partials[half * results + i]);
      parts = half;
    }
    for (i64 result = 0; result < results; ++result) {
      At at{};
      unravel<0, kKept>(body, result, at);
      body.finish(at, partials[result]);
    }
  }
};

}  // namespace graphrt
