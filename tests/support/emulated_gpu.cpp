#include "support/emulated_gpu.hpp"

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <new>
#include <optional>

#include "api/make_nic.hpp"
#include "gpu/message_runner.hpp"
#include "gpu/page_runner.hpp"
#include "gpu/step_runner.hpp"
#include "support/interpreter.hpp"
#include "support/pattern.hpp"
#include "support/reduce_loop.hpp"
#include "warpverbs/error.hpp"

namespace wv::test {
namespace {

/// Zeroed blocks that last as long as this does.
class Heap {
 public:
  std::byte* allocate(std::size_t size, std::size_t alignment) {
    // Unlike a memset, calloc leaves the pages of a lane's large rings alone until they are used.
    std::size_t room = size + alignment - alignof(std::max_align_t);
    void* bytes = std::calloc(room, 1);  // NOLINT(*-no-malloc)
    if (bytes == nullptr) throw std::bad_alloc();
    const std::scoped_lock lock(mutex_);
    blocks_.emplace_back(bytes, &std::free);
    return static_cast<std::byte*>(std::align(alignment, size, bytes, room));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<void, void (*)(void*)>> blocks_;
};

struct Stall {
  std::atomic<bool> wanted = false;
  std::mutex mover;  ///< Held while one runs.
};

class Device final : public gpu::Device {
 public:
  using Allocate = std::function<void*(MemoryKind, std::size_t)>;
  Device(std::shared_ptr<Stall> stall, Allocate allocate)
      : stall_(std::move(stall)), allocate_(std::move(allocate)) {}

  void* allocate_pinned(std::size_t size) override { return allocate_(MemoryKind::pinned, size); }
  void* allocate(std::size_t size) override { return allocate_(MemoryKind::gpu, size); }

  void upload(void* to, const void* from, std::size_t size) override {
    for (std::size_t i = 0; i < size / sizeof(Word); ++i) {
      Word word = 0;
      std::memcpy(&word, static_cast<const std::byte*>(from) + i * sizeof word, sizeof word);
      detail::publish(static_cast<Word*>(to) + i, word);
    }
  }

  /// One team is enough, since it visits every lane that has jobs.
  void run_mover(detail::GpuState* state, Duration life, Duration linger) override {
    if (stall_->wanted) return std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const std::scoped_lock lock(stall_->mover);
    if (!stall_->wanted) detail::move(detail::Solo(), state, 0, life.count(), linger.count());
  }

  void launch(gpu::Kernel kernel, unsigned blocks, const void* argument,
              CudaStream stream) override {
    switch (kernel) {
      case gpu::Kernel::narrow_steps:
        return launch_steps<gpu::NarrowSteps>(argument, stream);
      case gpu::Kernel::wide_steps:
        return launch_steps<gpu::WideSteps>(argument, stream);
      case gpu::Kernel::collective:
        return EmulatedStream::of(stream).enqueue(
            [launch = *static_cast<const gpu::CollectiveLaunch*>(argument)] {
              detail::run_collective_on_gpu(Thread(), launch.state, launch.call, launch.timeout);
            });
      case gpu::Kernel::pack:
        return EmulatedStream::of(stream).enqueue(
            [blocks, packing = *static_cast<const gpu::Packing*>(argument)] {
              for (unsigned i = 0; i < blocks; ++i) gpu::pack(detail::Solo(), packing, i, blocks);
            });
      case gpu::Kernel::long_step:
        return EmulatedStream::of(stream).enqueue(
            [blocks, step = *static_cast<const gpu::LongStep*>(argument)] {
              for (unsigned i = blocks; i-- > 0;) gpu::run_slice(detail::Solo(), step, i);
            });
      case gpu::Kernel::pages:
        return EmulatedStream::of(stream).enqueue(
            [blocks, pages = *static_cast<const gpu::PageLaunch*>(argument)] {
              for (unsigned i = 0; i < blocks; ++i)
                gpu::post_pages(detail::Solo(), pages, i, blocks);
            });
      case gpu::Kernel::unpack:
        return EmulatedStream::of(stream).enqueue(
            [wait = *static_cast<const gpu::Unpacking*>(argument)] {
              gpu::unpack(detail::Solo(), wait);
            });
    }
  }

  CudaStream own_stream() override {
    std::call_once(made_own_stream_, [this] { own_stream_.emplace(); });
    return own_stream_->handle();
  }
  bool is_capturing(CudaStream stream) override {
    return EmulatedStream::of(stream).is_capturing();
  }
  bool has_failed() override { return false; }

 private:
  template <class Steps>
  static void launch_steps(const void* argument, CudaStream stream) {
    EmulatedStream::of(stream).enqueue([steps = *static_cast<const Steps*>(argument)] {
      gpu::StepRunner(detail::Solo(), steps).run();
    });
  }

