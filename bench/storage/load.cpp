// Loads one file into GPU memory: with warpverbs, and with the pipelines that people make by hand.
// It prints a line of JSON for each way. bench/storage/compare.py runs it and gives the ratios.
#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <vector>

#include "base/fail.hpp"
#include "base/file_descriptor.hpp"
#include "base/system.hpp"
#include "common/cuda.hpp"
#include "common/flags.hpp"
#include "storage/pages.hpp"
#include "warpverbs/storage.hpp"

namespace {

using namespace wv;

constexpr std::size_t kMiB = 1U << 20;
constexpr std::size_t kPinnedBytes = 256 * kMiB;

struct Contender {
  std::string group;
  std::string name;
  std::function<void()> load;
  bool fills_gpu = true;
  std::vector<double> rates{};
};

class Bench {
 public:
  explicit Bench(const std::string& path)
      : path_(path),
        buffered_(::open(path.c_str(), O_RDONLY)),
        direct_(::open(path.c_str(), O_RDONLY | O_DIRECT)) {
    if (!buffered_) base::fail("cannot open {}: {}", path, base::error_text());
    size_ = static_cast<std::size_t>(::lseek(buffered_.get(), 0, SEEK_END));
    if (size_ == 0 || size_ % (8 * kMiB) != 0) base::fail("the file must be a multiple of 8 MiB");
    gpu_ = gpu_memory(size_);
    pageable_ = storage::map_pages(size_);
    expected_.resize(size_);
    read_fully(buffered_.get(), expected_.data(), size_, 0);
    // The peers get huge pages too, as our own buffers have.
    pinned_ = storage::map_pages(kPinnedBytes);
    if (!pageable_ || !pinned_) throw std::bad_alloc();
    ::madvise(pinned_.get(), kPinnedBytes, MADV_HUGEPAGE);
    std::memset(pinned_.get(), 0, kPinnedBytes);
    check(cudaHostRegister(pinned_.get(), kPinnedBytes, cudaHostRegisterDefault));
    registered_.reset(pinned_.get());
    for (int i = 0; i < 64; ++i) streams_.push_back(make_stream());
  }

  void cached(int repeats) {
    std::vector<Contender> all{{"plain", "pread, then cudaMemcpy", [this] { load_plainly(); }}};
    const unsigned cores = std::clamp(base::usable_cores(), 2U, 16U);
    for (const unsigned threads : {cores / 2, cores * 3 / 4, cores}) {
      for (const std::size_t mib : {1, 2, 4}) {
        all.push_back({"pipeline", fmt::format("{} threads, {} MiB", threads, mib),
                       [=, this] { load_by_hand(buffered_.get(), threads, mib * kMiB, true); }});
      }
    }
    add_ours(all, "ours", false);
    race(all, repeats, false);
  }

  /// The disk's rate is that of reads which go nowhere.
  void uncached(int repeats) {
    std::vector<Contender> all;
    for (const bool direct : {false, true}) {
      if (direct && !direct_) continue;
      for (const unsigned threads : {4, 32}) {
        const int file = direct ? direct_.get() : buffered_.get();
        all.push_back({"disk", fmt::format("{} threads{}", threads, direct ? ", O_DIRECT" : ""),
                       [=, this] { load_by_hand(file, threads, 2 * kMiB, false); }, false});
      }
      add_ours(all, direct ? "ours_direct" : "ours_uncached", direct);
    }
    race(all, repeats, true);
  }

 private:
  std::byte* gpu() const { return static_cast<std::byte*>(gpu_.get()); }

  static void read_fully(int file, std::byte* to, std::size_t size, std::size_t offset) {
    for (std::size_t done = 0; done < size;) {
      const ssize_t count =
          ::pread(file, to + done, size - done, static_cast<off_t>(offset + done));
      if (count <= 0) base::fail("cannot read the file: {}", base::error_text());
      done += static_cast<std::size_t>(count);
    }
  }

  void load_plainly() {
    read_fully(buffered_.get(), pageable_.get(), size_, 0);
    check(cudaMemcpy(gpu(), pageable_.get(), size_, cudaMemcpyHostToDevice));
    check(cudaDeviceSynchronize());
  }

