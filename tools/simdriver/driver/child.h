// Child graphs, and what they may bring into a body.
#pragma once

#include "graph.h"

namespace simdriver {

// Checks `child` for its place in `parent`, and gives `node` a clone of it.
CUresult fill_child(Node& node, Id parent, CUgraph child);

CUresult refuse_in_child();

}  // namespace simdriver
