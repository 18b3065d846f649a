// An instantiated graph, and one launch of it.
#pragma once

#include "graph.h"
#include "kernel.h"

namespace simdriver {

// A copy of a node. Steps and regions are known by their positions in the Program.
struct Step {
  Node node;
  unsigned region;
  std::vector<unsigned> successors;
  std::vector<unsigned> bodies;
};

// A graph, a body or a child graph. Its steps are consecutive.
struct Region {
  unsigned first, count;
  unsigned owner;  // The step of which it is a body or the child.
};

// Never changed once it is built. Region 0 is the top level.
struct Program {
  std::vector<Step> steps;
  std::vector<Region> regions;
  Table<Condition> initial_conditions;
};

// Launches that replace those of top-level steps, by step.
using Updates = Table<Launch>;

// A Task. Steps of every running region wait in one list, so parallel branches interleave, loops included.
class ProgramRun {
 public:
  ProgramRun(Shared<Program> program, Updates updates) : program_(program), updates_(std::move(updates)) {}
  bool operator()(long long deadline);

 private:
  void start();
  unsigned take_ready();
  void make_ready(unsigned step, size_t first_sibling);
  void execute(unsigned step);
  void branch(unsigned step);
  void enter(unsigned region);
  void complete(unsigned step);

  Shared<Program> program_;
  Updates updates_;
  Table<Condition> conditions_;
  std::vector<unsigned> ready_;
  std::vector<unsigned> dependencies_left_;  // By step.
  std::vector<unsigned> steps_left_;         // By region.
  unsigned persistence_ = 0;
};

}  // namespace simdriver
