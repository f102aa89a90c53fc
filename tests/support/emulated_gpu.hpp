// A GPU made of heap memory and CPU threads, which run the same ring code as kernels do.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "gpu/platform.hpp"
#include "support/emulated_stream.hpp"
#include "support/gpu.hpp"

namespace wv::test {

class EmulatedGpu : public Gpu {
 public:
  EmulatedGpu();

  Nic make_nic(const Settings& settings) override;
  std::byte* allocate(MemoryKind kind, std::size_t size) override;
  void fill(MemoryKind kind, std::byte* to, std::size_t size, std::uint64_t seed) override;
  void download(std::byte* to, const std::byte* from, std::size_t size) override;

  /// Every scope is one CPU thread.
  void start(const Shape& shape, std::span<Program> programs) override;
  void finish() override;

  CudaStream make_stream() override;
  void finish(CudaStream stream) override;
  void add_one(CudaStream stream, Span to, Span from) override;
  std::function<void()> capture(CudaStream stream, const std::function<void()>& enqueue) override;
  std::shared_ptr<gpu::Platform> platform() const;
  void start(CudaStream stream, const Shape& shape, const ReduceLoop& loop) override;

  /// While it is stalled no mover runs, as when a foreign kernel fills a GPU. Waits still serve.
  void set_stalled(bool stalled);

  /// Gives it GPUDirect: `share` says what its driver offers of the memory at an address.
  void share_by(std::function<cuda::Sharing(std::uint64_t)> share);
  /// Stands in for its driver when a peer's memory is mapped. Call it before any queue maps.
  void map_by(std::function<cuda::Mapping(const cuda::Allocation&)> map);

 private:
  class Platform;
  std::shared_ptr<Platform> platform_;
  std::vector<std::jthread> kernel_;
  std::deque<EmulatedStream> streams_;
};

}  // namespace wv::test
