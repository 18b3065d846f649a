// Runs a kernel whose words at the places kLate are sizes that only the device knows: each is given as the
// Ref of a scalar. With kIsGuarded it does nothing after an earlier failure.
#pragma once

#include "common/status.h"

namespace graphrt {

template <class Plain, bool kIsGuarded, int... kLate>
struct Patched : Plain {
  struct Words {
    u64 at[sizeof(typename Plain::Args) / sizeof(u64)];
  };

  struct Args {
    Status* status;
    u64 epoch;
    Words words;
  };

  template <class... More>
  GRAPHRT_INLINE static void run(const Args& args, More... more) {
    if (kIsGuarded && first_failure(args.status) <= args.epoch) return;
    Words words = args.words;
    ((words.at[kLate] = *Ref{words.at[kLate]}.as<const u64>()), ...);
    Plain::run(bit_cast<typename Plain::Args>(words), more...);
  }
};

}  // namespace graphrt
