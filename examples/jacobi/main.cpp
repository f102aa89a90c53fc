// A 3-D Jacobi solver with a 26-neighbour halo exchange, in three forms, each checked against a
// serial solve.
#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include "common/flags.hpp"
#include "forms.hpp"

namespace {

constexpr const char* kUsage = R"(usage: mpirun -n RANKS --bind-to none jacobi [OPTION...]
  --form NAME  host, stream or kernel (default: each in turn)
  --size N     cells along an edge of each rank's cube (default: 16)
  --steps N    the most steps, rounded up to tens (default: 200)
  --walls      zero outside the grid; by default it wraps round, and each rank has 26 neighbours
  --no-check   skip the serial solve, which takes long for a large grid
  --compare    time the form (default: stream) against the host's, from size 4 up to --size
)";

struct Form {
  std::string name;
  Timing (*solve)(wv::World&, const Domain&);
};

struct Outcome {
  Solution solution;
  bool converged;
  double microseconds;  ///< For a step, on the slowest rank.
};

Outcome solve(wv::World& world, const Domain& domain, const Form& form) {
  domain.restart();
  const Timing timing = form.solve(world, domain);
  const double seconds = std::ranges::max(world.all_gather(timing.seconds));
  const Progress progress = domain.processor.download(domain.cells.progress)[0];
  return {{domain.solution(), progress.steps}, progress.converged, 1e6 * seconds / timing.steps};
}

void verify(wv::World& world, const Form& form, const Outcome& outcome, const Solution& expected) {
  if (outcome.solution != expected) {
    throw std::runtime_error("the " + form.name + " form is wrong on rank " +
                             std::to_string(world.rank()));
  }
  world.barrier();
}

void demonstrate(wv::World& world, Processor& processor, const Problem& problem,
                 const std::vector<Form>& forms, bool checks) {
  const Domain domain(processor, problem, world.rank());
  const Solution serial = checks ? solve_serially(problem, domain.cells.origin) : Solution();
  for (const Form& form : forms) {
    const Outcome outcome = solve(world, domain, form);
    if (checks) verify(world, form, outcome, serial);
    if (world.rank() != 0) continue;
    std::printf("%-6s %9.1f us a step; %s after %d steps; %s\n", form.name.c_str(),
                outcome.microseconds, outcome.converged ? "converged" : "stopped",
                outcome.solution.steps, checks ? "equals the serial result" : "not checked");
  }
}

/// The median time of each form's step. They take turns, and every result must equal the serial
/// one or, where that would take too long, the first.
std::array<double, 2> race(wv::World& world, const Domain& domain,
                           const std::array<Form, 2>& forms) {
  const double work = 1.0 * domain.cells.count() * world.size() * domain.problem.steps;
  Solution expected;
  if (work < 2e6) expected = solve_serially(domain.problem, domain.cells.origin);
  std::array<std::array<double, 3>, 2> times{};
  for (int repeat = 0; repeat < 3; ++repeat) {
    for (int i = 0; i < 2; ++i) {
      const Outcome outcome = solve(world, domain, forms[i]);
      if (expected.values.empty()) expected = outcome.solution;
      verify(world, forms[i], outcome, expected);
      times[i][repeat] = outcome.microseconds;
    }
  }
  for (auto& three : times) std::ranges::sort(three);
  return {times[0][1], times[1][1]};
}

struct Gain {
  int face_bytes;
  double ratio;
};

void say_where_it_ends(const std::vector<Gain>& gains, double least) {
  const auto end = std::ranges::find_if(gains, [&](Gain gain) { return gain.ratio < least; });
  if (end == gains.begin()) {
    std::printf("The gain is under %.1f even with the smallest faces.\n", least);
  } else {
    std::printf("The gain is %.1f or more up to faces of %d bytes%s.\n", least, end[-1].face_bytes,
                end == gains.end() ? ", the largest tried" : "");
  }
}

void compare(wv::World& world, Processor& processor, const Problem& largest,
             const std::array<Form, 2>& forms) {
  const bool prints = world.rank() == 0;
  if (prints) std::printf("size  face bytes    host us %7s us   gain\n", forms[1].name.c_str());
  std::vector<Gain> gains;
  for (int size = std::min(4, largest.size); size <= largest.size; size *= 2) {
    Problem problem = largest;
    problem.size = size;
    problem.tolerance = 0;
    if (size > 64) problem.steps = std::min(problem.steps, 2 * kStepsInRound);
    const auto [host, other] = race(world, Domain(processor, problem, world.rank()), forms);
    const auto [face, ratio] = gains.emplace_back(Gain{8 * size * size, host / other});
    if (prints) std::printf("%4d %11d %10.1f %10.1f %6.2f\n", size, face, host, other, ratio);
  }
  if (!prints) return;
  for (const double least : {1.5, 1.1}) say_where_it_ends(gains, least);
  std::printf("Every result was right.\n");
}

void run(Flags& flags) {
  Problem problem{};
  problem.size = flags.number("--size", 16, 1, 1024);
  problem.steps = flags.number("--steps", 200, 1, 10'000'000) + kStepsInRound - 1;
  problem.steps -= problem.steps % kStepsInRound;
  problem.walls = flags.has("--walls");
  problem.tolerance = 1e-6;
  const bool checks = !flags.has("--no-check");
  const bool compares = flags.has("--compare");
  const Form host{"host", solve_from_host};
  std::vector<Form> forms{host, {"stream", solve_from_stream}, {"kernel", solve_from_kernel}};
  const std::optional<std::string> name = flags.text("--form");
  if (name) std::erase_if(forms, [&](const Form& form) { return form.name != *name; });
  if (forms.empty()) throw std::invalid_argument("--form takes host, stream or kernel");
  flags.finish();

  wv::World world = wv::World::from_environment();
  int ranks = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks != world.size()) throw std::runtime_error("start it with its own MPI library's mpirun");
  if (checks && !compares && std::pow(problem.size, 3) * ranks > 1e9) {
    throw std::invalid_argument("the serial solve takes at most 10^9 cells; add --no-check");
  }
  Processor processor(world);
  MPI_Dims_create(ranks, 3, problem.ranks.data());
  if (world.rank() == 0) {
    std::printf("%d x %d x %d ranks, %s, %s%d^3 cells each\n", problem.ranks[0], problem.ranks[1],
                problem.ranks[2], problem.walls ? "within walls" : "wrapping round",
                compares ? "up to " : "", problem.size);
  }
  if (compares) return compare(world, processor, problem, {host, forms[name ? 0 : 1]});
  demonstrate(world, processor, problem, forms, checks);
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  Flags flags(argc, argv);
  if (flags.has("--help")) return std::fputs(kUsage, stdout) < 0 ? 1 : 0;
  MPI_Init(&argc, &argv);
  try {
    run(flags);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "jacobi: %s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
