// Streams and events: the order in which work is queued.
#pragma once

#include "work.h"

namespace simdriver {

struct Stream {
  int device;
  bool is_legacy;
  bool is_blocking;  // Ordered against the legacy stream.
  bool is_default;   // Made by the driver, so not the program's to destroy.
  Id last = 0;
  size_t queued = 0;
  Id checkpoint = 0;  // Finished before the queue grows by another kQueueDepth.
  Id capture = 0;
};

struct Event {
  int device;
  bool is_timed;
  Id work = 0;  // What it was last recorded after.
  long long time = 0;
};

inline Table<Stream>& streams = *new Table<Stream>;
inline Table<Event>& events = *new Table<Event>;

// The stream that a handle names, which may be one of the current context's default streams.
CUresult look_up(CUstream handle, Stream*& stream);

// The same for work that a capture can record, which the caller does if the stream has one.
CUresult resolve_recordable(CUstream handle, Stream*& stream);

// The same for any other use, which invalidates a capture.
CUresult resolve(CUstream handle, Stream*& stream);

// Queues `task` behind the stream's work and `also_after`, and returns its Id.
Id enqueue(Stream& stream, Task task, Id also_after = 0);

// A full queue holds the caller up, as on hardware. Like any wait, this comes last in a call.
CUresult wait_for_room(Stream& stream);

// Notes the time, unless the event has been recorded again since the running work was queued.
void stamp(Id event);

CUresult synchronize_device(int device);
void destroy_streams_and_events(int device);

}  // namespace simdriver
