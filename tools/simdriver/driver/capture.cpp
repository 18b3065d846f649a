#include "capture.h"

namespace simdriver {
namespace {

bool began_on_this_thread(const Capture& capture) { return pthread_equal(capture.thread, pthread_self()); }

bool is_blocking_on(const Capture& capture, int device) {
  return capture.stream->is_blocking && capture.stream->device == device;
}

// Invalidates the captures that `is_affected` picks, and says whether there were any.
template <class Predicate>
bool invalidate_where(const char* reason, Predicate is_affected) {
  bool found = false;
  for (auto& [id, capture] : captures) {
    if (!is_affected(capture)) continue;
    found = true;
    if (capture.invalidated_by) continue;
    capture.invalidated_by = current_call;
    capture.reason = reason;
  }
  return found;
}

template <class Predicate>
CUresult refuse_if_any(CUresult error, const char* reason, Predicate is_affected) {
  return invalidate_where(reason, is_affected) ? refuse(error, "this call %s", reason) : CUDA_SUCCESS;
}

CUresult check_valid(const Capture& capture) {
  if (!capture.invalidated_by) return CUDA_SUCCESS;
  return refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture was invalidated by %s, which %s",
                capture.invalidated_by, capture.reason);
}

Id close_capture(Stream& stream) {
  captures.erase(stream.capture);
  return std::exchange(stream.capture, 0);
}

}  // namespace

CUresult record(Stream& stream, Node node) {
  const Capture& capture = captures[stream.capture];
  RETURN_IF_FAILED(check_valid(capture));
  if (const size_t count = graphs[capture.graph].nodes.size()) node.dependencies.push_back(count - 1);
  append_node(capture.graph, std::move(node));
  return CUDA_SUCCESS;
}

CUresult refuse_in_capture(Stream& stream) {
  return refuse_if_any(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                       "waits, queries, uses an event or launches a graph on a stream that is capturing",
                       [&](const Capture& capture) { return capture.stream == &stream; });
}

CUresult check_no_blocking_capture(int device) {
  return refuse_if_any(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                       "uses the legacy stream while a blocking stream is capturing",
                       [&](const Capture& capture) { return is_blocking_on(capture, device); });
}

CUresult check_no_capture(int device) {
  return refuse_if_any(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "waits for a device that is capturing",
                       [&](const Capture& capture) { return capture.stream->device == device; });
}

CUresult check_only_relaxed_captures() {
  return refuse_if_any(
      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "is allowed during a capture only in relaxed mode",
      [](const Capture& capture) {
        return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
               (capture.mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL && began_on_this_thread(capture));
      });
}

void invalidate_all_captures() {
  invalidate_where("synchronises the device", [](const Capture&) { return true; });
}

void discard_capture(Stream& stream) {
  if (stream.capture) destroy_graph(close_capture(stream));
}

}  // namespace simdriver

using namespace simdriver;

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  Stream* stream;
  RETURN_IF_FAILED(look_up(handle, stream));
  if (mode > CU_STREAM_CAPTURE_MODE_RELAXED) return refuse(CUDA_ERROR_INVALID_VALUE, "unknown mode %d", mode);
  if (stream->is_legacy)
    return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot capture");
  if (stream->capture) return refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
  const Id graph = stream->capture = new_id();
  graphs[graph] = {};
  captures[graph] = {graph, stream, mode, pthread_self()};
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  Stream* stream;
  RETURN_IF_FAILED(look_up(handle, stream));
  *graph = nullptr;
  if (!stream->capture) return refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
  const Capture& capture = captures[stream->capture];
  if (capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED && !began_on_this_thread(capture)) {
    return refuse(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "only a relaxed capture may end on another thread");
  }
  if (const CUresult status = check_valid(capture); status != CUDA_SUCCESS) {
    discard_capture(*stream);
    return status;
  }
  *graph = handle_of<CUgraph>(close_capture(*stream));
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  Stream* stream;
  RETURN_IF_FAILED(look_up(handle, stream));
  for (const auto& [id, capture] : captures) {
    // Unlike any other use of the legacy stream, asking leaves the capture valid.
    if (stream->is_legacy && is_blocking_on(capture, stream->device)) {
      return refuse(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "a blocking stream is capturing");
    }
  }
  const Capture* capture = find(captures, stream->capture);
  *status = !capture                  ? CU_STREAM_CAPTURE_STATUS_NONE
            : capture->invalidated_by ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                      : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return CUDA_SUCCESS;
}
