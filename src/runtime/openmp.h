#pragma once

namespace tilewright::runtime {

// From now on, launches use the threads of the OpenMP runtime that `library` is linked with, so that two
// pools do not spin against each other; but not while that runtime is held to one thread. Our default thread
// count follows the library's, which its function of the name `count_function` gives. False, and nothing
// changes, if `library` is not already loaded or has no OpenMP. False too in a forked child, which follows
// the count with threads of our own.
bool borrow_openmp(const char* library, const char* count_function = "omp_get_max_threads");

}  // namespace tilewright::runtime
