#include <cstring>

#include "ibverbs/adapter.hpp"
#include "ibverbs/call.hpp"
#include "ibverbs/gpu_memory.hpp"
#include "support/emulated_gpu.hpp"

namespace wv::test {

void* allocate_on_gpu(std::size_t size) {
  static EmulatedGpu gpu;
  ibverbs::call([] { ibverbs::Adapter::get().use_platform(gpu.platform()); });
  return gpu.allocate(MemoryKind::gpu, size);
}

void copy_from_gpu(void* to, const void* from, std::size_t size) { std::memcpy(to, from, size); }

}  // namespace wv::test
