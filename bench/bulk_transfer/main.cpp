// Times one large transfer, or an all-reduce, from GPU memory to GPU memory between two processes.
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "common/flags.hpp"
#include "contenders.hpp"
#include "ranks/ranks.hpp"
#include "warpverbs/pages.hpp"

namespace {

constexpr const char* kUsage = R"(usage: mpirun -n 2 --bind-to none bulk_transfer OPTION...

Both ranks use the first GPU, so start CUDA MPS first. All traffic stays on loopback. It checks
every timed transfer and prints JSON. Name one or more contenders:
  --queues N,...  warpverbs, through a group of each of these numbers of queues
  --chunks N,...  Open MPI on TCP, staged in chunks of each of these numbers of MiB
  --nccl          NCCL's send and receive
  --all-reduce    NCCL's all-reduce
Other options:
  --verbs         NCCL uses wv0 in place of sockets; each rank needs `warpverbs run`
  --mib N         the size of a transfer (default: 256)
  --rounds N      timed transfers of each contender (default: 5)
)";

constexpr std::size_t kMib = std::size_t{1} << 20;
constexpr int kUntimedRounds = 2;

std::vector<int> numbers(Flags& flags, const std::string& name, int most) {
  std::vector<int> list;
  const std::optional<std::string> text = flags.text(name);
  for (std::size_t start = 0; text && start <= text->size();) {
    const std::size_t end = std::min(text->find(',', start), text->size());
    list.push_back(Flags::parse_number(name, text->substr(start, end - start), 1, most));
    start = end + 1;
  }
  return list;
}

struct Options {
  explicit Options(Flags& flags)
      : queues(numbers(flags, "--queues", wv::kMaxGroupQueues)),
        chunks(numbers(flags, "--chunks", 1024)),
        nccl(flags.has("--nccl")),
        all_reduce(flags.has("--all-reduce")),
        network(flags.has("--verbs") ? NcclNetwork::verbs : NcclNetwork::sockets),
        size(flags.number("--mib", 256, 1, 2048) * kMib),
        rounds(flags.number("--rounds", 5, 1, 1000)) {
    flags.finish();
    if (queues.empty() && chunks.empty() && !nccl && !all_reduce) {
      throw std::invalid_argument("name a contender; see --help");
    }
  }

  std::vector<int> queues;
  std::vector<int> chunks;
  bool nccl;
  bool all_reduce;
  NcclNetwork network;
  std::size_t size;
  int rounds;
};

/// No two words of a source are equal, and the ranks' sources differ.
std::uint32_t source_word(int rank, std::size_t index) {
  return static_cast<std::uint32_t>((index + 1) * (rank == 0 ? 2654435761U : 2246822519U));
}

