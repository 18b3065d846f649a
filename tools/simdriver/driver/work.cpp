#include "work.h"

#include "kernel.h"
#include "memory.h"

namespace simdriver {
namespace {

constexpr long long kSliceNanoseconds = 10'000'000;
constexpr size_t kCanariesCheckedPerSlice = 256;  // Older allocations are checked when they are freed.

struct Work {
  int device;
  std::vector<Id> after;
  Task task;
};

Table<Work>& pending = *new Table<Work>;
Id work_in_progress;

// One of `candidates` that is pending, at random, or 0. Forgets those that it finds finished.
Id pick_pending(std::vector<Id>& candidates) {
  while (!candidates.empty()) {
    Id& candidate = candidates[random_below(candidates.size())];
    if (is_pending(candidate)) return candidate;
    candidate = candidates.back();
    candidates.pop_back();
  }
  return 0;
}

// Works depth first from the targets, so that of two unordered pieces either may be the first.
void run_slice(std::vector<Id>& targets) {
  const SignalCatcher catcher;
  const long long deadline = nanoseconds() + kSliceNanoseconds;
  std::vector<Id> path;
  while (!fault.error) {
    if (const Id needed = pick_pending(path.empty() ? targets : find(pending, path.back())->after)) {
      path.push_back(needed);
      continue;
    }
    if (path.empty()) return;
    work_in_progress = path.back();
    if (!find(pending, work_in_progress)->task(deadline)) return;
    pending.erase(work_in_progress);
    path.pop_back();
    if (nanoseconds() > deadline) return;
  }
}

}  // namespace

Id submit(int device, std::vector<Id> after, Task task) {
  const Id id = new_id();
  pending[id] = {device, std::move(after), std::move(task)};
  return id;
}

bool is_pending(Id work) { return pending.count(work); }

Id running_work() { return work_in_progress; }

std::vector<Id> pending_on(int device) {
  std::vector<Id> found;
  for (const auto& [id, work] : pending) {
    if (work.device == device) found.push_back(id);
  }
  return found;
}

CUresult advance(const std::vector<Id>& targets) {
  std::vector<Id> left = targets;
  if (pick_pending(left)) {
    const size_t kernels_before = totals.kernels_run;
    run_slice(left);
    if (totals.kernels_run != kernels_before)
      check_canaries(kCanariesCheckedPerSlice, "a kernel of this wait");
  }
  if (fault.error) {
    pending.clear();
    return fault.error;
  }
  return pick_pending(left) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult finish(const std::vector<Id>& targets) {
  for (;;) {
    if (const CUresult status = advance(targets); status != CUDA_ERROR_NOT_READY) return status;
    const Unlocked other_threads_turn;
  }
}

}  // namespace simdriver
