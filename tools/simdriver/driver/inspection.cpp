// The calls that read a graph.
#include "graph.h"

namespace simdriver {
namespace {

// The protocol of the calls that list things: with no array they count, and otherwise they fill it, padded
// with null.
void copy_list(const std::vector<Id>& ids, CUgraphNode* array, size_t capacity, size_t* count) {
  for (size_t i = 0; array && i < capacity; ++i)
    array[i] = handle_of<CUgraphNode>(i < ids.size() ? ids[i] : 0);
  *count = array && capacity < ids.size() ? capacity : ids.size();
}

CUresult find_node(CUgraphNode handle, CUgraphNodeType type, const Node*& node) {
  const NodePlace* place = find(node_places, id_of(handle));
  if (!place) return refuse_stale("node");
  node = &graphs[place->graph].nodes[place->position];
  if (node->type == type) return CUDA_SUCCESS;
  return refuse(CUDA_ERROR_INVALID_VALUE, "the node has type %d, not %d", node->type, type);
}

// Sets only the address that goes with the type, so that a program that reads the other finds none.
template <class HostPointer>
void report_endpoint(const Endpoint& end, CUmemorytype& type, HostPointer& host, CUdeviceptr& device) {
  type = end.type;
  if (type == CU_MEMORYTYPE_HOST) {
    host = reinterpret_cast<HostPointer>(end.address);
  } else {
    device = end.address;
  }
}

}  // namespace

CUresult get_edges_without_data(CUgraph graph, CUgraphNode* from, CUgraphNode* to, size_t* count) {
  return cuGraphGetEdges_v2(graph, from, to, nullptr, count);
}

}  // namespace simdriver

using namespace simdriver;

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode* nodes, size_t* count) {
  const Graph* graph = find(graphs, id_of(handle));
  if (!graph) return refuse_stale("graph");
  std::vector<Id> ids;
  for (const Node& node : graph->nodes) ids.push_back(node.id);
  copy_list(ids, nodes, *count, count);
  return CUDA_SUCCESS;
}

CUresult cuGraphGetEdges_v2(CUgraph handle, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* edge_data,
                            size_t* count) {
  const Graph* graph = find(graphs, id_of(handle));
  if (!graph) return refuse_stale("graph");
  if (!from != !to || (edge_data && !from)) {
    return refuse(CUDA_ERROR_INVALID_VALUE, "`from` and `to` go together, and edge data needs both");
  }
  std::vector<Id> sources, targets;
  for (const Node& node : graph->nodes) {
    for (const unsigned dependency : node.dependencies) {
      sources.push_back(graph->nodes[dependency].id);
      targets.push_back(node.id);
    }
  }
  const size_t capacity = *count;
  copy_list(sources, from, capacity, count);
  copy_list(targets, to, capacity, count);
  if (edge_data) memset(edge_data, 0, capacity * sizeof *edge_data);
  return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode handle, CUgraphNodeType* type) {
  const NodePlace* place = find(node_places, id_of(handle));
  if (!place) return refuse_stale("node");
  *type = graphs[place->graph].nodes[place->position].type;
  return CUDA_SUCCESS;
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode handle, CUgraph* child) {
  const Node* node;
  RETURN_IF_FAILED(find_node(handle, CU_GRAPH_NODE_TYPE_GRAPH, node));
  *child = node->bodies[0];
  return CUDA_SUCCESS;
}

CUresult cuGraphMemcpyNodeGetParams(CUgraphNode handle, CUDA_MEMCPY3D* parameters) {
  const Node* node;
  RETURN_IF_FAILED(find_node(handle, CU_GRAPH_NODE_TYPE_MEMCPY, node));
  CUDA_MEMCPY3D& copy = *parameters = {};
  report_endpoint(node->transfer.source, copy.srcMemoryType, copy.srcHost, copy.srcDevice);
  report_endpoint(node->transfer.target, copy.dstMemoryType, copy.dstHost, copy.dstDevice);
  copy.WidthInBytes = node->transfer.bytes;
  copy.Height = copy.Depth = 1;
  return CUDA_SUCCESS;
}

CUresult cuGraphMemsetNodeGetParams(CUgraphNode handle, CUDA_MEMSET_NODE_PARAMS* parameters) {
  const Node* node;
  RETURN_IF_FAILED(find_node(handle, CU_GRAPH_NODE_TYPE_MEMSET, node));
  const Transfer& fill = node->transfer;
  *parameters = {fill.target.address, 0, fill.value, fill.element_bytes, fill.bytes / fill.element_bytes, 1};
  return CUDA_SUCCESS;
}
