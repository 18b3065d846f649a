// Executable graphs: instantiating, updating and launching them.
#pragma once

#include <set>

#include "program.h"

namespace simdriver {

struct Exec {
  Id graph;
  int device;
  Shared<Program> program;
  Updates updates;
  std::set<Id> modules;
  std::vector<Id> recorded_events;
  Id last_launch = 0;
};

inline Table<Exec>& execs = *new Table<Exec>;

// For tests to look at. It outlives its executable, and the modules that hold the kernels' names.
struct Instantiated {
  Shared<Program> program;
  Table<std::vector<char>> kernel_names;  // By function.
};
inline Instantiated& last_instantiated = *new Instantiated;

}  // namespace simdriver
