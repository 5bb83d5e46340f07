// How many threads a call may use. Results have the same bits at any count.
#pragma once

namespace tilewright {

// Applies to the whole process. Throws ValueError unless `count` is from 1 to 1024.
void set_num_threads(int count);

// Goes back to the default, and works it out afresh.
void reset_num_threads();

// By default OMP_NUM_THREADS, or else the CPUs that this process may run on, or its container's quota if that
// is less.
int get_num_threads();

}  // namespace tilewright
