#include "perf/storage_kernel.hpp"

namespace wv::cli {
namespace {

namespace cg = cooperative_groups;

template <class Scope>
__device__ void run_requests(const Scope& scope, const RequestKernel& work) {
  const unsigned scopes = blockDim.x / scope.num_threads();
  for (std::uint64_t i = blockIdx.x * scopes + threadIdx.x / scope.num_threads(); i < work.count;
       i += gridDim.x * scopes) {
    const IoRequest request = work.requests[i];
    const IoResult result =
        request.kind == IoKind::read
            ? work.file.read(scope, request.memory, request.size, request.offset, work.timeout)
        : request.kind == IoKind::write
            ? work.file.write(scope, request.memory, request.size, request.offset, work.timeout)
            : work.file.flush(scope, work.timeout);
    // The last thread, since the first is the one that talks to the CPU.
    if (scope.thread_rank() + 1 == scope.num_threads()) work.results[i] = result;
  }
}

__global__ void __launch_bounds__(256)
    request_kernel(RequestKernel work, RequestKernel::Team team) {
  const cg::thread_block block = cg::this_thread_block();
  switch (team) {
    case RequestKernel::Team::thread:
      return run_requests(cg::this_thread(), work);
    case RequestKernel::Team::tile_of_8:
      return run_requests(cg::tiled_partition<8>(block), work);
    case RequestKernel::Team::warp:
      return run_requests(cg::tiled_partition<32>(block), work);
    case RequestKernel::Team::block:
      return run_requests(block, work);
  }
}

}  // namespace

cudaError_t RequestKernel::launch(Team team, unsigned blocks, unsigned threads,
                                  cudaStream_t stream) const {
  request_kernel<<<blocks, threads, 0, stream>>>(*this, team);
  return cudaGetLastError();
}

}  // namespace wv::cli
