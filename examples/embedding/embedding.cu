// A kernel gathers random rows of an embedding table that is larger than the memory it may use.
// It picks the rows itself, so no CPU could have fetched them beforehand. See README.md.
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "common/cuda.hpp"
#include "common/flags.hpp"
#include "warpverbs/gpus.hpp"
#include "warpverbs/storage.hpp"
#include "warpverbs/storage_device.hpp"

namespace {

namespace cg = cooperative_groups;

constexpr unsigned kColumns = 128;
constexpr unsigned kRowBytes = kColumns * sizeof(float);
constexpr unsigned kRowsInBag = 16;
constexpr unsigned kWarps = 8;

/// Small whole numbers, so that sums are exact in any order.
float cell(std::uint64_t row, unsigned column) {
  return static_cast<float>((row * 2654435761 + column * 40503) % 65521);
}

/// Stands for whatever a model computes to choose its rows.
__host__ __device__ std::uint64_t choose_row(unsigned bag, unsigned index, std::uint64_t rows) {
  return ((std::uint64_t{bag} * kRowsInBag + index + 1) * 0x9e37'79b9'7f4a'7c15 >> 16) % rows;
}

/// Each warp sums one bag of rows, which it reads straight into shared memory.
__global__ void __launch_bounds__(32 * kWarps)
    gather(wv::DeviceFile table, std::uint64_t rows, unsigned bags, float* sums,
           wv::IoResult* failure) {
  alignas(16) __shared__ float fetched[kWarps][kColumns];
  const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  float* row = fetched[warp.meta_group_rank()];
  for (unsigned bag = blockIdx.x * kWarps + warp.meta_group_rank(); bag < bags;
       bag += gridDim.x * kWarps) {
    for (unsigned index = 0; index < kRowsInBag; ++index) {
      const wv::IoResult result =
          table.read(warp, row, kRowBytes, choose_row(bag, index, rows) * kRowBytes);
      if (!result.ok()) {
        if (warp.thread_rank() == 0) failure->status = result.status;
        return;
      }
      for (unsigned column = warp.thread_rank(); column < kColumns; column += 32) {
        sums[bag * kColumns + column] += row[column];
      }
    }
  }
}

void require(wv::IoStatus status) {
  if (status != wv::IoStatus::ok) throw std::runtime_error(wv::describe(status));
}

/// The file has no name once it is open, so nothing is left behind.
wv::File make_table(const wv::Storage& storage, std::string path, bool direct) {
  path += "/warpverbs-embedding-XXXXXX";
  const int made = mkstemp(path.data());
  if (made < 0) throw std::runtime_error("cannot make " + path + "; give --folder another");
  close(made);
  const std::unique_ptr<const char, int (*)(const char*)> name(path.c_str(), unlink);
  return storage.open(path, {.mode = wv::FileMode::read_write, .direct = direct});
}

void fill(const wv::File& table, std::uint64_t rows) {
  constexpr unsigned kRowsAtOnce = (1U << 20) / kRowBytes;
  std::vector<float> cells(kRowsAtOnce * kColumns);
  for (std::uint64_t first = 0; first < rows; first += kRowsAtOnce) {
    for (unsigned i = 0; i < cells.size(); ++i) cells[i] = cell(first + i / kColumns, i % kColumns);
    require(table.write(cells.data(), kRowsAtOnce * kRowBytes, first * kRowBytes).status);
  }
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double gather_on_gpu(const wv::File& table, std::uint64_t rows, std::vector<float>& sums) {
  const Owned<void*> on_gpu = gpu_memory(sums.size() * sizeof(float));
  const Owned<void*> pinned = pinned_memory(sizeof(wv::IoResult));
  auto* failure = new (pinned.get()) wv::IoResult{0, wv::IoStatus::ok};
  const wv::DeviceFile handle = table.device();
  const auto start = std::chrono::steady_clock::now();
  gather<<<64, 32 * kWarps>>>(handle, rows, sums.size() / kColumns,
                              static_cast<float*>(on_gpu.get()), failure);
  check(cudaGetLastError());
  sleep_until_end_of(nullptr);
  const double seconds = seconds_since(start);
  require(failure->status);
  check(cudaMemcpy(sums.data(), on_gpu.get(), sums.size() * sizeof(float), cudaMemcpyDefault));
  return seconds;
}

/// The same with a batch for each bag.
double gather_on_cpu(const wv::Storage& storage, const wv::File& table, std::uint64_t rows,
                     std::vector<float>& sums) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<float> fetched(kRowsInBag * kColumns);
  std::vector<wv::IoRequest> requests(kRowsInBag);
  for (unsigned bag = 0; bag < sums.size() / kColumns; ++bag) {
    for (unsigned index = 0; index < kRowsInBag; ++index) {
      requests[index] = {&table, wv::IoKind::read, &fetched[index * kColumns], kRowBytes,
                         choose_row(bag, index, rows) * kRowBytes};
    }
    require(storage.submit(requests).wait());
    for (unsigned i = 0; i < fetched.size(); ++i) sums[bag * kColumns + i % kColumns] += fetched[i];
  }
  return seconds_since(start);
}

void check_sums(const std::vector<float>& sums, std::uint64_t rows) {
  for (unsigned i = 0; i < sums.size(); ++i) {
    float expected = 0;
    for (unsigned index = 0; index < kRowsInBag; ++index) {
      expected += cell(choose_row(i / kColumns, index, rows), i % kColumns);
    }
    if (sums[i] != expected)
      throw std::runtime_error("bag " + std::to_string(i / kColumns) + " is wrong");
  }
}

void run(Flags flags) {
  if (flags.has("--help")) {
    std::puts("usage: embedding [--table-mib N] [--memory-mib N] [--folder PATH] [--direct]");
    return;
  }
  const int table_mib = flags.number("--table-mib", 1024, 2, 1 << 24);
  const int memory_mib =
      flags.number("--memory-mib", std::min(8, table_mib - 1), 1, std::min(table_mib - 1, 4096));
  const std::string folder = flags.text("--folder").value_or("/tmp");
  const bool direct = flags.has("--direct");
  flags.finish();

  const std::uint64_t rows = (std::uint64_t{1} << 20) * table_mib / kRowBytes;
  const wv::Storage storage;
  const wv::File table = make_table(storage, folder, direct);
  fill(table, rows);
  std::vector<float> sums((std::size_t{1} << 20) * memory_mib / sizeof(float));
  const std::string why_not = wv::survey_gpus().why_none;
  if (!why_not.empty()) std::printf("No usable GPU, so the CPU will do it: %s\n", why_not.c_str());
  const double seconds = why_not.empty() ? gather_on_gpu(table, rows, sums)
                                         : gather_on_cpu(storage, table, rows, sums);
  check_sums(sums, rows);
  const std::size_t gathered = sums.size() / kColumns * kRowsInBag;
  std::printf(
      "Gathered %zu rows of a %d MiB table into %d MiB, by %s, at %.2f million a second. Every sum "
      "is right.\n",
      gathered, table_mib, memory_mib, wv::to_string(table.info().route),
      static_cast<double>(gathered) / seconds / 1e6);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run(Flags(argc, argv));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "embedding: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
