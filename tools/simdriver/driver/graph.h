// Graphs as they are built, and the rules of building them.
#pragma once

#include "copy.h"
#include "device.h"
#include "launch.h"

namespace simdriver {

// The fields that a node's type does not use stay as they are.
struct Node {
  CUgraphNodeType type;
  Id id = 0;
  std::vector<unsigned> dependencies;  // Positions in the same graph.
  Launch launch;
  Transfer transfer;
  CUdeviceptr allocation = 0;  // What it allocates or frees.
  CUDA_HOST_NODE_PARAMS host = {};
  Id event = 0;
  Id condition = 0;
  CUgraphConditionalNodeType conditional_type = {};
  std::vector<CUgraph> bodies;  // The array that phGraph_out points to, or the one child graph.
};

struct Graph {
  Id parent = 0;           // The graph that holds the node of which this is a body or the child.
  int device = kNoDevice;  // Only a body, with the children in it, is tied to a context.
  bool is_child = false;
  std::vector<Node> nodes;
  std::vector<Id> handles;
  Id sole_exec = 0;  // Its latest executable, if it may have only one.

  bool is_in_body() const { return device != kNoDevice; }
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

// What a body demands of its nodes. Other graphs pass.
CUresult check_type_allowed(const Graph& graph, CUgraphNodeType type);
CUresult check_same_context(const Graph& graph, int device);

CUresult fill_host(Node& node, CUhostFn function, void* argument);

// Gives a node that has been checked its Id and its place.
CUgraphNode append_node(Id graph, Node node);
void destroy_graph(Id graph);

// The ABIs from before edges had data, which cuda.h no longer declares.
CUresult add_node_without_edge_data(CUgraphNode* handle, CUgraph graph, const CUgraphNode* dependencies,
                                    size_t count, CUgraphNodeParams* parameters);
CUresult get_edges_without_data(CUgraph graph, CUgraphNode* from, CUgraphNode* to, size_t* count);

}  // namespace simdriver
