// Times "a kernel, then an exchange with a peer" for warpverbs, NCCL and host-staged Open MPI.
#include <fmt/core.h>
#include <sched.h>

#include <cstdio>

#include "common/flags.hpp"
#include "exchanges.hpp"
#include "ranks/ranks.hpp"
#include "report.hpp"
#include "warpverbs/gpus.hpp"

namespace {

constexpr const char* kUsage = R"(usage: mpirun -n 2 --bind-to none stream_step [OPTION...]

Both ranks use the first GPU, so start CUDA MPS first. All traffic stays on loopback.
  --hundreds N  hundreds of steps in one timing (default: 10)
  --repeats N   timings of each row (default: 3)
  --only TEXT   only the rows whose names contain it, or "asleep"
  --small       only the rows of 64 B
  --json        print JSON in place of the table
  --verbose     print each timing as it ends
)";

constexpr int kStepsInGraph = 100;
/// Enough for every contender to have been once round its rings, whose pages are new at first.
constexpr int kUntimedHundreds = 21;

struct Options {
  explicit Options(Flags& flags)
      : hundreds(flags.number("--hundreds", 10, 1, 100'000)),
        repeats(flags.number("--repeats", 3, 1, 1000)),
        only(flags.text("--only").value_or("")),
        small(flags.has("--small")),
        json(flags.has("--json")),
        verbose(flags.has("--verbose")) {
    flags.finish();
  }
  bool wants(const std::string& name) const { return name.find(only) != std::string::npos; }

  int hundreds;
  int repeats;
  std::string only;
  bool small;
  bool json;
  bool verbose;
};

class Bench {
 public:
  Bench(const Options& options, int rank) : options_(options), relay_(rank) {}

  Report run() {
    plan();
    for (int repeat = 0; repeat < options_.repeats; ++repeat) {
      for (Row& row : report_.rows) time(row);
    }
    if (options_.wants("asleep")) sleep_through_graphs();
    return report_;
  }

 private:
  void plan() {
    for (const std::size_t size : {kSmall, kLarge}) {
      if (options_.small && size != kSmall) continue;
      add_contenders(size, false);
      if (Relay::can_launch_early()) add_contenders(size, true);
    }
    if (report_.rows.empty() && !nccl_ && !options_.wants("asleep")) {
      throw std::invalid_argument("no row's name contains '" + options_.only + "'");
    }
    cpu_set_t cores{};
    sched_getaffinity(0, sizeof cores, &cores);
    report_.setting = fmt::format("{}, {} cores, {} x {} steps", wv::survey_gpus().gpus.at(0).name,
                                  CPU_COUNT(&cores), options_.repeats, 100 * options_.hundreds);
    if (!nccl_) return;
    report_.setting += nccl_->why_absent().empty() ? ", NCCL " + nccl_->version()
                                                   : ", NCCL skipped: " + nccl_->why_absent();
  }

  void add_contenders(std::size_t size, bool early) {
    for (int queues = 1; queues <= (size == kSmall ? 1 : 4); queues *= 2) {
      for (const bool graph : {false, true})
        add({Contender::warpverbs, size, early, queues, graph});
    }
    for (const bool graph : {false, true}) add({Contender::nccl, size, early, 0, graph});
    add({Contender::mpi, size, early});
  }

  void add(const Row& row) {
    if (!options_.wants(row.name())) return;
    if (row.contender == Contender::nccl) {
      if (!nccl_) nccl_.emplace(relay_.rank());
      if (!nccl_->why_absent().empty()) return;
    }
    report_.rows.push_back(row);
  }

  std::unique_ptr<Exchange> make(const Row& row) const {
    relay_.reset(row.size);
    MPI_Barrier(MPI_COMM_WORLD);
    if (row.contender == Contender::nccl) return nccl_exchange(*nccl_, relay_, row.size);
    if (row.contender == Contender::mpi) return staged_mpi_exchange(relay_, row.size);
    return warpverbs_exchange(relay_, row.size, row.queues);
  }

  void enqueue(Exchange& exchange, const Row& row, int steps) const {
    for (int step = 0; step < steps; ++step) {
      relay_.add_one(step % 2, row.size, row.early);
      exchange.enqueue(step % 2);
    }
  }

  void settle() const {
    check(cudaStreamSynchronize(relay_.stream()));
    MPI_Barrier(MPI_COMM_WORLD);
  }

  /// The first steps load the kernels and make NCCL's connections, outside any capture.
  int warm_up(Exchange& exchange, const Row& row) const {
    settle();
    enqueue(exchange, row, 20);
    settle();
    return 20;
  }

  void time(Row& row) {
    const std::unique_ptr<Exchange> exchange = make(row);
    const int first = warm_up(*exchange, row);
    const auto direct = [&] { enqueue(*exchange, row, kStepsInGraph); };
    Owned<cudaGraphExec_t> graph(nullptr, nullptr);
    if (row.graph) graph = capture(relay_.stream(), direct);
    const auto hundred = [&] {
      row.graph ? check(cudaGraphLaunch(graph.get(), relay_.stream())) : direct();
    };
    settle();
    for (int i = 0; i < kUntimedHundreds; ++i) hundred();
    settle();
    const double start = milliseconds(CLOCK_MONOTONIC);
    const double cpu_start = milliseconds(CLOCK_PROCESS_CPUTIME_ID);
    for (int i = 0; i < options_.hundreds; ++i) hundred();
    check(cudaStreamSynchronize(relay_.stream()));
    const double own = milliseconds(CLOCK_MONOTONIC) - start;
    const double cpu = milliseconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_start;
    const double taken = greatest(own);
    row.cores += total(cpu) / taken / options_.repeats;
    row.microseconds.push_back(1e3 * taken / (kStepsInGraph * options_.hundreds));
    if (options_.verbose && relay_.rank() == 0) {
      fmt::print(stderr, "{:>6}  {:<31} {:>8.2f} us  {}\n", row.size, row.name(),
                 row.microseconds.back(), exchange->remark());
    }
    verify(*exchange, row, first + kStepsInGraph * (options_.hundreds + kUntimedHundreds));
  }

  void sleep_through_graphs() {
    constexpr int kLaunches = 10;
    constexpr int kSteps = 10'000;
    const Row row{Contender::warpverbs, kSmall, false, 1, true};
    const std::unique_ptr<Exchange> exchange = make(row);
    const int first = warm_up(*exchange, row);
    const auto graph =
        capture(relay_.stream(), [&] { enqueue(*exchange, row, kSteps / kLaunches); });
    settle();

    const double start = milliseconds(CLOCK_MONOTONIC);
    const double process_start = milliseconds(CLOCK_PROCESS_CPUTIME_ID);
    const double thread_start = milliseconds(CLOCK_THREAD_CPUTIME_ID);
    for (int i = 0; i < kLaunches; ++i) check(cudaGraphLaunch(graph.get(), relay_.stream()));
    const double launching = milliseconds(CLOCK_THREAD_CPUTIME_ID) - thread_start;
    sleep_until_end_of(relay_.stream());
    const double thread = milliseconds(CLOCK_THREAD_CPUTIME_ID) - thread_start;
    const double process = milliseconds(CLOCK_PROCESS_CPUTIME_ID) - process_start;
    const double wall = milliseconds(CLOCK_MONOTONIC) - start;

    report_.asleep = Asleep{kSteps, greatest(wall), greatest(launching),
                            greatest(thread - launching), greatest(process - thread)};
    verify(*exchange, row, first + kSteps);
  }

  /// Collective, so neither rank closes its queues while the other still needs them.
  void verify(const Exchange& exchange, const Row& row, int steps) {
    std::string fault = exchange.fault();
    if (fault.empty()) fault = relay_.fault(row.size, steps);
    if (!fault.empty()) {
      fmt::print(stderr, "rank {}, {} bytes, {}: {}\n", relay_.rank(), row.size, row.name(), fault);
    }
    if (greatest(fault.empty() ? 0 : 1) != 0) report_.verified = false;
  }

  const Options& options_;
  Relay relay_;
  std::optional<Nccl> nccl_;
  Report report_;
};

int run(const Options& options) {
  const int rank = join_ranks(NcclNetwork::sockets);
  const Report report = Bench(options, rank).run();
  if (rank == 0) fmt::print("{}", options.json ? report.json() : report.table());
  std::fflush(stdout);
  return report.verified ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    Flags flags(argc, argv);
    if (flags.has("--help")) return std::fputs(kUsage, stdout) < 0 ? 1 : 0;
    const int status = run(Options(flags));
    MPI_Finalize();
    return status;
  } catch (const std::exception& error) {
    return abort_ranks("stream_step", error.what());
  }
}
