// What a kernel and the scheduler know of each other. They may be in different libraries.
#pragma once

struct uint3 {
  unsigned x, y, z;
};

namespace graphrt::simt {

using Word = unsigned long long;

constexpr unsigned kWarpSize = 32;
constexpr unsigned kMaxBlockThreads = 1024;

enum class Collective { kBarrier, kWarpBarrier, kShuffle, kVote, kMatch, kActiveMask, kExit };

struct SourceLine {
  const char* file;
  unsigned line, column;

  bool operator==(SourceLine other) const {
    return line == other.line && column == other.column && file == other.file;
  }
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
  // Runs other threads until the collective is complete. Returns a shuffle's value, the lanes of a vote or a
  // match, or how many threads brought a non-zero value to a barrier.
  Word (*wait)(Thread&, const Request&);
};

// Why a block was abandoned, and the collectives concerned; they may be one and the same.
struct BlockFault {
  const char* reason;
  SourceLine site, other_site;
};

using ThreadBody = void (*)(Thread&);

}  // namespace graphrt::simt
