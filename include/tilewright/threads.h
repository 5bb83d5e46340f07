// How many threads a call may use. Results have the same bits at any count.
#pragma once

namespace tilewright {

// Applies to the whole process. Throws ValueError unless `count` is from 1 to 1024.
void set_num_threads(int count);

// By default, the CPUs that this process may run on, or its container's quota if that is less.
int get_num_threads();

}  // namespace tilewright
