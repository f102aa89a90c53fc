#include "cuda/sharing.hpp"

#if WARPVERBS_HAVE_CUDA

#include <unistd.h>

#include <array>

#include "cuda/driver.hpp"

namespace wv::cuda {

Sharing share(int ordinal, std::uint64_t address, std::uint64_t size) {
  const Driver& api = driver();
  const PrimaryContext context(ordinal);
  const ContextScope scope(context);
  const auto attribute = [&](CUdevice_attribute name) {
    int value = 0;
    return api.cuDeviceGetAttribute(&value, name, context.device()) == CUDA_SUCCESS ? value : 0;
  };
  if (attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED) == 0) {
    return {.refusal = "this GPU has no GPUDirect RDMA"};
  }
  unsigned managed = 0;
  std::array names{CU_POINTER_ATTRIBUTE_IS_MANAGED};
  std::array<void*, 1> values{&managed};
  api.check(api.cuPointerGetAttributes(1, names.data(), values.data(), address),
            "ask about GPU memory");
  if (managed != 0) return {.refusal = "managed memory moves, so no NIC can be given it"};

  // Otherwise a cudaMemcpy may return before its bytes are where the NIC reads. Memory from
  // cuMemMap has no such switch.
  const unsigned on = 1;
  api.cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address);

  Sharing sharing;
  sharing.shows_writes_in_order = attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >=
                                  CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
  const auto page = static_cast<std::uint64_t>(::getpagesize());
  sharing.offset = address % page;
  const std::uint64_t length = (sharing.offset + size + page - 1) / page * page;
  int descriptor = -1;
  if (attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) != 0 &&
      api.cuMemGetHandleForAddressRange(&descriptor, address - sharing.offset, length,
                                        CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0) == CUDA_SUCCESS) {
    sharing.dma_buf = base::FileDescriptor(descriptor);
  }
  return sharing;
}

}  // namespace wv::cuda

#endif
