// Standing in for a function of the C library.
#pragma once

#include <dlfcn.h>

#include <atomic>

/// Begins the definition of `name`. It has another name in C++, so that it cannot clash with the
/// C library's declaration, whose attributes vary, and which promises that no path is null.
#define WV_HOOK(result, name, parameters)                                                         \
  extern "C" __attribute__((visibility("default"))) result hook_##name parameters __asm__(#name); \
  namespace {                                                                                     \
  decltype(&hook_##name) next_##name() {                                                          \
    static std::atomic<void*> found;                                                              \
    return reinterpret_cast<decltype(&hook_##name)>(::wv::overlay::next(#name, found));           \
  }                                                                                               \
  __attribute__((constructor)) void find_##name() {                                               \
    if (next_##name() == nullptr) ::dlerror(); /* NOLINT(concurrency-mt-unsafe) */                \
  }                                                                                               \
  }                                                                                               \
  result hook_##name parameters

namespace wv::overlay {

/// The function that `name` would be without this library. It is found at load, since a
/// later `dlsym` would erase the program's `dlerror` and can hang a sanitizer's report; or before
/// that, if another library's constructor calls it.
inline void* next(const char* name, std::atomic<void*>& found) {
  void* function = found.load(std::memory_order_relaxed);
  if (function == nullptr) {
    function = ::dlsym(RTLD_NEXT, name);
    found.store(function, std::memory_order_relaxed);
  }
  return function;
}

}  // namespace wv::overlay
