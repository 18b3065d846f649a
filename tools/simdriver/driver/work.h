// Work that has been queued. It runs on the thread that waits for it, and only when one does.
#pragma once

#include <functional>

#include "core.h"

namespace simdriver {

// Does the work, or as much as fits before a deadline in nanoseconds(). True when it is all done.
using Task = std::function<bool(long long deadline)>;

// Work is known by an Id. One that is not pending, 0 included, counts as finished.
Id submit(int device, std::vector<Id> after, Task task);
bool is_pending(Id work);
std::vector<Id> pending_on(int device);

// The work whose Task is running.
Id running_work();

// Runs `targets` and what they depend on, for one slice of time. CUDA_ERROR_NOT_READY if some is left.
CUresult advance(const std::vector<Id>& targets);

// Runs them to the end. Other threads use the driver meanwhile, so pointers into its tables go stale.
CUresult finish(const std::vector<Id>& targets);

}  // namespace simdriver
