// A gather by quotients of positions, as in `keep[i // 128, j // 128]`, becomes a view. A tile that lies
// within one block of the table then reads one item of it. So does an index that only counts the rows of an
// intermediate, as in `z[arange(t), y]`, which can then be held a band at a time.
#pragma once

#include "ir/function.h"

namespace tilewright::passes {

bool read_tables(ir::Function& function);

}  // namespace tilewright::passes
