// One row of two charts for each run. No text in it comes from the user.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "sim/output.hpp"

namespace wv::cli::simulator {
namespace {

constexpr double kPageWidth = 1080;
constexpr double kPageTop = 44;
constexpr double kRowHeight = 280;
constexpr double kChartWidth = 440;
constexpr double kChartHeight = 180;
constexpr std::size_t kMostSendersDrawn = 32;
constexpr auto kColours = std::to_array<std::string_view>(
    {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#8c6d31"});

struct Curve {
  std::vector<double> values;  ///< One for each sample.
  std::string_view colour;
};

/// 1, 2 or 5 times a power of ten, for at most six steps.
double tick_step(double range) {
  const double power = std::pow(10.0, std::floor(std::log10(range / 6)));
  for (const double factor : {1.0, 2.0, 5.0}) {
    if (range / (factor * power) <= 6) return factor * power;
  }
  return 10 * power;
}

std::string label(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\">{}</text>\n", x, y, anchor,
                     text);
}

std::string grid_line(double x1, double y1, double x2, double y2) {
  return fmt::format("<path d=\"M{:.1f} {:.1f}L{:.1f} {:.1f}\" stroke=\"#ddd\"/>\n", x1, y1, x2,
                     y2);
}

std::string chart(double left, std::string_view title, const sim::Report& report,
                  std::span<const Curve> curves) {
  double highest = 0;
  for (const Curve& curve : curves) highest = std::max(highest, std::ranges::max(curve.values));
  if (highest == 0) highest = 1;
  const double y_step = tick_step(highest);
  const double top = std::ceil(highest / y_step) * y_step;
  const auto x_of = [&](double seconds) { return seconds / report.measured_until * kChartWidth; };
  const auto y_of = [&](double value) { return (1 - value / top) * kChartHeight; };

  std::string svg = fmt::format("<g transform=\"translate({} 46)\">\n", left);
  svg += label(0, -9, "start", title);
  if (report.measured_from > 0) {
    svg += fmt::format("<rect width=\"{:.1f}\" height=\"{}\" fill=\"#f3f3f3\"/>\n",
                       x_of(report.measured_from), kChartHeight);
  }
  for (int tick = 0; tick <= std::lround(top / y_step); ++tick) {
    const double y = y_of(tick * y_step);
    svg += grid_line(0, y, kChartWidth, y) +
           label(-6, y + 4, "end", fmt::format("{:g}", tick * y_step));
  }
  const double x_step = tick_step(report.measured_until);
  for (int tick = 0; tick * x_step <= report.measured_until * 1.001; ++tick) {
    const double x = x_of(tick * x_step);
    svg += grid_line(x, 0, x, kChartHeight) +
           label(x, kChartHeight + 16, "middle", fmt::format("{:g}", tick * x_step * 1e3));
  }
  svg += label(kChartWidth / 2, kChartHeight + 33, "middle",
               report.measured_from > 0 ? "Time, ms (the warm-up is shaded)" : "Time, ms");
  for (const Curve& curve : curves) {
    svg += fmt::format(R"(<polyline fill="none" stroke="{}" points=")", curve.colour);
    for (std::size_t i = 0; i < curve.values.size(); ++i) {
      svg += fmt::format("{:.1f},{:.1f} ", x_of(report.samples[i].end), y_of(curve.values[i]));
    }
    svg += "\"/>\n";
  }
  return svg + "</g>\n";
}

/// Some or all of the senders, and then their sum or their mean.
std::vector<Curve> rate_curves(const sim::Report& report, bool sum) {
  const std::size_t senders = report.sender_goodput.size();
  const std::size_t stride = (senders + kMostSendersDrawn - 1) / kMostSendersDrawn;
  std::vector<Curve> curves;
  Curve all{std::vector<double>(report.samples.size()), "#000"};
  for (std::size_t sender = 0; sender < senders; ++sender) {
    Curve own{{}, kColours[curves.size() % kColours.size()]};
    double time = 0;
    std::uint64_t bytes = 0;
    for (const sim::Sample& sample : report.samples) {
      const double rate = static_cast<double>(sample.delivered[sender] - bytes) /
                          (sample.end - time) / sim::kGigabit;
      all.values[own.values.size()] += sum ? rate : rate / static_cast<double>(senders);
      own.values.push_back(rate);
      time = sample.end;
      bytes = sample.delivered[sender];
    }
    if (sender % stride == 0) curves.push_back(std::move(own));
  }
  curves.push_back(std::move(all));
  return curves;
}

std::string row_of(const Study& study, const Run& run) {
  const sim::Report& report = run.report;
  const std::vector<Curve> rates = rate_curves(report, study.is_incast());
  Curve queue{{}, kColours[0]};
  for (const sim::Sample& sample : report.samples) {
    queue.values.push_back(static_cast<double>(sample.deepest_queue) / 1024);
  }
  const std::size_t drawn = rates.size() - 1;
  const std::string whose = drawn == run.senders ? "each sender" : fmt::format("{} senders", drawn);
  return fmt::format(
             "<text x=\"70\" y=\"16\" font-weight=\"bold\">Senders: {}, congestion control: {}, "
             "link use: {:.1f}%, fairness: {:.3f}</text>\n",
             run.senders, name(run.control), 100 * report.utilization, report.fairness) +
         chart(70,
               fmt::format("Goodput, Gb/s: {}, and in black the {} of all", whose,
                           study.is_incast() ? "sum" : "mean"),
               report, rates) +
         chart(610, "Deepest switch queue, KiB", report, {&queue, 1});
}

}  // namespace

std::string format_svg(const Study& study) {
  std::string svg = fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" "
      "viewBox=\"0 0 {0} {1}\" font-family=\"DejaVu Sans, Arial, sans-serif\" font-size=\"12\">\n"
      "<title>{2}</title>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n"
      "<text x=\"70\" y=\"28\" font-size=\"15\">{2}</text>\n",
      kPageWidth, kPageTop + kRowHeight * static_cast<double>(study.runs.size()), headline(study));
  double top = kPageTop;
  for (const Run& run : study.runs) {
    svg += fmt::format("<g transform=\"translate(0 {})\">\n{}</g>\n", top, row_of(study, run));
    top += kRowHeight;
  }
  return svg + "</svg>\n";
}

}  // namespace wv::cli::simulator
