#include "cuda/peer_memory.hpp"

#include <cstring>
#include <optional>

#include "base/fail.hpp"
#include "cuda/driver.hpp"

namespace wv::cuda {

const char* describe(Unshared why) {
  switch (why) {
    case Unshared::managed:
      return "it is managed memory, which CUDA IPC cannot share; use cudaMalloc";
    case Unshared::pooled:
      return "it is from cudaMallocAsync or a memory pool, which CUDA IPC cannot share; use "
             "cudaMalloc";
    case Unshared::mapped:
      return "it is from cuMemMap, which CUDA IPC cannot share; use cudaMalloc, or in PyTorch set "
             "expandable_segments:False";
    case Unshared::several_allocations:
      return "it runs across several allocations; register each by itself";
    default:
      return "the peer's driver gave no CUDA IPC handle for it; check that this system has CUDA "
             "IPC";
  }
}

#if WARPVERBS_HAVE_CUDA

namespace {

/// Nothing if `CUDA_VISIBLE_DEVICES` hides it.
std::optional<CUdevice> gpu_of(const Driver& api, Allocation allocation) {
  allocation.bus_id.back() = 0;
  CUdevice device = 0;
  if (api.cuDeviceGetByPCIBusId(&device, allocation.bus_id.data()) != CUDA_SUCCESS) return {};
  return device;
}

bool link_has(const Driver& api, CUdevice_P2PAttribute attribute, CUdevice from, CUdevice to) {
  int value = 0;
  return api.cuDeviceGetP2PAttribute(&value, attribute, from, to) == CUDA_SUCCESS && value != 0;
}

}  // namespace

Allocation export_allocation(int ordinal, std::uint64_t address, std::uint64_t size) {
  const Driver& api = driver();
  const PrimaryContext context(ordinal);
  const ContextScope scope(context);
  Allocation allocation;
  api.check(
      api.cuDeviceGetPCIBusId(allocation.bus_id.data(), sizeof allocation.bus_id, context.device()),
      "ask for the GPU's PCI address");
  CUdeviceptr base = 0;
  std::size_t length = 0;
  api.cuMemGetAddressRange(&base, &length, address);
  allocation.base = base;
  allocation.size = length;

  unsigned managed = 0;
  unsigned capable = 0;
  CUmemoryPool pool = nullptr;
  std::array names{CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                   CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
  std::array<void*, names.size()> values{&managed, &capable, static_cast<void*>(&pool)};
  const CUresult asked =
      api.cuPointerGetAttributes(names.size(), names.data(), values.data(), address);
  CUipcMemHandle handle{};
  if (managed != 0) {
    allocation.unshared = Unshared::managed;
  } else if (asked == CUDA_SUCCESS && capable == 0) {
    allocation.unshared = pool != nullptr ? Unshared::pooled : Unshared::mapped;
  } else if (address + size > base + length) {
    allocation.unshared = Unshared::several_allocations;
  } else if (api.cuIpcGetMemHandle(&handle, base) != CUDA_SUCCESS) {
    allocation.unshared = Unshared::refused;
  }
  static_assert(sizeof handle == sizeof allocation.handle);
  std::memcpy(allocation.handle.data(), &handle, sizeof handle);
  return allocation;
}

Mapping map_allocation(int ordinal, const Allocation& allocation, bool same_process) {
  const Driver& api = driver();
  const auto context = std::make_shared<PrimaryContext>(ordinal);
  const ContextScope scope(*context);
  const CUdevice own = context->device();
  const std::optional<CUdevice> theirs = gpu_of(api, allocation);
  Mapping mapping{.base = allocation.base, .is_far = theirs != own};
  if (same_process && !mapping.is_far) return mapping;
  if (allocation.unshared != Unshared::no) throw Error(describe(allocation.unshared));
  if (mapping.is_far) {
    if (theirs && !link_has(api, CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, own, *theirs)) {
      base::fail("this GPU has no peer access to the peer's; see `nvidia-smi topo -p2p w`");
    }
    mapping.has_atomics =
        theirs && link_has(api, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, own, *theirs);
  }
  if (same_process && theirs) {
    // It stays on, since the application may have come to rely on it.
    const PrimaryContext peer(*theirs);
    const CUresult result = api.cuCtxEnablePeerAccess(peer.get(), 0);
    if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) api.check(result, "enable peer access");
    return mapping;
  }
  CUipcMemHandle handle{};
  std::memcpy(&handle, allocation.handle.data(), sizeof handle);
  CUdeviceptr base = 0;
  api.check(api.cuIpcOpenMemHandle(&base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
            "open its CUDA IPC handle (do both processes see that GPU, and share /dev/shm?)");
  mapping.base = base;
  mapping.hold = {nullptr, [&api, context, base](void* /*nothing*/) {
                    const ContextScope again(*context);
                    api.cuIpcCloseMemHandle(base);
                  }};
  return mapping;
}

#endif

}  // namespace wv::cuda
