#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "base/text.hpp"
#include "sim/output.hpp"
#include "sim/values.hpp"

namespace wv::cli::simulator {
namespace {

struct Cell {
  std::string_view heading;
  std::string text;
};

std::string kibibytes(double bytes) { return fmt::format("{:.0f} KiB", bytes / 1024); }

std::vector<Cell> cells_of(const Study& study, const Run& run) {
  const sim::Report& report = run.report;
  std::vector<Cell> cells{
      {study.is_incast() ? "senders" : "endpoints", fmt::to_string(run.senders)},
      {"control", std::string(name(run.control))}};
  if (!study.is_incast()) {
    const std::chrono::duration<double> time(report.measured_until);
    cells.push_back({"time", base::format_duration(std::chrono::round<Duration>(time))});
  }
  cells.insert(cells.end(), {{"goodput", format_rate(report.goodput)},
                             {"link use", fmt::format("{:.1f}%", 100 * report.utilization)},
                             {"fairness", fmt::format("{:.3f}", report.fairness)},
                             {"mean queue", kibibytes(report.mean_queue)},
                             {"max queue", kibibytes(static_cast<double>(report.deepest_queue))},
                             {"pauses", fmt::to_string(report.measured_pauses)}});
  if (study.is_incast()) {
    cells.push_back({"all pauses", fmt::to_string(report.fabric.pauses)});
  } else {
    cells.push_back({"spine", base::format_size(report.fabric.spine_bytes)});
  }
  cells.insert(cells.end(), {{"drops", fmt::to_string(report.fabric.drops)},
                             {"resent", fmt::to_string(report.transport.retransmitted_packets)},
                             {"timeouts", fmt::to_string(report.transport.timeouts)}});
  return cells;
}

std::string footnote(const Study& study) {
  if (!study.is_incast()) {
    return fmt::format(
        "Goodput is payload from each endpoint; link use adds its framing.\n"
        "Connections open in rounds, {} at once for each endpoint.\n",
        study.all_to_all.rounds_at_once);
  }
  return fmt::format(
      "Goodput is payload; link use adds its framing. Measured for {} after a warm-up of {};\n"
      "the last four columns include the warm-up.\n",
      base::format_duration(study.incast.duration), base::format_duration(study.incast.warm_up));
}

}  // namespace

std::string headline(const Study& study) {
  const sim::FabricModel& fabric = study.runs.front().model.fabric;
  std::string text(name(study.scenario));
  if (!study.is_incast()) text += ", " + base::format_size(study.all_to_all.size) + " to each peer";
  text += ", ";
  if (fabric.topology.rails > 1) text += fmt::format("{} rails of ", fabric.topology.rails);
  text += format_rate(fabric.link_rate);
  if (fabric.bottleneck) text += " into " + format_rate(*fabric.bottleneck);
  text += fmt::format(
      ", MTU {}, ECN from {} to {}, PFC {}", fabric.mtu, base::format_size(fabric.marking.least),
      base::format_size(fabric.marking.most), fabric.flow_control.enabled ? "on" : "off");
  if (fabric.loss > 0) text += fmt::format(", {:g}% loss", 100 * fabric.loss);
  return text;
}

std::string format_table(const Study& study) {
  std::vector<std::vector<Cell>> rows{cells_of(study, study.runs.front())};
  for (Cell& cell : rows.front()) cell.text = cell.heading;
  for (const Run& run : study.runs) rows.push_back(cells_of(study, run));
  std::vector<std::size_t> widths(rows.front().size());
  for (const std::vector<Cell>& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], row[i].text.size());
  }
  std::string text = headline(study) + "\n\n";
  for (const std::vector<Cell>& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      text += fmt::format("{:>{}}", row[i].text, widths[i] + (i == 0 ? 0 : 2));
    }
    text += '\n';
  }
  return text + '\n' + footnote(study);
}

}  // namespace wv::cli::simulator
