// A copy or fill that has been checked, whether for a stream or for a graph node.
#pragma once

#include "core.h"

namespace simdriver {

struct Endpoint {
  CUdeviceptr address = 0;
  CUmemorytype type = {};  // As the call named it, which is how a node reports it.
  bool is_pageable = false;
};

struct Transfer {
  Endpoint target, source;
  size_t bytes = 0;
  unsigned element_bytes = 0;  // Not 0 for a fill, which has a value and no source.
  unsigned value = 0;
  int device = 0;
};

// Raises a fault if its memory has been freed since it was checked.
void run_transfer(const Transfer& transfer);

}  // namespace simdriver
