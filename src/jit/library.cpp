#include "jit/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "tilewright/error.h"

namespace tilewright::jit {
namespace {

// The loader substitutes for $LIB, $ORIGIN and $PLATFORM in a path, and has no escape.
void* open_library(const std::filesystem::path& path) {
  constexpr int kFlags = RTLD_NOW | RTLD_LOCAL;
  if (path.native().find('$') == std::string::npos) return dlopen(path.c_str(), kFlags);
  const int directory = open(path.parent_path().c_str(), O_PATH | O_CLOEXEC);
  void* handle = dlopen((("/proc/self/fd/" + std::to_string(directory)) / path.filename()).c_str(), kFlags);
  close(directory);
  return handle;
}

}  // namespace

Library::Library(const std::string& path) : handle_(open_library(path), dlclose) {
  if (!handle_) {
    const std::string reason = dlerror();
    if (reason.find("undefined symbol") != std::string::npos) {
      throw InternalError("a generated kernel needs more than the C library: " + reason);
    }
    throw CompileError(
        "cannot load a compiled kernel: " + reason +
        "; if its file system forbids running code, set TILEWRIGHT_CACHE_DIR to one that allows it");
  }
}

void* Library::pointer(const std::string& name) const {
  const auto* variable = static_cast<void* const*>(dlsym(handle_.get(), name.c_str()));
  if (variable == nullptr) throw InternalError("a generated library does not export " + name);
  return *variable;
}

}  // namespace tilewright::jit
