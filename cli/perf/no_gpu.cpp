#include "perf/gpu.hpp"
#include "perf/storage.hpp"
#include "warpverbs/error.hpp"

namespace wv::cli {

std::string why_no_gpu() { return WARPVERBS_NO_CUDA_REASON; }

std::string select_gpu() { throw Error(why_no_gpu()); }

Allocation allocate_with_cuda(MemoryKind /*kind*/, std::size_t /*size*/) {
  throw Error(why_no_gpu());
}

void copy_with_cuda(void* /*to*/, const void* /*from*/, std::size_t /*size*/) {
  throw Error(why_no_gpu());
}

std::unique_ptr<Driver> make_gpu_driver(std::span<Queue> /*queues*/,
                                        std::span<const Job> /*jobs*/) {
  throw Error(why_no_gpu());
}

std::unique_ptr<Driver> make_stream_driver(Nic& /*nic*/, std::span<Queue> /*queues*/,
                                           std::span<const Job> /*jobs*/) {
  throw Error(why_no_gpu());
}

StoragePass make_gpu_pass(const File& /*file*/, From /*from*/,
                          std::span<const IoRequest> /*requests*/) {
  throw Error(why_no_gpu());
}

}  // namespace wv::cli
