#include "perf/result.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace wv::cli {
namespace {

std::string title(const Result& result) {
  const Case& spec = result.spec;
  const char* meaning = spec.is_bandwidth()   ? "totals over the queues"
                        : spec.is_ping_pong() ? "one way"
                                              : "round trip";
  return fmt::format("{}, {} memory, {} path, MTU {}, {} lane(s); {}; {}\n", name(spec.test),
                     spec.memory == Place::gpu ? "GPU" : "host", to_string(result.path), result.mtu,
                     result.lanes, meaning, result.verified ? "data verified" : "not verified");
}

std::string headings(const Case& spec) {
  const std::string from = name(spec.from);
  if (spec.is_bandwidth()) return fmt::format("{:>16}{:>15}", from + " GB/s", from + " Mop/s");
  return fmt::format("{:>18}{:>10}{:>10}", from + " mean us", "p50 us", "p99 us");
}

std::string cells(const Figures& figures) {
  if (figures.gb_per_s) {
    return fmt::format("{:16.3f}{:15.3f}", *figures.gb_per_s, figures.mops.value_or(0));
  }
  if (!figures.p50_us)
    return fmt::format("{:18.2f}{:>10}{:>10}", figures.mean_us.value_or(0), "-", "-");
  return fmt::format("{:18.2f}{:10.2f}{:10.2f}", figures.mean_us.value_or(0),
                     figures.p50_us.value_or(0), figures.p99_us.value_or(0));
}

/// A plan lists the posters innermost, so a row ends where the first poster comes round again.
std::size_t columns_of(std::span<const Result> results) {
  const auto next = std::find_if(results.begin() + 1, results.end(), [&](const Result& result) {
    return result.spec.from == results.front().spec.from;
  });
  return static_cast<std::size_t>(next - results.begin());
}

}  // namespace

std::string format_table(std::span<const Result> results) {
  const std::size_t columns = columns_of(results);
  std::string text = title(results.front());
  text += fmt::format("{:>10}{:>8}{:>12}{:>8}", "size", "queues", "operations", "signal");
  for (const Result& result : results.first(columns)) text += headings(result.spec);
  for (std::size_t index = 0; index < results.size(); ++index) {
    const Case& spec = results[index].spec;
    if (index % columns == 0) {
      text += fmt::format("\n{:>10}{:>8}{:>12}{:>8}", exact_size(spec.size), spec.queues,
                          spec.iterations * spec.batch, name(spec.signal));
    }
    text += cells(results[index].figures);
  }
  return text + '\n';
}

std::string summarise(const Figures& figures) {
  if (figures.gb_per_s) {
    return fmt::format("{:.3f} GB/s, {:.3f} Mop/s", *figures.gb_per_s, figures.mops.value_or(0));
  }
  if (!figures.p50_us) return fmt::format("mean {:.2f} us", figures.mean_us.value_or(0));
  return fmt::format("p50 {:.2f} us, p99 {:.2f} us", figures.p50_us.value_or(0),
                     figures.p99_us.value_or(0));
}

}  // namespace wv::cli
