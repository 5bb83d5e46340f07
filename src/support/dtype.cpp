#include "support/dtype_table.h"

namespace tilewright {

std::string_view name(DType dtype) { return traits(dtype).name; }

int item_size(DType dtype) { return traits(dtype).bytes; }

}  // namespace tilewright
