#include "base/fail.hpp"
#include "gpu/platform.hpp"
#include "warpverbs/gpus.hpp"

#if WARPVERBS_HAVE_CUDA
#include <array>

#include "cuda/driver.hpp"
#include "gpu/cuda_device.hpp"
#endif

namespace wv::gpu {
namespace {

#if WARPVERBS_HAVE_CUDA

struct Pointer {
  unsigned type = 0;  ///< Zero for memory that CUDA does not know.
  int ordinal = 0;
  unsigned managed = 0;
  CUdeviceptr on_gpu = 0;
  CUcontext context = nullptr;
};

Pointer inspect(const cuda::Driver& api, std::uint64_t address) {
  Pointer pointer;
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                   CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                   CU_POINTER_ATTRIBUTE_CONTEXT};
  std::array<void*, names.size()> values{&pointer.type, &pointer.ordinal, &pointer.managed,
                                         &pointer.on_gpu, &pointer.context};
  const CUresult result =
      api.cuPointerGetAttributes(names.size(), names.data(), values.data(), address);
  return result == CUDA_SUCCESS ? pointer : Pointer();
}

/// A range may run across several allocations or mappings, if they touch.
bool all_allocated(const cuda::Driver& api, std::uint64_t address, std::uint64_t size) {
  const std::uint64_t end = address + size;
  while (address < end) {
    CUdeviceptr base = 0;
    std::size_t length = 0;
    if (api.cuMemGetAddressRange(&base, &length, address) != CUDA_SUCCESS ||
        base + length <= address) {
      return false;
    }
    address = base + length;
  }
  return end >= size;
}

class CudaPlatform final : public Platform {
 public:
  Location locate(std::uint64_t address, std::uint64_t size) override {
    const cuda::Driver* api = driver_in_use();
    const Pointer pointer = api != nullptr ? inspect(*api, address) : Pointer();
    if (pointer.type == 0) return {};
    const cuda::PrimaryContext context(pointer.ordinal);
    const cuda::ContextScope scope(context);
    if (pointer.type == CU_MEMORYTYPE_HOST && pointer.managed == 0) {
      const std::uint64_t last = address + std::max<std::uint64_t>(size, 1) - 1;
      const bool shared =
          inspect(*api, address).on_gpu == address && inspect(*api, last).on_gpu == last;
      return {shared ? MemoryKind::pinned : MemoryKind::host};
    }
    if (pointer.context != nullptr && pointer.context != context.get()) {
      base::fail(
          "cannot register the GPU memory at {:#x}: it belongs to a context made with cuCtxCreate; "
          "use the GPU's primary context",
          address);
    }
    if (!all_allocated(*api, address, size)) {
      base::fail(
          "cannot register {} bytes of GPU memory at {:#x}: the range runs past what is allocated "
          "or mapped there; check the size",
          size, address);
    }
    CUdeviceptr base = 0;
    std::size_t length = 0;
    api->cuMemGetAddressRange(&base, &length, address);
    return {MemoryKind::gpu, pointer.ordinal, base, base + length};
  }

  int current_ordinal() override {
    CUdevice device = 0;  // Without a context yet, the runtime would choose the first GPU too.
    return cuda::driver().cuCtxGetDevice(&device) == CUDA_SUCCESS ? device : 0;
  }

  std::unique_ptr<Device> open(int ordinal) override { return open_cuda_device(ordinal); }

  std::string current_bus_id() override {
    const std::vector<GpuInfo> gpus = survey_gpus().gpus;
    return gpus.empty() ? "" : gpus.at(current_ordinal()).pci_bus_id;
  }

  Sharing share(int ordinal, std::uint64_t address, std::uint64_t size) override {
    return cuda::share(ordinal, address, size);
  }

  cuda::Allocation offer(int ordinal, std::uint64_t address, std::uint64_t size) override {
    return cuda::export_allocation(ordinal, address, size);
  }
  cuda::Mapping map(int ordinal, const cuda::Allocation& allocation, bool same_process) override {
    return cuda::map_allocation(ordinal, allocation, same_process);
  }

 private:
  /// Starting the driver takes long, so a program with only host memory is spared it.
  static const cuda::Driver* driver_in_use() {
    try {
      return cuda::driver_is_loaded() ? &cuda::driver() : nullptr;
    } catch (const Error&) {
      return nullptr;  // A driver that cannot start has made no memory.
    }
  }
};

#else

class CudaPlatform final : public Platform {
 public:
  Location locate(std::uint64_t /*address*/, std::uint64_t /*size*/) override { return {}; }
  int current_ordinal() override { refuse(); }
  std::unique_ptr<Device> open(int /*ordinal*/) override { refuse(); }
  cuda::Allocation offer(int /*ordinal*/, std::uint64_t /*address*/,
                         std::uint64_t /*size*/) override {
    refuse();
  }
  cuda::Mapping map(int /*ordinal*/, const cuda::Allocation& /*allocation*/,
                    bool /*same_process*/) override {
    refuse();
  }

 private:
  [[noreturn]] static void refuse() {
    base::fail("cannot use a GPU: {}; build with the CUDA toolkit", survey_gpus().why_none);
  }
};

#endif

}  // namespace

std::shared_ptr<Platform> cuda_platform() {
  static const auto platform = std::make_shared<CudaPlatform>();
  return platform;
}

}  // namespace wv::gpu
