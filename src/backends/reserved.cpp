#include "backends/reserved.h"

#include <string_view>

namespace tilewright {

bool is_reserved(const std::string& name) {
  constexpr std::string_view kWords =
      " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t "
      "char32_t class"
      " compl concept const consteval constexpr constinit const_cast continue co_await co_return co_yield "
      "decltype"
      " default delete do double dynamic_cast else enum explicit export extern false float for friend goto "
      "if import"
      " inline int linux long module mutable namespace new noexcept not not_eq nullptr operator or or_eq "
      "private"
      " protected public register reinterpret_cast requires restrict return short signed sizeof static "
      "static_assert"
      " static_cast struct switch template this thread_local throw true try typedef typeid typename typeof "
      "union unix"
      " unsigned using virtual void volatile wchar_t while xor xor_eq"
      " NDEBUG closure data integers lanes runtime scratch task tl ";
  return name.starts_with("TL_") || kWords.find(" " + name + " ") != std::string_view::npos;
}

}  // namespace tilewright
