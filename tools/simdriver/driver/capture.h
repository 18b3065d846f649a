// Stream capture. A capture records one chain of nodes; it cannot fork to other streams.
#pragma once

#include <pthread.h>

#include "graph.h"
#include "stream.h"

namespace simdriver {

struct Capture {
  Id graph;
  Stream* stream;
  CUstreamCaptureMode mode;
  pthread_t thread;
  const char* invalidated_by = nullptr;  // The call, and what it did wrong.
  const char* reason = nullptr;
};

// The open captures, by their graph.
inline Table<Capture>& captures = *new Table<Capture>;

// Adds a node to the end of a capturing stream's chain.
CUresult record(Stream& stream, Node node);

// Refuses a call that cannot be recorded, and invalidates the stream's capture.
CUresult refuse_in_capture(Stream& stream);

// Refuses the legacy stream, which would have to follow any blocking stream that is capturing.
CUresult check_no_blocking_capture(int device);

// Refuses a wait for the whole device if one of its streams is capturing.
CUresult check_no_capture(int device);

// Refuses a call that acts at once, unrecorded, unless the captures that concern this thread are relaxed.
CUresult check_only_relaxed_captures();

// For calls that free something and wait for the device to do so. The call itself goes ahead.
void invalidate_all_captures();

// Ends the stream's capture, if it has one, and destroys what was recorded.
void discard_capture(Stream& stream);

}  // namespace simdriver
