#include "exec.h"

#include "module.h"
#include "stream.h"

namespace simdriver {
namespace {

CUresult refuse_unloaded() {
  return refuse(CUDA_ERROR_INVALID_HANDLE,
                "a module must stay loaded while a graph or executable names its kernels");
}

CUresult add_conditions(const Graph& graph, Program& program) {
  for (const Id id : graph.handles) {
    const ConditionalHandle& handle = conditional_handles[id];
    if (!handle.has_node) return refuse(CUDA_ERROR_INVALID_VALUE, "a conditional handle has no node");
    program.initial_conditions[id] = {handle.default_value, handle.has_default, 0, 0};
  }
  return CUDA_SUCCESS;
}

CUresult add_region(const Graph& graph, unsigned owner, Exec& exec) {
  if (graph.parent && graph.nodes.empty() && settings().version < kFullConditionalsVersion) {
    return refuse(CUDA_ERROR_INVALID_VALUE, "an empty body needs driver 12.8");
  }
  Program& program = *exec.program;
  RETURN_IF_FAILED(add_conditions(graph, program));
  const unsigned region = program.regions.size(), first = program.steps.size(), count = graph.nodes.size();
  program.regions.push_back({first, count, owner});
  for (const Node& node : graph.nodes) {
    if (node.type == CU_GRAPH_NODE_TYPE_KERNEL) {
      const Function* function = find(functions, node.launch.function);
      if (!function) return refuse_unloaded();
      exec.modules.insert(function->module);
    }
    if (node.allocation) return refuse(CUDA_ERROR_NOT_SUPPORTED, "running allocation nodes is not simulated");
    if (node.event) exec.recorded_events.push_back(node.event);
    for (const unsigned dependency : node.dependencies) {
      program.steps[first + dependency].successors.push_back(program.steps.size());
    }
    program.steps.push_back({node, region, {}, {}});
  }
  for (unsigned i = 0; i < count; ++i) {
    for (const CUgraph body : graph.nodes[i].bodies) {
      program.steps[first + i].bodies.push_back(program.regions.size());
      RETURN_IF_FAILED(add_region(graphs[id_of(body)], first + i, exec));
    }
  }
  return CUDA_SUCCESS;
}

void remember(Shared<Program> program) {
  last_instantiated = {program, {}};
  for (const Step& step : program->steps) {
    if (step.node.type != CU_GRAPH_NODE_TYPE_KERNEL) continue;
    const char* name = functions[step.node.launch.function].image->name;
    last_instantiated.kernel_names[step.node.launch.function].assign(name, name + strlen(name) + 1);
  }
}

CUresult check_launchable(CUgraphExec handle, CUstream stream_handle, Exec*& exec, Stream*& stream) {
  exec = find(execs, id_of(handle));
  if (!exec) return refuse_stale("executable graph");
  RETURN_IF_FAILED(resolve(stream_handle, stream));
  if (stream->device != exec->device) {
    return refuse(CUDA_ERROR_INVALID_VALUE,
                  "the stream is not in the context that the graph was instantiated in");
  }
  for (const Id module : exec->modules) {
    if (!find(modules, module)) return refuse_unloaded();
  }
  return CUDA_SUCCESS;
}

}  // namespace
}  // namespace simdriver

using namespace simdriver;

CUresult cuGraphInstantiateWithFlags(CUgraphExec* handle, CUgraph graph_handle, unsigned long long flags) {
  Graph* graph = find(graphs, id_of(graph_handle));
  if (!graph) return refuse_stale("graph");
  if (flags) return refuse(CUDA_ERROR_NOT_SUPPORTED, "flags %#llx are not simulated", flags);
  if (graph->parent)
    return refuse(CUDA_ERROR_INVALID_VALUE, "a body or child cannot be instantiated on its own");
  if (find(execs, graph->sole_exec)) {
    return refuse(CUDA_ERROR_NOT_SUPPORTED,
                  "a graph with a conditional node has at most one live executable");
  }
  Exec exec;
  exec.graph = id_of(graph_handle);
  exec.device = current_device();
  RETURN_IF_FAILED(add_region(*graph, 0, exec));
  const Id id = new_id();
  if (!exec.program->initial_conditions.empty()) graph->sole_exec = id;
  remember(exec.program);
  execs[id] = std::move(exec);
  ++totals.instantiations;
  *handle = handle_of<CUgraphExec>(id);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return execs.erase(id_of(handle)) ? CUDA_SUCCESS : refuse_stale("executable graph");
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec handle, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* parameters) {
  Exec* exec = find(execs, id_of(handle));
  if (!exec) return refuse_stale("executable graph");
  if (!parameters) return refuse(CUDA_ERROR_INVALID_VALUE, "the parameters are null");
  const NodePlace* place = find(node_places, id_of(node));
  if (!place)
    return refuse(CUDA_ERROR_INVALID_VALUE, "an update names a node of the source graph, so keep that graph");
  if (graphs[place->graph].parent) {
    return refuse(CUDA_ERROR_NOT_SUPPORTED, "updating a node inside a body or child is not known to work");
  }
  if (place->graph != exec->graph || place->position >= exec->program->regions[0].count) {
    return refuse(CUDA_ERROR_INVALID_VALUE, "the executable was not instantiated from this node");
  }
  const Node& original = exec->program->steps[place->position].node;
  if (original.type != CU_GRAPH_NODE_TYPE_KERNEL)
    return refuse(CUDA_ERROR_INVALID_VALUE, "the node is not a kernel");
  Launch launch;
  RETURN_IF_FAILED(prepare_launch(*parameters, launch));
  if (launch.device != original.launch.device) {
    return refuse(CUDA_ERROR_INVALID_VALUE, "an update cannot move a node to another context");
  }
  exec->modules.insert(functions[launch.function].module);
  exec->updates[place->position] = std::move(launch);
  ++totals.node_updates;
  return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec handle, CUstream stream_handle) {
  Exec* exec;
  Stream* stream;
  RETURN_IF_FAILED(check_launchable(handle, stream_handle, exec, stream));
  exec->last_launch = enqueue(*stream, [](long long) { return true; }, exec->last_launch);
  return wait_for_room(*stream);
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  Exec* exec;
  Stream* stream;
  RETURN_IF_FAILED(check_launchable(handle, stream_handle, exec, stream));
  exec->last_launch = enqueue(*stream, ProgramRun(exec->program, exec->updates), exec->last_launch);
  for (const Id id : exec->recorded_events) {
    if (Event* event = find(events, id)) event->work = exec->last_launch;
  }
  ++totals.graph_launches;
  return wait_for_room(*stream);
}
