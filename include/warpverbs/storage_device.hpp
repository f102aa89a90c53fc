// Storage from inside a kernel. Header only, with the scopes of warpverbs/device.hpp: all threads
// of a scope make the call together with the same arguments, and get the same result.
//
// A call returns when its request has ended, so the rate comes from many scopes at once. The warps
// of a block share a long request. While they wait they move inbound data for this GPU's queues.
// Give kernels `__launch_bounds__`.
#pragma once

#include <cstdint>

#include "warpverbs/detail/storage_transfer.hpp"
#include "warpverbs/storage_result.hpp"
#include "warpverbs/timeout.hpp"

namespace wv {

/// From `File::device`. Pass it to kernels by value. Once the `File` has closed its calls give
/// `closed`; the `Storage`, or another of its files, must outlive the kernel.
///
/// The memory is any that the scope can address, at any alignment. The timeout is for each 32 KiB
/// of a request. After it the memory is left alone, but a write may still reach the file.
class DeviceFile {
 public:
  DeviceFile() = default;

  template <class Scope>
  WV_HOST_DEVICE IoResult read(const Scope& scope, void* to, std::uint64_t size,
                               std::uint64_t offset, Timeout timeout = {}) const {
    return run(scope, {IoKind::read, static_cast<std::byte*>(to), size, offset, timeout});
  }

  template <class Scope>
  WV_HOST_DEVICE IoResult write(const Scope& scope, const void* from, std::uint64_t size,
                                std::uint64_t offset, Timeout timeout = {}) const {
    auto* memory = static_cast<std::byte*>(const_cast<void*>(from));
    return run(scope, {IoKind::write, memory, size, offset, timeout});
  }

  /// As `File::flush`.
  template <class Scope>
  WV_HOST_DEVICE IoResult flush(const Scope& scope, Timeout timeout = {}) const {
    return run(scope, {IoKind::flush, nullptr, 0, 0, timeout});
  }

 private:
  friend class File;
  explicit DeviceFile(const detail::FileHandle& handle) : handle_(handle) {}

  template <class Scope>
  WV_HOST_DEVICE IoResult run(const Scope& scope, const detail::IoCall& call) const {
    return detail::transfer(detail::group_of(scope), handle_, call);
  }

  detail::FileHandle handle_;
};

}  // namespace wv
