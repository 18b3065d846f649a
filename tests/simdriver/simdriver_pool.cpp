// Runs `sum` from simdriver_simt.cu as a worker of a thread pool would, with no driver and no library.
#include "cpu/simt/scheduler.h"

namespace simt = graphrt::simt;

struct SumArguments {
  double *out, *partial;
  unsigned* finished;
  const double* in;
};

static void run_thread(simt::Thread& thread) {
  simt::enter(thread);
  const auto& arguments = *reinterpret_cast<const SumArguments*>(thread.block->arguments);
  sum(arguments.out, arguments.partial, arguments.finished, arguments.in);
}

extern "C" __attribute__((visibility("default"))) int run_blocks(const char* arguments, char* stacks,
                                                                 unsigned stride, unsigned first,
                                                                 unsigned step, unsigned count) {
  simt::Scheduler scheduler({stacks, stride});
  for (unsigned block = first; block < count; block += step) {
    if (scheduler.run({{block, 0, 0}, {256, 1, 1}, {count, 1, 1}, arguments, nullptr}, run_thread))
      return false;
  }
  return true;
}
