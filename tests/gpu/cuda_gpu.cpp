#include "gpu/cuda_gpu.hpp"

#include <cuda.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <cstring>
#include <ranges>
#include <stdexcept>
#include <thread>
#include <vector>

#include "gpu/kernels.hpp"
#include "support/script.hpp"

namespace wv::test {
namespace {

void check(cudaError_t result, const char* what) {
  if (result == cudaSuccess) return;
  throw std::runtime_error(fmt::format("{}: {}", what, cudaGetErrorString(result)));
}

/// Calls the driver without linking to it, so that the program starts where there is none.
template <class Function, class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  auto* function = reinterpret_cast<Function*>(library ? dlsym(library, name) : nullptr);
  if (function == nullptr) throw std::runtime_error(fmt::format("the driver has no {}", name));
  if (const CUresult result = function(arguments...); result != CUDA_SUCCESS) {
    throw std::runtime_error(fmt::format("{}: error {}", name, static_cast<int>(result)));
  }
}

#define DRIVER(name, ...) call_driver<decltype(name)>(#name, __VA_ARGS__)

class RealGpu final : public CudaGpu {
 public:
  RealGpu() : stream_(new_stream()) {
    preload_kernels();
    check(cudaGetLastError(), "loading the tests' kernels");
  }
  RealGpu(const RealGpu&) = delete;
  RealGpu& operator=(const RealGpu&) = delete;

  ~RealGpu() override {
    open_gate();
    for (const auto& release : std::views::reverse(releases_)) {
      try {
        release();
      } catch (const std::runtime_error& error) {
        fmt::print(stderr, "{}\n", error.what());
      }
    }
  }

  Nic make_nic(const Settings& settings) override { return Nic(settings); }

  std::byte* allocate(MemoryKind kind, std::size_t size) override {
    if (kind == MemoryKind::host) return host_memory_.emplace_back(size).data();
    void* bytes = nullptr;
    if (kind == MemoryKind::pinned) {
      check(cudaHostAlloc(&bytes, size, cudaHostAllocMapped), "cudaHostAlloc");
      releases_.emplace_back([bytes] { cudaFreeHost(bytes); });
      return static_cast<std::byte*>(std::memset(bytes, 0, size));
    }
    check(cudaMalloc(&bytes, size), "cudaMalloc");
    return adopt(bytes, size);
  }

  std::byte* allocate_async(std::size_t size) override {
    void* bytes = nullptr;
    check(cudaMallocAsync(&bytes, size, stream_), "cudaMallocAsync");
    return adopt(bytes, size);
  }

  std::byte* allocate_managed(std::size_t size) override {
    void* bytes = nullptr;
    check(cudaMallocManaged(&bytes, size, cudaMemAttachGlobal), "cudaMallocManaged");
    return adopt(bytes, size);
  }

  std::span<std::byte> map_twice(std::size_t size) override {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    check(cudaGetDevice(&properties.location.id), "cudaGetDevice");
    std::size_t granule = 0;
    DRIVER(cuMemGetAllocationGranularity, &granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    const std::size_t part = (size + granule - 1) / granule * granule;
    CUdeviceptr base = 0;
    DRIVER(cuMemAddressReserve, &base, 3 * part, 0, 0, 0);
    releases_.emplace_back([=] { DRIVER(cuMemAddressFree, base, 3 * part); });
    for (const CUdeviceptr address : {base, base + part}) {
      CUmemGenericAllocationHandle handle{};
      DRIVER(cuMemCreate, &handle, part, &properties, 0);
      releases_.emplace_back([=] { DRIVER(cuMemRelease, handle); });
      DRIVER(cuMemMap, address, part, 0, handle, 0);
      releases_.emplace_back([=] { DRIVER(cuMemUnmap, address, part); });
    }
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    DRIVER(cuMemSetAccess, base, 2 * part, &access, 1);
    return {detail::at_address(base), 2 * part};
  }

  void fill(MemoryKind kind, std::byte* to, std::size_t size, std::uint64_t seed) override {
    if (kind != MemoryKind::gpu) return fill_on_cpu(to, size, seed);
    launch_fill(stream_, to, size, seed);
    finish();
  }

  void download(std::byte* to, const std::byte* from, std::size_t size) override {
    check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream_), "cudaMemcpyAsync");
    finish();
  }

  std::optional<std::size_t> first_difference(const std::byte* bytes, std::size_t size,
                                              std::uint64_t seed, std::size_t from) override {
    Word* first = new_word(MemoryKind::gpu);
    check(cudaMemsetAsync(first, 0xff, sizeof(Word), stream_), "cudaMemsetAsync");
    launch_compare(stream_, bytes, size, seed, from, first);
    Word offset = 0;
    download(reinterpret_cast<std::byte*>(&offset), reinterpret_cast<std::byte*>(first), 8);
    return offset < size ? std::optional(offset) : std::nullopt;
  }

  void start(const Shape& shape, std::span<Program> programs) override {
    launch_programs(stream_, shape, programs);
    check(cudaGetLastError(), "launching the interpreter");
  }

  void start(CudaStream stream, const Shape& shape, const ReduceLoop& loop) override {
    launch_reduce_loop(stream, shape, loop);
  }

  void finish() override { finish(stream_); }

  CudaStream make_stream() override { return new_stream(); }

