#pragma once

namespace tilewright::runtime {

// From now on, launches use the threads of the OpenMP runtime that `library` is linked with, so that two
// pools do not spin against each other; but not while that runtime is held to one thread. False, and nothing
// changes, if `library` is not already loaded, if it has no OpenMP, or in a forked child.
bool borrow_openmp(const char* library);

}  // namespace tilewright::runtime
