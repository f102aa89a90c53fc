#pragma once

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace wv::base {

/// Tells whether the process has loaded a shared library, and never loads it. It is thread-safe.
class LibraryWatch {
 public:
  explicit constexpr LibraryWatch(const char* name) : name_(name) {}

  bool is_loaded() {
    // To say no, `dlopen` searches the disk, so that answer stands until anything is loaded.
    const std::uint64_t loads = count_loads();
    if (loads == absent_at_.load()) return false;
    void* library = ::dlopen(name_, RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) {
      absent_at_.store(loads);
      return false;
    }
    ::dlclose(library);
    return true;
  }

 private:
  static std::uint64_t count_loads() {
    std::uint64_t loads = 0;
    ::dl_iterate_phdr(
        [](dl_phdr_info* first, std::size_t /*size*/, void* result) {
          *static_cast<std::uint64_t*>(result) = first->dlpi_adds;
          return 1;
        },
        &loads);
    return loads;
  }

  const char* name_;
  std::atomic<std::uint64_t> absent_at_ = ~std::uint64_t{0};
};

}  // namespace wv::base