  /// It polls, so that a kernel that hangs is reported.
  void finish(CudaStream stream) override {
    check(cudaGetLastError(), "launching a kernel");
    const auto end = std::chrono::steady_clock::now() + 3 * patience();
    cudaError_t result = cudaStreamQuery(stream);
    for (; result == cudaErrorNotReady; result = cudaStreamQuery(stream)) {
      cudaGetLastError();  // Not being ready is no error of the next launch.
      if (std::chrono::steady_clock::now() > end) throw std::runtime_error("a kernel hangs");
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    check(result, "running a kernel");
    check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
  }

  void add_one(CudaStream stream, Span to, Span from) override {
    launch_add_one(stream, to.data<Word>(), from.data<Word>(), from.size() / 8);
  }

  std::function<void()> capture(CudaStream stream, const std::function<void()>& enqueue) override {
    cudaGraphExec_t runnable = instantiate(record(stream, enqueue));
    return [runnable, stream] { check(cudaGraphLaunch(runnable, stream), "cudaGraphLaunch"); };
  }

  std::function<void()> prepare(Stall stall) override {
    void* spare = nullptr;
    switch (stall) {
      case Stall::free:
        check(cudaMalloc(&spare, 64U << 20), "cudaMalloc");
        return [spare] { check(cudaFree(spare), "cudaFree"); };
      case Stall::free_host:
        check(cudaHostAlloc(&spare, 1U << 20, 0), "cudaHostAlloc");
        return [spare] { check(cudaFreeHost(spare), "cudaFreeHost"); };
      case Stall::first_launch:
        return [this, word = new_word(MemoryKind::gpu)] { launch_unloaded(stream_, word); };
      case Stall::blocked_streams:
        break;
    }
    gate_ = new_word(MemoryKind::pinned);
    std::vector<cudaStream_t> streams(40);
    for (cudaStream_t& stream : streams) stream = new_stream();
    return [streams, gate = reinterpret_cast<CUdeviceptr>(gate_)] {
      for (cudaStream_t stream : streams) {
        DRIVER(cuStreamWaitValue64_v2, stream, gate, 1, CU_STREAM_WAIT_VALUE_GEQ);
      }
    };
  }

  void unblock_streams() override { open_gate(); }

  void saturate(std::chrono::nanoseconds time) override {
    Word* arrived = new_word(MemoryKind::gpu);
    Word* full = new_word(MemoryKind::pinned);
    launch_saturation(stream_, time.count(), arrived, full);
    check(cudaGetLastError(), "launching the kernel that fills the GPU");
    if (!eventually([&] { return detail::acquire(full) != 0; })) {
      throw std::runtime_error("the kernel that fills the GPU did not start");
    }
  }

  void fill_by_graph(std::byte* to, std::size_t size, std::uint64_t seed,
                     const std::function<void()>& meanwhile) override {
    // The legacy stream may not be touched while a blocking stream is captured, so this kind is
    // the easiest to break.
    cudaStream_t captured = new_stream(cudaStreamDefault);
    cudaGraph_t graph = record(captured, [&] {
      launch_fill(captured, to, size, seed);
      meanwhile();
    });
    std::size_t nodes = 0;
    check(cudaGraphGetNodes(graph, nullptr, &nodes), "cudaGraphGetNodes");
    if (nodes != 1) throw std::runtime_error(fmt::format("the graph has {} nodes", nodes));
    check(cudaGraphLaunch(instantiate(graph), stream_), "cudaGraphLaunch");
    finish();
  }

 private:
  cudaGraph_t record(cudaStream_t stream, const std::function<void()>& enqueue) {
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), "cudaStreamBeginCapture");
    enqueue();
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(stream, &graph), "cudaStreamEndCapture");
    releases_.emplace_back([graph] { cudaGraphDestroy(graph); });
    return graph;
  }

  cudaGraphExec_t instantiate(cudaGraph_t graph) {
    cudaGraphExec_t runnable = nullptr;
    check(cudaGraphInstantiateWithFlags(&runnable, graph, 0), "cudaGraphInstantiate");
    releases_.emplace_back([runnable] { cudaGraphExecDestroy(runnable); });
    return runnable;
  }

  cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, flags), "cudaStreamCreate");
    releases_.emplace_back([stream] {
      cudaStreamSynchronize(stream);
      cudaStreamDestroy(stream);
    });
    return stream;
  }

  std::byte* adopt(void* bytes, std::size_t size) {
    releases_.emplace_back([bytes] { cudaFree(bytes); });
    check(cudaMemsetAsync(bytes, 0, size, stream_), "cudaMemsetAsync");
    finish();
    return static_cast<std::byte*>(bytes);
  }

  Word* new_word(MemoryKind kind) { return reinterpret_cast<Word*>(allocate(kind, sizeof(Word))); }

  void open_gate() {
    if (gate_ != nullptr) detail::publish(gate_, 1);
  }

  std::vector<std::function<void()>> releases_;
  std::vector<std::vector<std::byte>> host_memory_;
  cudaStream_t stream_;
  Word* gate_ = nullptr;
};

}  // namespace

std::unique_ptr<CudaGpu> open_cuda_gpu(std::string& why_not) {
  int count = 0;
  if (const cudaError_t result = cudaGetDeviceCount(&count); result != cudaSuccess) {
    why_not = fmt::format("no GPU: {}", cudaGetErrorString(result));
    return nullptr;
  }
  return std::make_unique<RealGpu>();
}

}  // namespace wv::test