  /// Each thread has a stream and two pinned buffers, and takes the next chunk that is left.
  void load_by_hand(int file, unsigned threads, std::size_t chunk, bool copies) {
    std::atomic<std::size_t> next = 0;
    const auto work = [&](unsigned thread) {
      for (unsigned turn = 0;; ++turn) {
        const std::size_t offset = next.fetch_add(chunk);
        if (offset >= size_) return;
        const unsigned buffer = 2 * thread + turn % 2;
        std::byte* staging = pinned_.get() + buffer * chunk;
        if (copies) check(cudaStreamSynchronize(streams_[buffer].get()));
        read_fully(file, staging, chunk, offset);
        if (!copies) continue;
        check(cudaMemcpyAsync(gpu() + offset, staging, chunk, cudaMemcpyHostToDevice,
                              streams_[buffer].get()));
      }
    };
    std::vector<std::future<void>> running;
    for (unsigned i = 0; i < threads; ++i)
      running.push_back(std::async(std::launch::async, work, i));
    for (auto& each : running) each.get();
    check(cudaDeviceSynchronize());
  }

  void add_ours(std::vector<Contender>& all, const char* group, bool direct) {
    const File file = storage_.open(path_, {.direct = direct});
    const IoResult first = file.read(gpu(), 4096, 0);
    fmt::print(stderr, "{}: by {}{}; {}\n", group, to_string(first.route),
               file.info().direct ? " with O_DIRECT" : "", file.info().reason);
    all.push_back({group, to_string(first.route), [this, file] {
                     const IoResult result = file.read(gpu(), size_, 0);
                     if (!result.ok()) throw Error(describe(result.status));
                   }});
  }

  /// They take turns. The first round is not timed, unless the cache is dropped, and is checked.
  void race(std::vector<Contender>& all, int repeats, bool drops_cache) {
    for (int round = drops_cache ? 1 : 0; round <= repeats; ++round) {
      for (Contender& each : all) {
        const bool checks = each.fills_gpu && each.rates.empty() && (round == 0 || drops_cache);
        if (checks) check(cudaMemset(gpu(), 0, size_));
        check(cudaDeviceSynchronize());
        if (drops_cache) ::posix_fadvise(buffered_.get(), 0, 0, POSIX_FADV_DONTNEED);
        const auto start = std::chrono::steady_clock::now();
        each.load();
        const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
        if (round != 0) each.rates.push_back(static_cast<double>(size_) / took.count() / 1e9);
        if (!checks) continue;
        check(cudaMemcpy(pageable_.get(), gpu(), size_, cudaMemcpyDeviceToHost));
        if (std::memcmp(pageable_.get(), expected_.data(), size_) != 0) {
          base::fail("{} loaded the wrong bytes", each.name);
        }
      }
    }
    for (Contender& each : all) {
      std::ranges::sort(each.rates);
      fmt::print(R"({{"group": "{}", "name": "{}", "gb_per_s": {:.3f}}})"
                 "\n",
                 each.group, each.name, each.rates[each.rates.size() / 2]);
    }
  }

  std::string path_;
  base::FileDescriptor buffered_;
  base::FileDescriptor direct_;
  std::size_t size_ = 0;
  Owned<void*> gpu_{nullptr, cudaFree};
  storage::Pages pageable_;
  storage::Pages pinned_;
  Owned<void*> registered_{nullptr, cudaHostUnregister};
  std::vector<std::byte> expected_;
  std::vector<Owned<cudaStream_t>> streams_;
  Storage storage_;
};

}  // namespace

int main(int argc, char** argv) {
  try {
    Flags flags(argc, argv);
    const std::optional<std::string> path = flags.text("--file");
    const int cached = flags.number("--cached", 7, 0, 1000);
    const int uncached = flags.number("--uncached", 3, 0, 1000);
    if (!path)
      throw Error("usage: storage_load --file PATH [--cached REPEATS] [--uncached REPEATS]");
    flags.finish();
    Bench bench(*path);
    if (cached != 0) bench.cached(cached);
    if (uncached != 0) bench.uncached(uncached);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "storage_load: %s\n", error.what());
    return 1;
  }
}
