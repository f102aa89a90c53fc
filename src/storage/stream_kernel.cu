// It is built into a fat binary and loaded through the driver, like the mover.
#include "storage/stream_call.hpp"
#include "warpverbs/detail/storage_transfer.hpp"

extern "C" __global__ void __launch_bounds__(wv::storage::StreamCall::kThreads)
    warpverbs_storage(const wv::storage::StreamCall request) {
  const wv::detail::Block block;
  const wv::IoResult result = wv::detail::transfer(block, request.file, request.call);
  if (block.rank() == 0) *request.result = result;
}