  std::shared_ptr<Stall> stall_;
  Allocate allocate_;
  std::once_flag made_own_stream_;
  std::optional<EmulatedStream> own_stream_;
};

}  // namespace

void fill_on_cpu(std::byte* to, std::size_t size, std::uint64_t seed) {
  const std::size_t words = size / 8;
  for (std::size_t i = 0; i < words; ++i) {
    const std::uint64_t word = pattern_word(seed, i);
    std::memcpy(to + 8 * i, &word, sizeof word);
  }
  for (std::size_t i = 8 * words; i < size; ++i) to[i] = pattern_byte(seed, i);
}

class EmulatedGpu::Platform final : public gpu::Platform {
 public:
  gpu::Location locate(std::uint64_t address, std::uint64_t size) override {
    const std::scoped_lock lock(mutex_);
    const auto found = blocks_by_end_.upper_bound(address);
    if (found == blocks_by_end_.end() || address < found->second.begin) return {};
    const MemoryKind kind = found->second.kind;
    if (size > found->first - address) throw Error("the range runs past its allocation");
    return {kind, kind == MemoryKind::gpu ? 0 : -1, found->second.begin, found->first};
  }

  int current_ordinal() override { return 0; }
  std::unique_ptr<gpu::Device> open(int /*ordinal*/) override {
    return std::make_unique<Device>(
        stall_, [this](MemoryKind kind, std::size_t size) { return allocate(kind, size, 256); });
  }

  gpu::Sharing share(int ordinal, std::uint64_t address, std::uint64_t size) override {
    return share_ ? share_(address) : gpu::Platform::share(ordinal, address, size);
  }
  cuda::Allocation offer(int /*ordinal*/, std::uint64_t address, std::uint64_t size) override {
    const gpu::Location block = locate(address, size);
    cuda::Allocation allocation{.base = block.begin, .size = block.end - block.begin};
    std::memcpy(allocation.handle.data(), &block.begin, sizeof block.begin);
    return allocation;
  }
  cuda::Mapping map(int /*ordinal*/, const cuda::Allocation& allocation,
                    bool same_process) override {
    if (map_) return map_(allocation);
    if (!same_process) throw Error("an emulated GPU belongs to one process");
    return {.base = allocation.base};
  }
  void map_by(std::function<cuda::Mapping(const cuda::Allocation&)> map) { map_ = std::move(map); }
  void share_by(std::function<gpu::Sharing(std::uint64_t)> share) { share_ = std::move(share); }

  std::byte* allocate(MemoryKind kind, std::size_t size, std::size_t alignment = 16) {
    std::byte* bytes = heap_.allocate(size, alignment);
    const auto begin = reinterpret_cast<std::uint64_t>(bytes);
    const std::scoped_lock lock(mutex_);
    if (kind != MemoryKind::host) blocks_by_end_[begin + size] = {begin, kind};
    return bytes;
  }

  void set_stalled(bool stalled) {
    stall_->wanted = stalled;
    const std::scoped_lock mover_has_left(stall_->mover);
  }

 private:
  struct Block {
    std::uint64_t begin = 0;
    MemoryKind kind = MemoryKind::gpu;
  };

  std::shared_ptr<Stall> stall_ = std::make_shared<Stall>();
  Heap heap_;
  std::mutex mutex_;
  std::map<std::uint64_t, Block> blocks_by_end_;
  std::function<gpu::Sharing(std::uint64_t)> share_;
  std::function<cuda::Mapping(const cuda::Allocation&)> map_;
};

EmulatedGpu::EmulatedGpu() : platform_(std::make_shared<Platform>()) {}

std::shared_ptr<gpu::Platform> EmulatedGpu::platform() const { return platform_; }

Nic EmulatedGpu::make_nic(const Settings& settings) { return api::make_nic(settings, platform_); }

std::byte* EmulatedGpu::allocate(MemoryKind kind, std::size_t size) {
  return platform_->allocate(kind, size);
}

void EmulatedGpu::fill(MemoryKind /*kind*/, std::byte* to, std::size_t size, std::uint64_t seed) {
  fill_on_cpu(to, size, seed);
}

void EmulatedGpu::download(std::byte* to, const std::byte* from, std::size_t size) {
  std::memcpy(to, from, size);
}

void EmulatedGpu::start(const Shape& /*shape*/, std::span<Program> programs) {
  for (Program& program : programs) {
    kernel_.emplace_back([&program] {
      const Thread scope;
      Interpreter(scope, program.queue, program).run();
    });
  }
}

void EmulatedGpu::finish() { kernel_.clear(); }

CudaStream EmulatedGpu::make_stream() { return streams_.emplace_back().handle(); }

void EmulatedGpu::finish(CudaStream stream) { EmulatedStream::of(stream).finish(); }

void EmulatedGpu::add_one(CudaStream stream, Span to, Span from) {
  EmulatedStream::of(stream).enqueue([to, from] {
    for (std::size_t i = 0; i < from.size() / 8; ++i) to.data<Word>()[i] = from.data<Word>()[i] + 1;
  });
}

std::function<void()> EmulatedGpu::capture(CudaStream stream,
                                           const std::function<void()>& enqueue) {
  return EmulatedStream::of(stream).capture(enqueue);
}

void EmulatedGpu::start(CudaStream stream, const Shape& /*shape*/, const ReduceLoop& loop) {
  EmulatedStream::of(stream).enqueue([loop] { loop.run(Thread()); });
}

void EmulatedGpu::share_by(std::function<cuda::Sharing(std::uint64_t)> share) {
  platform_->share_by(std::move(share));
}

void EmulatedGpu::map_by(std::function<cuda::Mapping(const cuda::Allocation&)> map) {
  platform_->map_by(std::move(map));
}

void EmulatedGpu::set_stalled(bool stalled) { platform_->set_stalled(stalled); }

}  // namespace wv::test
