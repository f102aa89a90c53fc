#include <fmt/format.h>

#include <chrono>
#include <cstdio>
#include <fstream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "sim/flags.hpp"
#include "sim/output.hpp"
#include "sim/study.hpp"

namespace wv::cli {
namespace simulator {
namespace {

void run_all(Study& study) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds kReportEvery(5);
  double all = 0;
  for (const Run& run : study.runs) all += run.packets;
  double done = 0;
  Clock::time_point next_report = Clock::now() + kReportEvery;
  for (Run& run : study.runs) {
    const sim::Progress progress = [&](double share) {
      if (Clock::now() < next_report) return;
      next_report = Clock::now() + kReportEvery;
      fmt::print(stderr, "warpverbs: {:.0f}% simulated\n",
                 100 * (done + share * run.packets) / all);
    };
    run.report = study.is_incast() ? sim::simulate(run.model, study.incast, progress)
                                   : sim::simulate(run.model, study.all_to_all, progress);
    done += run.packets;
  }
}

void write_plot(const std::string& path, const std::string& text, std::ios::openmode mode) {
  std::ofstream file(path, mode);
  if (!(file << text).flush()) {
    base::fail("--svg: cannot write {}: {}; choose another file", base::quote(path),
               base::error_text());
  }
}

}  // namespace
}  // namespace simulator

void run_sim(const SimFlags& flags) {
  simulator::Study study = simulator::plan_study(flags);
  // A bad path is refused before a long run, and an earlier plot lasts until there is a new one.
  if (flags.svg) simulator::write_plot(*flags.svg, "", std::ios::app);
  simulator::run_all(study);
  fmt::print("{}", flags.json ? format_json(study) : format_table(study));
  if (flags.svg) simulator::write_plot(*flags.svg, format_svg(study), std::ios::trunc);
}

}  // namespace wv::cli
