// What the storage tests need of a GPU, real or emulated.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "warpverbs/nic.hpp"
#include "warpverbs/storage.hpp"
#include "warpverbs/storage_device.hpp"

namespace wv::test {

/// Who makes a request. The last four are scopes of a kernel.
enum class Caller : std::uint8_t { cpu, batch, stream, thread, tile_of_8, warp, block };

class StorageRig {
 public:
  virtual ~StorageRig() = default;

  virtual Storage make_storage(const StorageOptions& options) = 0;
  /// Its GPU memory is served by waiting kernels alone, where the rig can see to that.
  virtual Nic make_nic(const Settings& settings) = 0;

  /// Zeroed GPU or pinned memory, which lasts as long as this object.
  virtual std::byte* allocate(MemoryKind kind, std::size_t size) = 0;
  virtual void copy(void* to, const void* from, std::size_t size) = 0;

  virtual CudaStream stream() = 0;
  virtual void finish() = 0;
  /// In stream order.
  virtual void enqueue_copy(void* to, const void* from, std::size_t size) = 0;
  virtual std::function<void()> capture(const std::function<void()>& enqueue) = 0;
  /// A kernel on the stream, whose scopes share the requests. Both lists are pinned.
  virtual void start(Caller scope, DeviceFile file, std::span<const IoRequest> requests,
                     IoResult* results, Timeout timeout) = 0;
};

std::unique_ptr<StorageRig> make_emulated_rig(const std::string& cufile_library);

}  // namespace wv::test
