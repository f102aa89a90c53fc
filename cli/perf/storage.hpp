// The storage tests of `warpverbs perf`.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "perf/case.hpp"
#include "perf/flags.hpp"
#include "warpverbs/storage.hpp"

namespace wv::cli {

enum class StorageTest : std::uint8_t { read, write, random };
constexpr auto names_of(StorageTest /*unused*/) {
  return std::array{"storage-read", "storage-write", "storage-random"};
}

struct StorageResult {
  StorageTest test = StorageTest::read;
  From from = From::cpu;
  Place memory = Place::host;
  std::uint64_t size = 0;
  std::uint64_t requests = 0;
  double seconds = 0;
  IoRoute route = IoRoute::none;
  FileInfo file{};
  bool verified = false;

  double mops() const { return static_cast<double>(requests) / seconds / 1e6; }
  double gb_per_s() const { return mops() * static_cast<double>(size) / 1e3; }
};

/// Whether the test's name or any flag is one of storage's.
bool asks_for_storage(const PerfFlags& flags);
void run_storage_perf(const PerfFlags& flags);

/// Runs all its requests once.
struct StoragePass {
  std::function<void()> run;
  std::function<std::vector<IoResult>()> results;  ///< Of the last run.
};

/// From a kernel or a stream. The file and the requests must outlive it.
StoragePass make_gpu_pass(const File& file, From from, std::span<const IoRequest> requests);

}  // namespace wv::cli
