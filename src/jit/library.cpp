#include "jit/library.h"

#include <dlfcn.h>

#include "tilewright/error.h"

namespace tilewright::jit {

Library::Library(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL), dlclose) {
  if (!handle_) {
    const std::string reason = dlerror();
    if (reason.find("undefined symbol") != std::string::npos) {
      throw InternalError("a generated kernel needs more than the C library: " + reason);
    }
    throw CompileError(
        "cannot load a compiled kernel: " + reason +
        "; if its file system forbids running code, set TILEWRIGHT_CACHE_DIR to one that allows it");
  }
  entry_ = reinterpret_cast<tl::Entry>(dlsym(handle_.get(), "tilewright_kernel"));
  if (!entry_) throw InternalError("a generated kernel does not export tilewright_kernel: " + path);
}

}  // namespace tilewright::jit
