#include "base/fail.hpp"
#include "storage/gpu_driver.hpp"

#if WARPVERBS_HAVE_CUDA

#include <array>

#include "cuda/driver.hpp"

asm(".pushsection .rodata\n.balign 64\n.globl warpverbs_storage_image\n"
    ".hidden warpverbs_storage_image\nwarpverbs_storage_image:\n"
    ".incbin \"" WARPVERBS_IMAGES "/storage_kernel.fatbin\"\n.popsection\n");
extern "C" const unsigned char warpverbs_storage_image[];  // NOLINT(*-identifier-naming)

namespace wv::storage {
namespace {

template <class Object>
using CudaOwned = std::unique_ptr<Object, CUresult (*)(Object*)>;

class CudaCopier final : public Copier {
 public:
  explicit CudaCopier(const cuda::PrimaryContext& context) : context_(context) {
    const cuda::ContextScope scope(context_);
    CUstream stream = nullptr;
    api_.check(api_.cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0),
               "make a CUDA stream");
    stream_.reset(stream);
    for (CudaOwned<CUevent_st>& mark : marks_) {
      CUevent event = nullptr;
      api_.check(api_.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "make a CUDA event");
      mark.reset(event);
    }
  }

  bool to_gpu(std::byte* to, const std::byte* from, std::size_t size) override {
    return call(api_.cuMemcpyHtoDAsync, reinterpret_cast<CUdeviceptr>(to), from, size,
                stream_.get());
  }
  bool from_gpu(std::byte* to, const std::byte* from, std::size_t size) override {
    return call(api_.cuMemcpyDtoHAsync, to, reinterpret_cast<CUdeviceptr>(from), size,
                stream_.get());
  }
  bool mark(unsigned which) override {
    return call(api_.cuEventRecord, marks_.at(which).get(), stream_.get());
  }
  bool wait(unsigned which) override {
    return call(api_.cuEventSynchronize, marks_.at(which).get());
  }

 private:
  template <class Function, class... Arguments>
  bool call(Function function, Arguments... arguments) const {
    const cuda::ContextScope scope(context_);
    return function(arguments...) == CUDA_SUCCESS;
  }

  const cuda::Driver& api_ = cuda::driver();
  const cuda::PrimaryContext& context_;
  CudaOwned<CUstream_st> stream_{nullptr, api_.cuStreamDestroy};
  std::array<CudaOwned<CUevent_st>, 2> marks_{
      {{nullptr, api_.cuEventDestroy}, {nullptr, api_.cuEventDestroy}}};
};

class CudaDriver final : public GpuDriver {
 public:
  /// Loading waits for running kernels, so it cannot be left until a stream needs the kernel.
  explicit CudaDriver(int ordinal) : context_(ordinal) {
    const cuda::ContextScope scope(context_);
    int registers = 0;  // Asking loads a kernel that the driver would otherwise load lazily.
    loaded_ = api_.cuModuleLoadData(&module_, warpverbs_storage_image);
    if (loaded_ != CUDA_SUCCESS) return;
    loaded_ = api_.cuModuleGetFunction(&kernel_, module_, "warpverbs_storage");
    if (loaded_ != CUDA_SUCCESS) return;
    loaded_ = api_.cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, kernel_);
  }
  CudaDriver(const CudaDriver&) = delete;
  CudaDriver& operator=(const CudaDriver&) = delete;
  ~CudaDriver() override {
    const cuda::ContextScope scope(context_);
    if (module_ != nullptr) api_.cuModuleUnload(module_);
  }

  std::unique_ptr<Copier> make_copier() override { return std::make_unique<CudaCopier>(context_); }

  void enter(const std::function<void()>& body) override {
    const cuda::ContextScope scope(context_);
    body();
  }

  void launch(const StreamCall& call, CudaStream stream) override {
    api_.check(loaded_, "load the storage kernel (is this GPU in CMAKE_CUDA_ARCHITECTURES?)");
    const cuda::ContextScope scope(context_);
    std::array<void*, 1> arguments{const_cast<StreamCall*>(&call)};
    api_.check(api_.cuLaunchKernel(kernel_, 1, 1, 1, StreamCall::kThreads, 1, 1, 0, stream,
                                   arguments.data(), nullptr),
               "launch a kernel on this stream (is it a stream of the Storage's GPU?)");
  }

 private:
  const cuda::Driver& api_ = cuda::driver();
  cuda::PrimaryContext context_;
  CUmodule module_ = nullptr;
  CUfunction kernel_ = nullptr;
  CUresult loaded_ = CUDA_SUCCESS;
};

}  // namespace

std::unique_ptr<GpuDriver> open_cuda_driver(int ordinal) {
  return std::make_unique<CudaDriver>(ordinal);
}

}  // namespace wv::storage

#else

std::unique_ptr<wv::storage::GpuDriver> wv::storage::open_cuda_driver(int /*ordinal*/) {
  base::fail("cannot use a GPU, since this build has no CUDA");
}

#endif
