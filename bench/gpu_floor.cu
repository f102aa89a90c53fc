// What a hand-over from a kernel to the CPU and back costs, through pinned words and with no
// protocol on top. With UDP's one way, it is the floor of a small write from kernel to kernel.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>

namespace {

using Word = volatile std::uint64_t;

constexpr int kRounds = 2000;
constexpr int kTimings = 5;
constexpr long long kStallCycles = 8'000'000'000;
constexpr double kStallSeconds = 5;

[[noreturn]] void fail(const char* why) {
  std::fprintf(stderr, "gpu_floor: %s\n", why);
  std::_Exit(1);
}

void check(cudaError_t error) {
  if (error != cudaSuccess) fail(cudaGetErrorString(error));
}

double seconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

__global__ void ping(Word* out, const Word* in, std::uint64_t first, std::uint64_t last) {
  for (std::uint64_t round = first; round <= last; ++round) {
    *out = round;
    for (const long long start = clock64(); *in < round;) {
      if (clock64() - start > kStallCycles) __trap();
    }
  }
}

/// Echoes one launch's rounds, and returns the seconds that they took.
double time_rounds(Word* out, Word* in) {
  const std::uint64_t last = *in + kRounds;
  const double start = seconds_on(CLOCK_MONOTONIC);
  ping<<<1, 1>>>(out, in, *in + 1, last);
  check(cudaGetLastError());
  for (std::uint64_t echoed = *in, polls = 1; echoed != last; ++polls) {
    if (const std::uint64_t seen = *out; seen != echoed) {
      *in = seen;
      echoed = seen;
    } else if (polls % (1U << 24) == 0 && seconds_on(CLOCK_MONOTONIC) - start > kStallSeconds) {
      fail("the kernel has stalled");
    }
  }
  check(cudaDeviceSynchronize());
  return seconds_on(CLOCK_MONOTONIC) - start;
}

int compare(const void* one, const void* other) {
  const double difference = *static_cast<const double*>(one) - *static_cast<const double*>(other);
  return static_cast<int>(difference > 0) - static_cast<int>(difference < 0);
}

}  // namespace

int main(int argc, char** argv) {
  const bool json = argc == 2 && std::strcmp(argv[1], "--json") == 0;
  if (argc > 1 && !json) fail("usage: gpu_floor [--json]");
  std::uint64_t* words = nullptr;
  check(cudaHostAlloc(&words, 4096, cudaHostAllocMapped));
  std::memset(words, 0, 4096);
  Word* out = words;
  Word* in = words + 64;
  time_rounds(out, in);  // Loads the kernel.

  double timings[kTimings];
  double seconds = 0;
  const double cpu_start = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
  for (double& timing : timings) {
    timing = time_rounds(out, in);
    seconds += timing;
  }
  const double cpu_seconds = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - cpu_start;
  std::qsort(timings, kTimings, sizeof timings[0], compare);
  const double round_trip_us = timings[kTimings / 2] / kRounds * 1e6;
  if (json) {
    std::printf(R"({"results": [{"mean_us": %g, "seconds": %g, "cpu_seconds": %g}]})"
                "\n",
                round_trip_us, seconds, cpu_seconds);
  } else {
    std::printf("kernel to CPU and back, pinned words: %.2f us\n", round_trip_us);
  }
  check(cudaFreeHost(words));
  return 0;
}
