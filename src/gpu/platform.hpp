// What the library needs of GPUs. CUDA provides it; tests also provide it with CPU threads, which
// run the same ring code.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "base/clock.hpp"
#include "cuda/peer_memory.hpp"
#include "cuda/sharing.hpp"
#include "gpu/stream_kernels.hpp"
#include "warpverbs/detail/layout.hpp"
#include "warpverbs/queue.hpp"
#include "warpverbs/span.hpp"

namespace wv::gpu {

/// One GPU. Set-up calls throw `Error`, and are never made on a progress thread.
class Device {
 public:
  virtual ~Device() = default;

  /// Zeroed, aligned to 256, and freed only with the device, since freeing waits for kernels.
  /// Pinned memory has the same address on the CPU and the GPU.
  virtual void* allocate_pinned(std::size_t size) = 0;
  virtual void* allocate(std::size_t size) = 0;

  /// Writes whole words of GPU memory, and returns when they are there.
  virtual void upload(void* to, const void* from, std::size_t size) = 0;

  /// Runs `detail::move` on teams numbered from 0, and returns when they have finished.
  /// Only the mover's thread calls it.
  virtual void run_mover(detail::GpuState* state, Duration life, Duration linger) = 0;

  /// Starts a kernel on an application's stream, with a copy of its argument. It never waits for
  /// the GPU, and may be captured.
  virtual void launch(Kernel kernel, unsigned blocks, const void* argument, CudaStream stream) = 0;

  /// Once, before a launch of `Kernel::pages`. It can wait for running kernels.
  virtual void load_pages() {}

  /// A stream for `launch` that does not wait for the application's.
  virtual CudaStream own_stream() = 0;
  virtual bool is_capturing(CudaStream stream) = 0;
  /// Whether a kernel's fault has ended all work on it.
  virtual bool has_failed() = 0;
};

struct Location {
  MemoryKind kind = MemoryKind::host;
  int ordinal = -1;  ///< Of the GPU, for `MemoryKind::gpu`.
  /// For the same: the allocation that the range begins in.
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

using cuda::Sharing;

class Platform {
 public:
  virtual ~Platform() = default;

  /// Throws `Error` for a range that begins in GPU memory and is not all usable.
  virtual Location locate(std::uint64_t address, std::uint64_t size) = 0;

  /// The calling thread's GPU. Throws an `Error` that says why there is none.
  virtual int current_ordinal() = 0;

  virtual std::unique_ptr<Device> open(int ordinal) = 0;

  /// The PCI address of the calling thread's GPU, or nothing.
  virtual std::string current_bus_id() { return {}; }

  /// Prepares a range of GPU memory for a hardware NIC.
  virtual Sharing share(int /*ordinal*/, std::uint64_t /*address*/, std::uint64_t /*size*/) {
    return {.refusal = "this GPU has no GPUDirect"};
  }

  /// Prepares a range of GPU memory for the kernels of peers on this host.
  virtual cuda::Allocation offer(int ordinal, std::uint64_t address, std::uint64_t size) = 0;
  /// For this GPU's kernels. Throws an `Error` that says why it cannot.
  virtual cuda::Mapping map(int ordinal, const cuda::Allocation& allocation, bool same_process) = 0;
};

/// It loads the driver only when a GPU is first needed.
std::shared_ptr<Platform> cuda_platform();

}  // namespace wv::gpu
