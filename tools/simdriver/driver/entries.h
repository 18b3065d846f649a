// The table of functions that cuGetProcAddress hands out.
#pragma once

#include "core.h"

namespace simdriver {

// Makes a later call of `name` fail. False if there is no such function.
bool inject_failure(const char* name, CUresult error, unsigned after);

}  // namespace simdriver
