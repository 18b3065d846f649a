// Stream-ordered allocation. A captured allocation belongs to its graph, which cannot be instantiated: it
// is simulated so that a program can find such nodes and reject them.
#include "capture.h"
#include "memory.h"

namespace simdriver {
namespace {

CUresult record_memory_node(Stream& stream, CUgraphNodeType type, CUdeviceptr pointer) {
  Node node;
  node.type = type;
  node.allocation = pointer;
  return record(stream, std::move(node));
}

bool allocates(const Graph& graph, CUdeviceptr pointer) {
  for (const Node& node : graph.nodes) {
    if (node.allocation == pointer) return true;
  }
  return false;
}

}  // namespace
}  // namespace simdriver

using namespace simdriver;

CUresult cuMemAllocAsync(CUdeviceptr* pointer, size_t bytes, CUstream handle) {
  Stream* stream;
  RETURN_IF_FAILED(resolve_recordable(handle, stream));
  RETURN_IF_FAILED(cuMemAlloc(pointer, bytes));
  if (!stream->capture) return CUDA_SUCCESS;
  const CUresult status = record_memory_node(*stream, CU_GRAPH_NODE_TYPE_MEM_ALLOC, *pointer);
  if (status != CUDA_SUCCESS) free_without_waiting(*pointer);
  return status;
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream handle) {
  Stream* stream;
  RETURN_IF_FAILED(resolve_recordable(handle, stream));
  if (!pointer) return CUDA_SUCCESS;
  Allocation* allocation = find(allocations, pointer);
  if (!allocation || allocation->on_host || allocation->is_being_freed) {
    return refuse(CUDA_ERROR_INVALID_VALUE,
                  "the pointer is not the start of a live device allocation: it is %s",
                  describe_address(pointer));
  }
  if (stream->capture) {
    if (allocates(graphs[stream->capture], pointer)) {
      return record_memory_node(*stream, CU_GRAPH_NODE_TYPE_MEM_FREE, pointer);
    }
    return refuse(CUDA_ERROR_INVALID_VALUE, "a capture can free only what it has allocated");
  }
  allocation->is_being_freed = true;
  enqueue(*stream, [pointer](long long) {
    free_without_waiting(pointer);
    return true;
  });
  return wait_for_room(*stream);
}
