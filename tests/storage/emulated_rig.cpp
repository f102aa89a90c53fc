#include <cstring>

#include "storage/engine.hpp"
#include "storage/rig.hpp"
#include "support/emulated_gpu.hpp"

namespace wv::test {
namespace {

/// Copies are put off for as long as CUDA may, so a buffer that is reused early shows.
class LateCopier final : public storage::Copier {
 public:
  bool to_gpu(std::byte* to, const std::byte* from, std::size_t size) override {
    copies_.emplace_back([=] { std::memcpy(to, from, size); });
    return true;
  }
  bool from_gpu(std::byte* to, const std::byte* from, std::size_t size) override {
    return to_gpu(to, from, size);
  }
  bool mark(unsigned which) override {
    marks_.at(which) = done_ + copies_.size();
    return true;
  }
  bool wait(unsigned which) override {
    for (; done_ < marks_.at(which); ++done_, copies_.pop_front()) copies_.front()();
    return true;
  }

 private:
  std::deque<std::function<void()>> copies_;
  std::size_t done_ = 0;
  std::array<std::size_t, 2> marks_{};
};

class EmulatedDriver final : public storage::GpuDriver {
 public:
  std::unique_ptr<storage::Copier> make_copier() override { return std::make_unique<LateCopier>(); }
  void enter(const std::function<void()>& body) override { body(); }
  void launch(const storage::StreamCall& call, CudaStream stream) override {
    EmulatedStream::of(stream).enqueue(
        [call] { *call.result = detail::transfer(detail::Solo(), call.file, call.call); });
  }
};

class EmulatedRig final : public StorageRig {
 public:
  explicit EmulatedRig(std::string cufile_library) : cufile_library_(std::move(cufile_library)) {}

  Storage make_storage(const StorageOptions& options) override {
    return storage::StorageMaker::make(
        options,
        {gpu_.platform(), [](int) { return std::make_unique<EmulatedDriver>(); }, cufile_library_});
  }
  Nic make_nic(const Settings& settings) override {
    gpu_.set_stalled(true);
    return gpu_.make_nic(settings);
  }
  std::byte* allocate(MemoryKind kind, std::size_t size) override {
    return gpu_.allocate(kind, size);
  }
  void copy(void* to, const void* from, std::size_t size) override { std::memcpy(to, from, size); }
  CudaStream stream() override { return stream_; }
  void finish() override { gpu_.finish(stream_); }
  void enqueue_copy(void* to, const void* from, std::size_t size) override {
    EmulatedStream::of(stream_).enqueue([=] { std::memcpy(to, from, size); });
  }
  std::function<void()> capture(const std::function<void()>& enqueue) override {
    return gpu_.capture(stream_, enqueue);
  }

  void start(Caller /*scope*/, DeviceFile file, std::span<const IoRequest> requests,
             IoResult* results, Timeout timeout) override {
    const auto run = [=](std::size_t first, std::size_t step) {
      for (std::size_t i = first; i < requests.size(); i += step) {
        const auto& [unused, kind, memory, size, offset] = requests[i];
        results[i] = kind == IoKind::read    ? file.read(Thread(), memory, size, offset, timeout)
                     : kind == IoKind::write ? file.write(Thread(), memory, size, offset, timeout)
                                             : file.flush(Thread(), timeout);
      }
    };
    EmulatedStream::of(stream_).enqueue([=] {
      const std::size_t count = std::min<std::size_t>(requests.size(), 6);
      std::vector<std::jthread> scopes;
      for (std::size_t i = 0; i < count; ++i) scopes.emplace_back(run, i, count);
    });
  }

 private:
  std::string cufile_library_;
  EmulatedGpu gpu_;
  CudaStream stream_ = gpu_.make_stream();
};

}  // namespace

std::unique_ptr<StorageRig> make_emulated_rig(const std::string& cufile_library) {
  return std::make_unique<EmulatedRig>(cufile_library);
}

}  // namespace wv::test
