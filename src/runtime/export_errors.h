#pragma once

#include "tilewright/error.h"

namespace tilewright::runtime {

// An exported kernel has no GPU that it can run on, or CUDA has failed.
struct DeviceError : Error {
  using Error::Error;
};

// Or no such processor.
struct UnsupportedProcessor : Error {
  using Error::Error;
};

}  // namespace tilewright::runtime
