#include <cstring>
#include <vector>

#include "common/cuda.hpp"
#include "perf/storage_kernel.hpp"
#include "storage/scene.hpp"
#include "warpverbs/gpus.hpp"

namespace wv::test {
namespace {

class CudaRig final : public StorageRig {
 public:
  Storage make_storage(const StorageOptions& options) override { return Storage(options); }
  Nic make_nic(const Settings& settings) override { return Nic(settings); }

  std::byte* allocate(MemoryKind kind, std::size_t size) override {
    const bool on_gpu = kind == MemoryKind::gpu;
    void* memory = memory_.emplace_back(on_gpu ? gpu_memory(size) : pinned_memory(size)).get();
    return static_cast<std::byte*>(on_gpu ? memory : std::memset(memory, 0, size));
  }
  void copy(void* to, const void* from, std::size_t size) override {
    enqueue_copy(to, from, size);
    finish();
  }
  CudaStream stream() override { return stream_.get(); }
  void finish() override { check(cudaStreamSynchronize(stream())); }
  void enqueue_copy(void* to, const void* from, std::size_t size) override {
    check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream()));
  }
  std::function<void()> capture(const std::function<void()>& enqueue) override {
    const std::shared_ptr<CUgraphExec_st> graph = ::capture(stream(), enqueue);
    return [this, graph] { check(cudaGraphLaunch(graph.get(), stream())); };
  }

  /// There are more scopes than slots if there are that many requests, and blocks end in half a
  /// warp.
  void start(Caller scope, DeviceFile file, std::span<const IoRequest> requests, IoResult* results,
             Timeout timeout) override {
    const auto team = static_cast<cli::RequestKernel::Team>(static_cast<int>(scope) -
                                                            static_cast<int>(Caller::thread));
    const cli::RequestKernel kernel{file, requests.data(), results, requests.size(), timeout};
    check(kernel.launch(team, 1024, scope == Caller::block ? 112 : 128, stream()));
  }

 private:
  Owned<cudaStream_t> stream_ = make_stream();
  std::vector<Owned<void*>> memory_;
};

std::unique_ptr<StorageRig> make_cuda_rig() {
  if (const std::string why = survey_gpus().why_none; !why.empty()) throw Error(why);
  return std::make_unique<CudaRig>();
}

INSTANTIATE_TEST_SUITE_P(Cuda, Transfers,
                         testing::Values(Setting{Medium::cached, make_cuda_rig},
                                         Setting{Medium::direct, make_cuda_rig},
                                         Setting{Medium::remote, make_cuda_rig}),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cuda, Faults,
                         testing::Values(Setting{Medium::cached, make_cuda_rig},
                                         Setting{Medium::remote, make_cuda_rig}),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cuda, LostTarget, testing::Values(Setting{Medium::remote, make_cuda_rig}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace wv::test
