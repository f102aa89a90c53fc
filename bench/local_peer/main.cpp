// The local path between two processes, beside what bare CUDA IPC reaches in the same run.
// Start two ranks. On one GPU they need MPS; with more, each rank takes its own.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <vector>

#include "common/cuda.hpp"
#include "local_peer/kernels.hpp"
#include "warpverbs/stream.hpp"
#include "warpverbs/warpverbs.hpp"

namespace {

constexpr std::size_t kLargest = std::size_t{1} << 30;
constexpr int kRuns = 9;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

void require(wv::Status status) {
  if (status != wv::Status::ok) throw std::runtime_error(wv::describe(status));
}

class Bench {
 public:
  explicit Bench(wv::World& world)
      : world_(world),
        peer_(1 - world.rank()),
        window_(world.expose(memory_.get(), kLargest)),
        queue_(world.connect(peer_)) {
    queue_.device();
    world.barrier();
    if (const std::string why = queue_.why_not_mapped(window_.remote(peer_)); !why.empty()) {
      throw std::runtime_error("the peer's memory is not mapped: " + why);
    }
    cudaIpcMemHandle_t handle{};
    check(cudaIpcGetMemHandle(&handle, memory_.get()));
    void* mapped = nullptr;
    check(cudaIpcOpenMemHandle(&mapped, world.all_gather(handle).at(peer_),
                               cudaIpcMemLazyEnablePeerAccess));
    mapped_.reset(mapped);
  }

  /// The ordered floor has the scope of the library's own fences.
  void latencies(bool on_one_gpu) {
    const double relaxed = rally(Rally::bare_relaxed);
    const double system = rally(Rally::bare_system);
    const double ordered = on_one_gpu ? rally(Rally::bare_gpu) : system;
    say(fmt::format("{:<34}{:>8}{:>11}{:>11}", "one way", "us", "/ ordered", "/ relaxed"));
    const auto row = [&](const char* name, double time) {
      say(fmt::format("{:<34}{:8.2f}{:11.2f}{:11.2f}", name, time / 1e3, time / ordered,
                      time / relaxed));
    };
    row("bare word, relaxed", relaxed);
    if (on_one_gpu) row("bare word, ordered on the GPU", ordered);
    row("bare word, ordered on the system", system);
    row("8-byte write from a thread", rally(Rally::thread_word));
    row("8-byte write from a warp", rally(Rally::word));
    row("then_add alone", rally(Rally::signal));
    row("64-byte write with then_set", rally(Rally::message));
  }

  void bandwidths() {
    say(fmt::format("\n{:<10}{:>17}{:>20}{:>20}", "GB/s", "cudaMemcpyAsync", "from a kernel",
                    "in stream order"));
    const wv::RemoteSpan to = window_.remote(peer_);
    for (const std::size_t size : {kLargest / 1024, kLargest / 64, kLargest / 8, kLargest}) {
      const wv::Span from = window_.span().subspan(0, size);
      wv::Sequence sequence(world_.nic());
      sequence.write(queue_, to, from);
      const double copy = rate(size, [&] {
        check(cudaMemcpyAsync(mapped_.get(), from.data(), size, cudaMemcpyDeviceToDevice,
                              stream_.get()));
      });
      const double kernel =
          rate(size, [&] { launch_bulk_write(stream_.get(), queue_.device(), to, from); });
      const double stream = rate(size, [&] { sequence.enqueue(stream_.get()); });
      say(fmt::format("{:>6} MiB{:17.0f}{:14.0f}{:5.0f}%{:14.0f}{:5.0f}%", size >> 20, copy, kernel,
                      100 * kernel / copy, stream, 100 * stream / copy));
    }
    say(fmt::format("\nbytes through the NIC: {}", queue_.counters().bytes_sent));
  }

 private:
  void say(const std::string& line) const {
    if (world_.rank() == 0) fmt::print("{}\n", line);
  }

  void finish() const {
    check(cudaGetLastError());
    check(cudaStreamSynchronize(stream_.get()));
  }

  /// Each run has another word, since the way to its slice of the cache counts.
  double rally(Rally kind) {
    std::vector<double> times;
    for (std::size_t run = 0; run < kRuns; ++run) {
      const std::size_t offset = run * 70'400;
      const wv::Span own = window_.span().subspan(offset, 192);
      check(cudaMemsetAsync(own.data(), 0, own.size(), stream_.get()));
      finish();
      world_.barrier();
      auto* outcome = static_cast<Outcome*>(outcome_.get());
      launch_rally(
          stream_.get(), kind,
          {queue_.device(), own, window_.remote(peer_).subspan(offset, own.size()),
           static_cast<std::uint64_t*>(mapped_.get()) + offset / 8, world_.rank() == 0, outcome});
      finish();
      require(outcome->status);
      times.push_back(outcome->nanoseconds);
      world_.barrier();
    }
    return median(times);
  }

  /// Rank 0 writes, and rank 1 then checks every byte.
  double rate(std::size_t size, const std::function<void()>& enqueue) {
    const bool writes = world_.rank() == 0;
    const auto value = static_cast<unsigned char>(++fills_);
    check(cudaMemsetAsync(memory_.get(), writes ? value : 0, size, stream_.get()));
    finish();
    world_.barrier();
    const std::size_t repeats = std::min<std::size_t>(8 * kLargest / size, 500);
    std::vector<double> rates(kRuns);
    for (double& rate : rates) {
      if (!writes) break;
      const auto start = std::chrono::steady_clock::now();
      for (std::size_t i = 0; i < repeats; ++i) enqueue();
      queue_.on(stream_.get()).wait_all();
      finish();
      const std::chrono::duration<double, std::nano> took =
          std::chrono::steady_clock::now() - start;
      rate = static_cast<double>(repeats * size) / took.count();
    }
    require(queue_.status());
    world_.barrier();
    if (!writes) require_filled(size, value);
    return median(rates);
  }

  void require_filled(std::size_t size, unsigned char value) const {
    const std::vector<unsigned char> wanted(std::min<std::size_t>(size, 16U << 20), value);
    std::vector<unsigned char> found(wanted.size());
    for (std::size_t offset = 0; offset < size; offset += found.size()) {
      check(cudaMemcpy(found.data(), window_.span().data() + offset, found.size(),
                       cudaMemcpyDeviceToHost));
      if (found != wanted) throw std::runtime_error("wrong bytes arrived");
    }
  }

  wv::World& world_;
  int peer_;
  Owned<void*> memory_ = gpu_memory(kLargest);
  Owned<void*> outcome_ = pinned_memory(sizeof(Outcome));
  Owned<cudaStream_t> stream_ = make_stream();
  wv::Window window_;
  wv::Queue queue_;
  Owned<void*> mapped_{nullptr, cudaIpcCloseMemHandle};
  unsigned fills_ = 0;
};

}  // namespace

int main() try {
  wv::World world = wv::World::from_environment();
  if (world.size() != 2) throw std::runtime_error("start two ranks: mpirun -n 2 local_peer");
  int gpus = 0;
  check(cudaGetDeviceCount(&gpus));
  check(cudaSetDevice(world.rank() % gpus));
  Bench bench(world);
  bench.latencies(gpus == 1);
  bench.bandwidths();
  world.barrier();
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  fmt::print(stderr, "local_peer: {}\n", error.what());
  return EXIT_FAILURE;
}
