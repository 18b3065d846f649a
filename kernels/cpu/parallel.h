// How a kernel shares its work among the executor's threads.
#pragma once

#include "common/types.h"

namespace graphrt {

using Task = void (*)(const void* context, i64 index);
// Runs tasks 0 to count - 1, on any threads and in any order, and returns when all are done.
using ParallelFor = void (*)(Task task, const void* context, i64 count);

// About how many items a task copies. It takes a few microseconds, many times what handing it over costs.
constexpr i64 kItemsPerTask = 32768;

// Calls work(begin, end) on ranges of at most `grain` that cover 0..count.
template <class Work>
GRAPHRT_INLINE void for_ranges(ParallelFor parallel_for, i64 count, i64 grain, const Work& work) {
  struct Job {
    const Work& work;
    i64 count, grain;

    __attribute__((noinline)) static void run(const void* context, i64 index) {
      const Job& job = *static_cast<const Job*>(context);
      job.work(index * job.grain, lesser((index + 1) * job.grain, job.count));
    }
  };
  const Job job{work, count, greater_of(grain, 1ll)};
  if (count > job.grain) {
    parallel_for(Job::run, &job, ceil_div(count, job.grain));
  } else if (count > 0) {
    Job::run(&job, 0);
  }
}

}  // namespace graphrt
