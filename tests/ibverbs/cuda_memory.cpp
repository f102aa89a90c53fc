#include <cuda_runtime_api.h>

#include "ibverbs/gpu_memory.hpp"

namespace wv::test {

void* allocate_on_gpu(std::size_t size) {
  void* memory = nullptr;
  const bool made = cudaMalloc(&memory, size) == cudaSuccess &&
                    cudaMemset(memory, 0, size) == cudaSuccess &&
                    cudaDeviceSynchronize() == cudaSuccess;
  return made ? memory : nullptr;
}

void copy_from_gpu(void* to, const void* from, std::size_t size) {
  cudaMemcpy(to, from, size, cudaMemcpyDeviceToHost);
}

}  // namespace wv::test
