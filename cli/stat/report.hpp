// A process between two samples, and the forms in which it is printed.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "stat/processes.hpp"

namespace wv::cli {

/// How fast one NIC's counters rose since an earlier sample.
class Rates {
 public:
  /// `name` is the NIC's key in both, which must outlive this.
  Rates(const ProcessSample& before, const ProcessSample& after, const std::string& name);

  /// These give nothing for a NIC that is newer than `before`.
  std::optional<double> seconds() const;
  std::optional<double> per_second(const nic::QueueSample& queue,
                                   std::uint64_t QueueCounters::*counter) const;

 private:
  const nic::NicSample* before_ = nullptr;
  double seconds_ = 0;
};

/// Valid UTF-8 that cannot steer a terminal: any other byte becomes `\xNN`.
std::string printable(std::string_view text);

std::string processes_table(std::span<const ProcessEntry> processes);
std::string stat_table(const ProcessSample& before, const ProcessSample& after);
std::string stat_prometheus(std::span<const ProcessSample> processes);

}  // namespace wv::cli
