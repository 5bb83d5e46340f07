// What Tilewright throws. Besides these: std::bad_alloc, with a message, when memory cannot be had.
#pragma once

#include <stdexcept>

namespace tilewright {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The kernel cannot be compiled: it breaks a rule of the language, or the compiler or cache is unusable.
struct CompileError : Error {
  using Error::Error;
};

// An argument has the wrong kind, element type or count.
struct TypeError : Error {
  using Error::Error;
};

// An argument or a setting has the wrong shape, layout or value.
struct ValueError : Error {
  using Error::Error;
};

// A run-time index is outside its axis.
struct IndexError : Error {
  using Error::Error;
};

// A bug in Tilewright.
struct InternalError : Error {
  using Error::Error;
};

}  // namespace tilewright
