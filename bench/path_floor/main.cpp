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
#include <ctime>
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
constexpr std::uint64_t kTrialWrites = kSpan;
constexpr int kLargest = 4096;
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

Lane make_lane(Memory& memory, int payload) {
  constexpr int kSkew = 32 - kHeader;
  const int stride = kHeader + payload + kCrc;
  return {.style = {},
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

struct Timing {
  double seconds = 0;
  double cpu_seconds = 0;
};

Timing time_kernel(std::span<const Lane> lanes, Launcher launch, std::uint64_t count) {
  const auto start = std::chrono::steady_clock::now();
  const std::clock_t cpu_start = std::clock();
  launch(lanes, count);
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
  return {std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
          static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC};
}

/// The lanes of one size, which serve any number of timings.
class Rig {
 public:
  Rig(std::span<const std::uint32_t> random, int queues, int payload)
      : data_(random.first(kSpan * payload / 4)), lanes_(queues) {
    for (Lane& lane : lanes_) {
      lane = make_lane(memory_, payload);
      check(cudaMemcpy(lane.source, data_.data(), data_.size_bytes(), cudaMemcpyHostToDevice));
    }
  }

  Timing time(Style style, Launcher launch, std::uint64_t count) {
    for (Lane& lane : lanes_) {
      lane.style = style;
      for (std::uint64_t slot = 0; slot < kSlots; ++slot) {
        lane.posted[slot] = 0;
        lane.moved[slot] = 0;
      }
      *lane.sent = 0;
      *lane.landed = 0;
      check(cudaMemset(lane.target, 0, data_.size_bytes()));
    }
    const Network network(lanes_);
    time_kernel(lanes_, launch, 0);  // Loads the kernel.
    const Timing timing = time_kernel(lanes_, launch, count);
    if (network.saw_corruption()) throw std::runtime_error("a packet failed its CRC");
    return timing;
  }

  /// The data of the last timing.
  void verify() const {
    std::vector<std::uint32_t> arrived(data_.size());
    for (const Lane& lane : lanes_) {
      check(cudaMemcpy(arrived.data(), lane.target, data_.size_bytes(), cudaMemcpyDeviceToHost));
      if (!std::ranges::equal(arrived, data_)) throw std::runtime_error("wrong data arrived");
    }
  }

 private:
  std::span<const std::uint32_t> data_;
  Memory memory_;
  std::vector<Lane> lanes_;
};

struct Options {
  bool json = false;
  bool quick = false;  ///< Every size, but only on 1 and 4 queues and in the best style.
};

/// The fastest in a short trial of each.
Style best_style(Rig& rig) {
  Style best;
  double least = 0;
  for (const Style style : kStyles) {
    if (style.run == 1 && !style.one_poller) continue;  // Never the best, and takes seconds.
    // The better of two, so that one disturbance does not rule a style out.
    const double seconds = std::min(rig.time(style, launch_writes, kTrialWrites).seconds,
                                    rig.time(style, launch_writes, kTrialWrites).seconds);
    if (least != 0 && seconds >= least) continue;
    best = style;
    least = seconds;
  }
  return best;
}

std::string latency_row(const Options& options, Rig& rig) {
  const Timing timing = rig.time({1, true}, launch_ping_pong, kRounds);
  rig.verify();
  const double one_way_us = timing.seconds / kRounds / 2 * 1e6;
  if (!options.json)
    fmt::print("kernel to kernel, {} B: {:.2f} us one way\n", kPingSize, one_way_us);
  return fmt::format(R"({{"test": "write-lat", "size": {}, "queues": 1, "mean_us": {}, )"
                     R"("seconds": {}, "cpu_seconds": {}}})",
                     kPingSize, one_way_us, timing.seconds, timing.cpu_seconds);
}

std::string bandwidth_row(const Options& options, Rig& rig, Style style, int queues, int payload) {
  const Timing timing = rig.time(style, launch_writes, kWrites);
  rig.verify();
  const std::string name =
      fmt::format("{} message(s) a fence, {}", style.run,
                  style.one_poller ? "one poller a block" : "every warp polls");
  const double mops = static_cast<double>(queues * kWrites) / timing.seconds / 1e6;
  const double gb_per_s = mops * payload / 1e3;
  if (!options.json) {
    fmt::print("{:4} B x {} queue(s): {:6.2f} GB/s {:6.2f} M writes/s, {}\n", payload, queues,
               gb_per_s, mops, name);
  }
  return fmt::format(R"({{"test": "write-bw", "size": {}, "queues": {}, "style": "{}", )"
                     R"("gb_per_s": {}, "mops": {}, "seconds": {}, "cpu_seconds": {}}})",
                     payload, queues, name, gb_per_s, mops, timing.seconds, timing.cpu_seconds);
}

void run(const Options& options) {
  std::vector<std::uint32_t> random(kSpan * kLargest / 4);
  std::ranges::generate(random, std::mt19937(std::random_device()()));
  std::vector<std::string> rows;
  {
    Rig rig(random, 2, kPingSize);
    rows.push_back(latency_row(options, rig));
  }
  for (const int queues : {1, 4, kMaxQueues}) {
    if (options.quick && queues == kMaxQueues) continue;
    for (int payload = 64; payload <= kLargest; payload *= options.quick ? 2 : 64) {
      Rig rig(random, queues, payload);
      if (options.quick) {
        rows.push_back(bandwidth_row(options, rig, best_style(rig), queues, payload));
        continue;
      }
      for (const Style style : kStyles)
        rows.push_back(bandwidth_row(options, rig, style, queues, payload));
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
