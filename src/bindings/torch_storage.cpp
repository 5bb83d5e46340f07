#include "bindings/torch_storage.h"

#include <sys/mman.h>

#include <memory>

#include "runtime/memory.h"

namespace tilewright::bindings {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kMostKeptBytes = size_t{256} << 20;
constexpr size_t kMostEntries = 64;

// Whoever had it may have resized it, lent it to NumPy or moved it to shared memory.
bool is_as_made(nb::handle storage, size_t bytes) {
  return nb::cast<size_t>(storage.attr("nbytes")()) == bytes && storage.attr("resizable")().is(Py_True) &&
         storage.attr("is_shared")().is(Py_False);
}

}  // namespace

StoragePool::StoragePool(nb::handle torch)
    : storage_type_(torch.attr("UntypedStorage")), use_count_(torch.attr("_C").attr("_storage_Use_Count")) {}

nb::object StoragePool::take(size_t bytes) {
  nb::object storage = unused(bytes);
  if (!storage) storage = fresh(bytes);
  keep({storage, bytes});
  return storage;
}

// The newest, which is the likeliest to be in the processor's cache. PyTorch may release the GIL, so the
// candidates leave the list before it is asked about them.
nb::object StoragePool::unused(size_t bytes) {
  std::list<Entry> candidates;
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const auto present = entry++;
    if (present->bytes != bytes || Py_REFCNT(present->storage.ptr()) > 1) continue;
    candidates.splice(candidates.end(), entries_, present);
    bytes_ -= bytes;
  }
  nb::object found;
  for (auto entry = candidates.end(); !found && entry != candidates.begin();) {
    if (nb::cast<int>(use_count_((--entry)->storage.attr("_cdata"))) > 1) continue;
    if (is_as_made(entry->storage, bytes)) found = entry->storage;
    entry = candidates.erase(entry);
  }
  bytes_ += candidates.size() * bytes;
  entries_.splice(entries_.end(), candidates);
  return found;
}

nb::object StoragePool::fresh(size_t bytes) const {
  if (bytes > runtime::memory_limit()) throw runtime::OutOfMemory(bytes, "a result");
  nb::object storage;
  try {
    storage = storage_type_(bytes);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError)) throw;
    throw runtime::OutOfMemory(bytes, "a result");
  }
  void* start = PyLong_AsVoidPtr(storage.attr("data_ptr")().ptr());
  if (std::align(kHugePage, kHugePage, start, bytes))
    madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return storage;
}

void StoragePool::keep(Entry entry) {
  const size_t capacity = std::min(kMostKeptBytes, runtime::memory_limit() / 8);
  if (entry.bytes > capacity) return;
  bytes_ += entry.bytes;
  entries_.push_back(std::move(entry));
  std::list<Entry> dropped;  // freeing them may release the GIL too
  while (entries_.size() > kMostEntries || bytes_ > capacity) {
    bytes_ -= entries_.front().bytes;
    dropped.splice(dropped.end(), entries_, entries_.begin());
  }
}

}  // namespace tilewright::bindings
