#include "gpu/cuda_gpu.hpp"

namespace wv::test {

std::unique_ptr<CudaGpu> open_cuda_gpu(std::string& why_not) {
  why_not = WARPVERBS_NO_CUDA_REASON;
  return nullptr;
}

}  // namespace wv::test
