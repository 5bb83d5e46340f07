// A Decoding as the `Format` that tilelib/decode.h describes.
#pragma once

#include "ir/decoding.h"
#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::cpu {

// The turns that one call of `decode` covers, so that each source moves on by whole lanes.
int repeats_of(const ir::Decoding& decoding);
// The bytes of working space that do not depend on the sizes, on any target.
int64_t room_of(const ir::Decoding& decoding);

// The definition of a struct with this name.
ir::Listing format_source(const std::string& name, const ir::Decoding& decoding, const Target& target);

}  // namespace tilewright::cpu
