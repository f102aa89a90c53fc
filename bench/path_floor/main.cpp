// The bare skeleton of the data path, to show what it can reach: warps copy device memory into a
// pinned ring, a thread adds a CRC and sends UDP batches over loopback, a thread checks them, and
// warps copy them into device memory. It has no headers, acknowledgements or keys.
#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <memory>
#include <random>
#include <stdexcept>
#include <string_view>

#include "kernels.hpp"
#include "network.hpp"

namespace wv::skeleton {
namespace {

constexpr std::uint64_t kRounds = 30'000;
constexpr std::uint64_t kWrites = std::uint64_t{512} * 512;
constexpr int kPingSize = 16;
constexpr std::array<Style, 5> kStyles{{{1, false}, {1, true}, {4, true}, {32, false}, {32, true}}};

void check(cudaError_t error) {
  if (error != cudaSuccess) {
    throw std::runtime_error(fmt::format("CUDA failed: {}", cudaGetErrorString(error)));
  }
}

/// Owns what the lanes of one measurement point to.
class Memory {
 public:
  template <class T>
  T* pinned(std::size_t count) {
    void* memory = nullptr;
    check(cudaHostAlloc(&memory, count * sizeof(T), cudaHostAllocMapped));
    std::memset(memory, 0, count * sizeof(T));
    return static_cast<T*>(blocks_.emplace_back(memory, cudaFreeHost).get());
  }

  void* device(std::size_t size) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, size));
    return blocks_.emplace_back(memory, cudaFree).get();
  }

 private:
  std::vector<std::unique_ptr<void, cudaError_t (*)(void*)>> blocks_;
};

Lane make_lane(Memory& memory, Style style, int payload) {
  constexpr int kSkew = 32 - kHeader;
  const int stride = kHeader + payload + kCrc;
  return {.style = style,
          .payload = payload,
          .stride = stride,
          .tx = memory.pinned<char>(kSlots * stride + kSkew) + kSkew,
          .rx = memory.pinned<char>(kSlots * stride + kSkew) + kSkew,
          .posted = memory.pinned<std::uint64_t>(kSlots),
          .sent = memory.pinned<std::uint64_t>(64),
          .landed = memory.pinned<std::uint64_t>(64),
          .moved = memory.pinned<std::uint64_t>(kSlots),
          .source = memory.device(kSpan * payload),
          .target = memory.device(kSpan * payload)};
}

using Launcher = void (*)(std::span<const Lane>, std::uint64_t);

double time_kernel(std::span<const Lane> lanes, Launcher launch, std::uint64_t count) {
  const auto start = std::chrono::steady_clock::now();
  launch(lanes, count);
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Runs a kernel over `queues` fresh lanes and returns its seconds, once the data is checked.
double measure(Style style, int queues, int payload, Launcher launch, std::uint64_t count) {
  std::vector<std::uint32_t> data(kSpan * payload / 4);
  std::ranges::generate(data, std::mt19937(queues));
  Memory memory;
  std::vector<Lane> lanes(queues);
  for (Lane& lane : lanes) {
    lane = make_lane(memory, style, payload);
    check(cudaMemcpy(lane.source, data.data(), kSpan * payload, cudaMemcpyHostToDevice));
    check(cudaMemset(lane.target, 0, kSpan * payload));
  }
  double seconds = 0;
  {
    const Network network(lanes);
    time_kernel(lanes, launch, 0);  // Loads the kernel.
    seconds = time_kernel(lanes, launch, count);
    if (network.saw_corruption()) throw std::runtime_error("a packet failed its CRC");
  }
  std::vector<std::uint32_t> arrived(data.size());
  for (const Lane& lane : lanes) {
    check(cudaMemcpy(arrived.data(), lane.target, kSpan * payload, cudaMemcpyDeviceToHost));
    if (arrived != data) throw std::runtime_error("wrong data arrived");
  }
  return seconds;
}

struct Options {
  bool json = false;
  bool quick = false;  ///< Only what first_step.py compares with.
};

bool is_wanted(const Options& options, Style style, int payload, int queues) {
  const bool crawls = style.run == 1 && !style.one_poller;  // Never the best, and takes seconds.
  return !options.quick || (!crawls && (payload == 64) == (queues == 1));
}

void run(const Options& options) {
  const double one_way_us =
      measure({1, true}, 2, kPingSize, launch_ping_pong, kRounds) / kRounds / 2 * 1e6;
  if (!options.json)
    fmt::print("kernel to kernel, {} B: {:.2f} us one way\n", kPingSize, one_way_us);
  std::vector<std::string> rows{fmt::format(
      R"({{"test": "write-lat", "size": {}, "queues": 1, "mean_us": {}}})", kPingSize, one_way_us)};
  for (const Style style : kStyles) {
    const std::string name =
        fmt::format("{} message(s) a fence, {}", style.run,
                    style.one_poller ? "one poller a block" : "every warp polls");
    if (!options.json) fmt::print("{}\n", name);
    for (const int payload : {64, 4096}) {
      for (const int queues : {1, 4, kMaxQueues}) {
        if (!is_wanted(options, style, payload, queues)) continue;
        const double seconds = measure(style, queues, payload, launch_writes, kWrites);
        const double mops = static_cast<double>(queues * kWrites) / seconds / 1e6;
        const double gb_per_s = mops * payload / 1e3;
        rows.push_back(fmt::format(R"({{"test": "write-bw", "size": {}, "queues": {}, )"
                                   R"("style": "{}", "gb_per_s": {}, "mops": {}}})",
                                   payload, queues, name, gb_per_s, mops));
        if (options.json) continue;
        fmt::print("  {:4} B x {} queue(s): {:6.2f} GB/s {:6.2f} M writes/s\n", payload, queues,
                   gb_per_s, mops);
      }
    }
  }
  if (options.json) fmt::print("{{\"results\": [\n  {}\n]}}\n", fmt::join(rows, ",\n  "));
}

Options parse(std::span<char*> arguments) {
  Options options;
  for (const std::string_view argument : arguments) {
    if (argument == "--json") {
      options.json = true;
    } else if (argument == "--quick") {
      options.quick = true;
    } else {
      throw std::runtime_error("usage: path_floor [--json] [--quick]");
    }
  }
  return options;
}

}  // namespace
}  // namespace wv::skeleton

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    wv::skeleton::run(wv::skeleton::parse({argv + 1, argv + argc}));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "path_floor: %s\n", error.what());
    return 1;
  }
}
