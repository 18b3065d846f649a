#include "program.h"

#include "stream.h"

namespace simdriver {

bool ProgramRun::operator()(long long deadline) {
  if (steps_left_.empty()) start();
  while (!ready_.empty() && !fault.error) {
    execute(take_ready());
    if (nanoseconds() > deadline) break;
  }
  return ready_.empty();
}

void ProgramRun::start() {
  // A uniform choice keeps branches abreast, and would hide an edge missing between a short one and the end
  // of a long one. So some launches follow one branch for tens or thousands of steps before they look at
  // another.
  constexpr unsigned kPersistences[] = {1, 1, 16, 4096};
  persistence_ = kPersistences[random_below(std::size(kPersistences))];
  conditions_ = program_->initial_conditions;
  dependencies_left_.resize(program_->steps.size());
  steps_left_.resize(program_->regions.size());
  enter(0);
}

unsigned ProgramRun::take_ready() {
  if (random_below(persistence_) == 0) std::swap(ready_[random_below(ready_.size())], ready_.back());
  const unsigned step = ready_.back();
  ready_.pop_back();
  return step;
}

// Adds a step at a random place among those that became ready with it.
void ProgramRun::make_ready(unsigned step, size_t first_sibling) {
  ready_.push_back(step);
  std::swap(ready_.back(), ready_[first_sibling + random_below(ready_.size() - first_sibling)]);
}

void ProgramRun::execute(unsigned step) {
  const Node& node = program_->steps[step].node;
  switch (node.type) {
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      return branch(step);
    case CU_GRAPH_NODE_TYPE_GRAPH:
      return enter(program_->steps[step].bodies[0]);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
    case CU_GRAPH_NODE_TYPE_MEMSET:
      run_transfer(node.transfer);
      break;
    case CU_GRAPH_NODE_TYPE_KERNEL: {
      const Launch* updated = find(updates_, step);
      run_kernel(updated ? *updated : node.launch, &conditions_);
      break;
    }
    case CU_GRAPH_NODE_TYPE_HOST:
      node.host.fn(node.host.userData);
      break;
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      stamp(node.event);
      break;
    default:
      break;
  }
  complete(step);
}

void ProgramRun::branch(unsigned position) {
  const Step& step = program_->steps[position];
  const Condition& condition = conditions_[step.node.condition];
  if (!condition.is_set) {
    return raise_fault(
        CUDA_ERROR_LAUNCH_FAILED,
        "conditional node %u of its graph read a handle that has no default and that no kernel has "
        "set in this launch; is the edge from its setter missing?",
        position - program_->regions[step.region].first);
  }
  const CUgraphConditionalNodeType type = step.node.conditional_type;
  const unsigned choice = type == CU_GRAPH_COND_TYPE_SWITCH ? condition.value : condition.value == 0;
  if (choice >= step.bodies.size()) return complete(position);
  if (program_->regions[step.bodies[choice]].count) return enter(step.bodies[choice]);
  if (type == CU_GRAPH_COND_TYPE_WHILE) return ready_.push_back(position);
  complete(position);
}

void ProgramRun::enter(unsigned position) {
  const Region& region = program_->regions[position];
  const size_t first_root = ready_.size();
  steps_left_[position] = region.count;
  for (unsigned step = region.first; step < region.first + region.count; ++step) {
    dependencies_left_[step] = program_->steps[step].node.dependencies.size();
    if (dependencies_left_[step] == 0) make_ready(step, first_root);
  }
}

void ProgramRun::complete(unsigned position) {
  const Step& step = program_->steps[position];
  const size_t first_successor = ready_.size();
  for (const unsigned successor : step.successors) {
    if (--dependencies_left_[successor] == 0) make_ready(successor, first_successor);
  }
  if (--steps_left_[step.region] || step.region == 0) return;
  const unsigned owner = program_->regions[step.region].owner;
  if (program_->steps[owner].node.conditional_type == CU_GRAPH_COND_TYPE_WHILE) {
    ready_.push_back(owner);  // To test its condition again.
  } else {
    complete(owner);
  }
}

}  // namespace simdriver
