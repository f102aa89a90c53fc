#include "perf/cuda_handles.hpp"
#include "perf/gpu.hpp"
#include "perf/storage.hpp"
#include "perf/storage_kernel.hpp"

namespace wv::cli {

StoragePass make_gpu_pass(const File& file, From from, std::span<const IoRequest> requests) {
  struct State {
    Stream stream = make_stream();
    Event done = make_event();
    Allocation requests;
    Allocation results;
  };
  const auto state = std::make_shared<State>(
      State{.requests = allocate_with_cuda(MemoryKind::gpu, requests.size_bytes()),
            .results = allocate_with_cuda(MemoryKind::gpu, requests.size() * sizeof(IoResult))});
  copy_with_cuda(state->requests.get(), requests.data(), requests.size_bytes());
  const RequestKernel kernel{file.device(), reinterpret_cast<IoRequest*>(state->requests.get()),
                             reinterpret_cast<IoResult*>(state->results.get()), requests.size()};

  const auto run = [=, &file] {
    cudaStream_t stream = state->stream.get();
    if (from == From::kernel) {
      using Team = RequestKernel::Team;
      const Team team = requests[0].size > detail::kIoSlotPayload ? Team::block : Team::warp;
      check(kernel.launch(team, detail::kIoSlots / 8, 256, stream), "launch the kernel");
    }
    for (std::size_t i = 0; from == From::stream && i < requests.size(); ++i) {
      const auto& [unused, kind, memory, size, offset] = requests[i];
      if (kind == IoKind::read) file.on(stream).read(memory, size, offset, &kernel.results[i]);
      if (kind == IoKind::write) file.on(stream).write(memory, size, offset, &kernel.results[i]);
    }
    check(cudaEventRecord(state->done.get(), stream), "record an event");
    check(cudaEventSynchronize(state->done.get()), "run the requests");
  };
  return {run, [state, count = requests.size()] {
            std::vector<IoResult> results(count);
            copy_with_cuda(results.data(), state->results.get(), count * sizeof(IoResult));
            return results;
          }};
}

}  // namespace wv::cli
