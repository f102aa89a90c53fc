#include "gpu/cuda_device.hpp"

#if WARPVERBS_HAVE_CUDA

#include <sys/mman.h>

#include <array>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "cuda/driver.hpp"
#include "warpverbs/error.hpp"

// A fat binary that the build has made.
#define WV_EMBED(name, path)                                                          \
  asm(".pushsection .rodata\n.balign 64\n.globl " #name "\n.hidden " #name "\n" #name \
      ":\n"                                                                           \
      ".incbin \"" path "\"\n.popsection\n");                                         \
  extern "C" const unsigned char name[]  // NOLINT(bugprone-macro-parentheses)
WV_EMBED(warpverbs_mover_image, WARPVERBS_IMAGES "/mover.fatbin");
WV_EMBED(warpverbs_stream_image, WARPVERBS_IMAGES "/stream_kernels.fatbin");
WV_EMBED(warpverbs_page_image, WARPVERBS_IMAGES "/page_kernel.fatbin");

namespace wv::gpu {
namespace {

/// Small blocks fit beside the application's, and there is a warp for each lane that there can be.
constexpr unsigned kMoverThreads = 128;
constexpr unsigned kMoverBlocks = kMaxLanesPerGpu * 32 / kMoverThreads;

constexpr auto kPages = static_cast<std::size_t>(Kernel::pages);  ///< The last.

constexpr std::size_t kHugePage = std::size_t{2} << 20;

/// Undoes set-up steps in reverse, inside their context.
class Cleanups {
 public:
  explicit Cleanups(const cuda::PrimaryContext& context) : context_(context) {}
  Cleanups(const Cleanups&) = delete;
  Cleanups& operator=(const Cleanups&) = delete;
  ~Cleanups() {
    const cuda::ContextScope scope(context_);
    for (; !steps_.empty(); steps_.pop_back()) steps_.back()();
  }

  void add(std::function<void()> step) { steps_.push_back(std::move(step)); }

  template <class Handle>
  void add(CUresult (*release)(Handle), Handle handle) {
    steps_.emplace_back([release, handle] { release(handle); });
  }

 private:
  const cuda::PrimaryContext& context_;
  std::vector<std::function<void()>> steps_;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal) : context_(ordinal) {
    const cuda::ContextScope scope(context_);
    mover_ = load(load(warpverbs_mover_image), "warpverbs_mover");
    // Loading waits for running kernels, so it cannot be left until a stream needs them.
    try {
      CUmodule module = load(warpverbs_stream_image);
      for (std::size_t i = 0; i < kPages; ++i) kernels_.at(i) = load(module, kKernels.at(i).name);
      clusters_ = architecture_of(kernels_.front()) >= kHopper;
      overlaps_ = clusters_ && can_capture_overlap();
    } catch (const Error& error) {
      why_no_kernels_ = error.what();
    }
    setup_stream_ = make_stream();
    mover_stream_ = make_stream();
    api_.check(api_.cuEventCreate(&mover_done_, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING),
               "make a CUDA event");
    cleanups_.add(api_.cuEventDestroy, mover_done_);
  }

  void* allocate_pinned(std::size_t size) override {
    const cuda::ContextScope scope(context_);
    void* memory = size >= kHugePage ? pin_huge_pages(size) : nullptr;
    if (memory != nullptr) return memory;
    api_.check(
        api_.cuMemHostAlloc(&memory, size, CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_PORTABLE),
        "pin host memory for the NIC (fewer WARPVERBS_LANES need less)");
    cleanups_.add(api_.cuMemFreeHost, memory);
    return std::memset(memory, 0, size);
  }

  void* allocate(std::size_t size) override {
    const cuda::ContextScope scope(context_);
    CUdeviceptr memory = 0;
    api_.check(api_.cuMemAlloc(&memory, size), "allocate GPU memory for the NIC");
    cleanups_.add(api_.cuMemFree, memory);
    finish(api_.cuMemsetD8Async(memory, 0, size, setup_stream_));
    return reinterpret_cast<void*>(memory);  // NOLINT(performance-no-int-to-ptr)
  }

  void upload(void* to, const void* from, std::size_t size) override {
    const cuda::ContextScope scope(context_);
    finish(api_.cuMemcpyHtoDAsync(reinterpret_cast<CUdeviceptr>(to), from, size, setup_stream_));
  }

  void run_mover(detail::GpuState* state, Duration life, Duration linger) override {
    const cuda::ContextScope scope(context_);
    std::int64_t life_count = life.count();
    std::int64_t linger_count = linger.count();
    std::array<void*, 3> arguments{&state, &life_count, &linger_count};
    const auto check = [this](CUresult result) { api_.check(result, "run the mover kernel"); };
    check(api_.cuLaunchKernel(mover_, kMoverBlocks, 1, 1, kMoverThreads, 1, 1, 0, mover_stream_,
                              arguments.data(), nullptr));
    check(api_.cuEventRecord(mover_done_, mover_stream_));
    check(api_.cuEventSynchronize(mover_done_));
  }

