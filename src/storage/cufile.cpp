#include "storage/cufile.hpp"

#include <dlfcn.h>

#include <map>
#include <mutex>

#include "base/fail.hpp"

namespace wv::storage {

/// The part of cuFile's binary interface that is used, which is the same in every release.
struct CufileHandle::Api {
  struct Outcome {
    int code;
    int cuda_code;
  };
  struct Description {
    int type = 1;  // A Linux file descriptor.
    alignas(void*) int descriptor = -1;
    const void* operations = nullptr;
  };

  Outcome (*open_driver)() = nullptr;
  Outcome (*add)(void** handle, Description* description) = nullptr;
  void (*remove)(void* handle) = nullptr;
  ssize_t (*read)(void* handle, void* base, std::size_t size, off_t offset, off_t skip) = nullptr;
  ssize_t (*write)(void* handle, const void* base, std::size_t size, off_t offset,
                   off_t skip) = nullptr;
  std::string refusal;
};

const CufileHandle::Api& CufileHandle::load(const std::string& library) {
  static std::mutex mutex;
  // Never destroyed or closed: cuFile runs threads of its own until the process ends.
  static auto& loaded = *new std::map<std::string, Api>;
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = loaded.try_emplace(library);
  Api& api = entry->second;
  if (!is_new) return api;
  void* handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  const auto bind = [handle]<class Function>(const char* name, Function& function) {
    function = reinterpret_cast<Function>(::dlsym(handle, name));
    return function != nullptr;
  };
  if (handle == nullptr) {
    api.refusal = fmt::format("cuFile is not installed ({} does not load)", library);
  } else if (!bind("cuFileDriverOpen", api.open_driver) || !bind("cuFileHandleRegister", api.add) ||
             !bind("cuFileHandleDeregister", api.remove) || !bind("cuFileRead", api.read) ||
             !bind("cuFileWrite", api.write)) {
    api.refusal = fmt::format("{} lacks one of cuFile's functions", library);
  } else if (const int code = api.open_driver().code) {
    api.refusal = fmt::format("cuFile does not start (code {})", code);
  }
  return api;
}

CufileHandle::CufileHandle(const std::string& library, int descriptor) : api_(load(library)) {
  if (!api_.refusal.empty()) throw Error(api_.refusal);
  Api::Description description{.descriptor = descriptor};
  if (const int code = api_.add(&handle_, &description).code) {
    base::fail("cuFile refuses the file (code {})", code);
  }
}

CufileHandle::~CufileHandle() { api_.remove(handle_); }

ssize_t CufileHandle::transfer(const Piece& piece, std::uint64_t done) const {
  const auto offset = static_cast<off_t>(piece.offset + done);
  errno = 0;
  const ssize_t count =
      piece.kind == IoKind::read
          ? api_.read(handle_, piece.memory + done, piece.size - done, offset, 0)
          : api_.write(handle_, piece.memory + done, piece.size - done, offset, 0);
  if (count != -1) return count;
  return errno != 0 ? -errno : -EIO;
}

}  // namespace wv::storage
