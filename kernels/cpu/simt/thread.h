// What a kernel and the scheduler know of each other. They may be in different libraries.
#pragma once

struct uint3 {
  unsigned x, y, z;
};

namespace graphrt::simt {

using Word = unsigned long long;

constexpr unsigned kWarpSize = 32;
constexpr unsigned kMaxBlockThreads = 1024;

enum class Collective { kBarrier, kWarpBarrier, kShuffle, kVote };

struct SourceLine {
  const char* file;
  unsigned line;
};

// One thread's part in a collective.
struct Request {
  Collective kind;
  SourceLine site;
  unsigned mask;    // The lanes that take part; a barrier is for the whole block.
  unsigned source;  // The lane that a shuffle reads.
  Word value;
};

struct Block {
  uint3 index, shape, grid;
  const char* arguments;
  void* dynamic_shared;
};

struct Thread {
  uint3 index;
  unsigned rank;  // The position in the block, x first.
  const Block* block;
  // Runs other threads until the collective is complete. Returns a shuffle's value, a vote's ballot, or
  // how many threads brought a non-zero value to a barrier.
  Word (*wait)(Thread&, const Request&);
};

using ThreadBody = void (*)(Thread&);

}  // namespace graphrt::simt