  void launch(Kernel kernel, unsigned blocks, const void* argument, CudaStream stream) override {
    if (!why_no_kernels_.empty()) throw Error(why_no_kernels_);
    const cuda::ContextScope scope(context_);
    const auto index = static_cast<std::size_t>(kernel);
    std::array<void*, 1> arguments{const_cast<void*>(argument)};
    std::array<CUlaunchAttribute, 2> attributes{};
    CUlaunchConfig config{blocks, 1, 1,      kKernels.at(index).threads, 1,
                          1,      0, stream, attributes.data(),          0};
    if (overlaps_) {
      CUlaunchAttribute& overlap = attributes.at(config.numAttrs++);
      overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      overlap.value.programmaticStreamSerializationAllowed = 1;
    }
    if (clusters_ && kernel == Kernel::wide_steps) {
      config.gridDimX = WideSteps::kWarps;
      config.blockDimX = 32;
      CUlaunchAttribute& cluster = attributes.at(config.numAttrs++);
      cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      cluster.value.clusterDim = {WideSteps::kWarps, 1, 1};
    }
    api_.check(api_.cuLaunchKernelEx(&config, kernels_.at(index), arguments.data(), nullptr),
               "launch a kernel on this stream (is it a stream of the NIC's GPU?)");
  }

  void load_pages() override {
    const cuda::ContextScope scope(context_);
    kernels_.at(kPages) = load(load(warpverbs_page_image), kKernels.at(kPages).name);
  }

  CudaStream own_stream() override { return setup_stream_; }

  bool is_capturing(CudaStream stream) override {
    const cuda::ContextScope scope(context_);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    api_.check(api_.cuStreamIsCapturing(stream, &status), "use this stream");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  bool has_failed() override {
    const cuda::ContextScope scope(context_);
    const CUresult result = api_.cuStreamQuery(setup_stream_);
    return result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY;
  }

 private:
  CUmodule load(const unsigned char* image) {
    CUmodule module = nullptr;
    api_.check(api_.cuModuleLoadData(&module, image),
               "load the library's kernels (is this GPU in CMAKE_CUDA_ARCHITECTURES?)");
    cleanups_.add(api_.cuModuleUnload, module);
    return module;
  }

  CUfunction load(CUmodule module, const char* name) const {
    CUfunction function = nullptr;
    api_.check(api_.cuModuleGetFunction(&function, module, name), "find the library's kernels");
    int registers = 0;  // Asking loads a kernel that the driver would otherwise load lazily.
    api_.check(api_.cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function),
               "load the library's kernels");
    return function;
  }

  /// It is the PTX that counts: a newer GPU may be running code that was compiled for an older one.
  int architecture_of(CUfunction kernel) const {
    int architecture = 0;
    api_.check(api_.cuFuncGetAttribute(&architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, kernel),
               "inspect the library's kernels");
    return architecture;
  }

  bool can_capture_overlap() const {
    constexpr int kFirstDriverToCapture = 12030;
    int driver = 0;
    api_.cuDriverGetVersion(&driver);
    return driver >= kFirstDriverToCapture;
  }

  /// Every packet lies in another small page of a ring, and costs the CPU a TLB miss. Returns null
  /// where the GPU cannot use such memory at the CPU's address.
  void* pin_huge_pages(std::size_t size) {
    int same_address = 0;
    api_.cuDeviceGetAttribute(&same_address,
                              CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
                              context_.device());
    if (same_address == 0) return nullptr;
    size = (size + kHugePage - 1) / kHugePage * kHugePage;
    std::size_t room = size + kHugePage;
    void* memory =
        ::mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
    cleanups_.add([memory, room] { ::munmap(memory, room); });
    std::align(kHugePage, size, memory, room);
    ::madvise(memory, size, MADV_HUGEPAGE);
    ::madvise(memory, size,
              MADV_DONTFORK);  // Copy-on-write would part the CPU's pages from the GPU's.
    std::memset(memory, 0, size);
    if (api_.cuMemHostRegister(memory, size,
                               CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP) !=
        CUDA_SUCCESS) {
      return nullptr;
    }
    cleanups_.add(api_.cuMemHostUnregister, memory);
    return memory;
  }

  /// Ahead of the application's streams, and not tied to its default one.
  CUstream make_stream() {
    int lowest = 0;
    int highest = 0;
    CUstream stream = nullptr;
    api_.check(api_.cuCtxGetStreamPriorityRange(&lowest, &highest), "make a CUDA stream");
    api_.check(api_.cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, highest),
               "make a CUDA stream");
    cleanups_.add(api_.cuStreamDestroy, stream);
    return stream;
  }

  void finish(CUresult begun) {
    api_.check(begun == CUDA_SUCCESS ? api_.cuStreamSynchronize(setup_stream_) : begun,
               "set up the NIC's GPU memory");
  }

  const cuda::Driver& api_ = cuda::driver();
  cuda::PrimaryContext context_;
  Cleanups cleanups_{context_};
  CUfunction mover_ = nullptr;
  std::array<CUfunction, kKernels.size()> kernels_{};
  std::string why_no_kernels_;
  bool overlaps_ = false;
  bool clusters_ = false;
  CUstream setup_stream_ = nullptr;
  CUstream mover_stream_ = nullptr;
  CUevent mover_done_ = nullptr;
};

}  // namespace

std::unique_ptr<Device> open_cuda_device(int ordinal) {
  return std::make_unique<CudaDevice>(ordinal);
}

}  // namespace wv::gpu

#endif
