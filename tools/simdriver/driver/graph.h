// Graphs as they are built, and the rules of building them.
#pragma once

#include "device.h"
#include "launch.h"

namespace simdriver {

// The fields that a node's type does not use stay as they are.
struct Node {
  CUgraphNodeType type;
  Id id = 0;
  std::vector<unsigned> dependencies;  // Positions in the same graph.
  Launch launch;
  CUDA_HOST_NODE_PARAMS host = {};
  Id event = 0;
  Id condition = 0;
  CUgraphConditionalNodeType conditional_type = {};
  std::vector<CUgraph> bodies;  // This is the array that phGraph_out points to.
};

struct Graph {
  Id parent = 0;           // The graph that holds the node of which this is a body.
  int device = kNoDevice;  // Only a body is tied to a context.
  std::vector<Node> nodes;
  std::vector<Id> handles;
  Id sole_exec = 0;  // Its latest executable, if it may have only one.
};

struct ConditionalHandle {
  Id graph;
  int device;
  bool has_default;
  unsigned default_value;
  bool has_node = false;
};

struct NodePlace {
  Id graph;
  unsigned position;
};

inline Table<Graph>& graphs = *new Table<Graph>;
inline Table<ConditionalHandle>& conditional_handles = *new Table<ConditionalHandle>;
inline Table<NodePlace>& node_places = *new Table<NodePlace>;

// The first driver with ELSE, SWITCH and empty bodies.
constexpr int kFullConditionalsVersion = 12080;

// The ABIs from before edges had data, which cuda.h no longer declares.
CUresult add_node_without_edge_data(CUgraphNode* handle, CUgraph graph, const CUgraphNode* dependencies,
                                    size_t count, CUgraphNodeParams* parameters);
CUresult get_edges_without_data(CUgraph graph, CUgraphNode* from, CUgraphNode* to, size_t* count);

}  // namespace simdriver