/// The busier rank's share of a core while its application sleeps.
double idle_cores() {
  usleep(50'000);  // For the lanes to stop spinning.
  const double start = milliseconds(CLOCK_MONOTONIC);
  const double cpu_start = milliseconds(CLOCK_PROCESS_CPUTIME_ID);
  usleep(250'000);
  const double cpu = milliseconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_start;
  return greatest(cpu / (milliseconds(CLOCK_MONOTONIC) - start));
}

class Bench {
 public:
  Bench(const Options& options, int rank)
      : options_(options), buffers_{rank, options.size, options.rounds}, words_(options.size / 4) {
    for (std::size_t i = 0; i < words_.size(); ++i) words_[i] = source_word(rank, i);
    copy(buffers_.at(0), words_.data(), options.size);
  }

  std::string run() {
    for (std::size_t i = 0; i < words_.size(); ++i) words_[i] = source_word(kSender, i);
    for (const int queues : options_.queues) {
      begin_row("warpverbs");
      const std::unique_ptr<Contender> group = queue_group(buffers_, queues);
      const std::string figures = time(*group, false);
      end_row(figures + field("queues", queues) + field("idle_cores", idle_cores()));
    }
    for (const int chunk : options_.chunks) {
      begin_row("mpi");
      end_row(time(*staged_mpi(buffers_, chunk * kMib), false) + field("chunk_mib", chunk));
    }
    const std::string version = options_.nccl || options_.all_reduce ? run_nccl() : "";
    return R"({"nccl": ")" + version + R"(", "results": [)" + rows_ + "]}";
  }

 private:
  /// Returns its version, or nothing if it is absent.
  std::string run_nccl() {
    const Nccl nccl(buffers_.rank);
    if (!nccl.why_absent().empty()) {
      std::fprintf(stderr, "bulk_transfer: NCCL is skipped: %s\n", nccl.why_absent().c_str());
      return "";
    }
    if (options_.nccl) {
      begin_row("nccl");
      end_row(time(*nccl_send(buffers_, nccl), false));
    }
    if (options_.all_reduce) {
      for (std::size_t i = 0; i < words_.size(); ++i) words_[i] += source_word(1 - kSender, i);
      begin_row("all-reduce");
      end_row(time(*nccl_all_reduce(buffers_, nccl), true));
    }
    return nccl.version();
  }

  void settle() const { check(cudaStreamSynchronize(buffers_.stream.get())); }

  void copy(void* to, const void* from, std::size_t size) const {
    check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, buffers_.stream.get()));
    settle();
  }

  /// From there to the end.
  void clear(std::size_t offset) const {
    check(
        cudaMemsetAsync(buffers_.at(offset), 0, buffers_.bytes() - offset, buffers_.stream.get()));
    settle();
  }

  /// Seconds from the first rank's start to the last rank's end, on the clock that they share.
  double transfer(Contender& contender, int target) const {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = milliseconds(CLOCK_MONOTONIC);
    contender.enqueue(target);
    settle();
    const double end = milliseconds(CLOCK_MONOTONIC);
    contender.check_status();
    const double last_end = greatest(end);
    return (last_end + greatest(-start)) / 1e3;
  }

  std::string time(Contender& contender, bool fills_both) const {
    for (int round = 0; round < kUntimedRounds; ++round) transfer(contender, 0);
    clear(buffers_.target(0));
    std::string seconds;
    MPI_Barrier(MPI_COMM_WORLD);
    const double cpu_start = milliseconds(CLOCK_PROCESS_CPUTIME_ID);
    for (int round = 0; round < options_.rounds; ++round) {
      seconds += (round == 0 ? "" : ", ") + std::to_string(transfer(contender, round));
    }
    const double cpu = total(milliseconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_start);
    if (fills_both || buffers_.rank != kSender) verify();
    MPI_Barrier(MPI_COMM_WORLD);
    return field("size", options_.size) + R"(, "seconds": [)" + seconds + "]" +
           field("cpu_seconds", cpu / 1e3);
  }

  void verify() const {
    const auto* expected = reinterpret_cast<const std::byte*>(words_.data());
    for (int round = 0; round < options_.rounds; ++round) {
      for (std::size_t offset = 0; offset < options_.size; offset += kMib) {
        copy(arrived_.get(), buffers_.at(buffers_.target(round) + offset), kMib);
        if (std::memcmp(arrived_.get(), expected + offset, kMib) == 0) continue;
        throw std::runtime_error(name_ + ": wrong data arrived in MiB " +
                                 std::to_string(offset / kMib) + " of round " +
                                 std::to_string(round));
      }
    }
  }

  template <class Number>
  static std::string field(const std::string& name, Number value) {
    return ", \"" + name + "\": " + std::to_string(value);
  }

  void begin_row(const char* name) {
    name_ = name;
    clear(buffers_.signal());
  }

  void end_row(const std::string& fields) {
    rows_ += (rows_.empty() ? R"({"name": ")" : R"(, {"name": ")") + name_ + '"' + fields + '}';
  }

  const Options& options_;
  Buffers buffers_;
  std::vector<std::uint32_t> words_;  ///< What a target should hold.
  Owned<void*> arrived_ = pinned_memory(kMib);
  std::string name_;  ///< Of the contender that is running.
  std::string rows_;
};

}  // namespace

int main(int argc, char** argv) {
  try {
    Flags flags(argc, argv);
    if (flags.has("--help")) return std::fputs(kUsage, stdout) < 0 ? 1 : 0;
    const Options options(flags);
    const int rank = join_ranks(options.network);
    const std::string report = Bench(options, rank).run();
    if (rank == 0) std::puts(report.c_str());
    std::fflush(stdout);
    MPI_Finalize();
    return 0;
  } catch (const std::exception& error) {
    return abort_ranks("bulk_transfer", error.what());
  }
}
