// Prometheus's text format, version 0.0.4.
#include <fmt/format.h>

#include <vector>

#include "nic/counter_names.hpp"
#include "stat/report.hpp"

namespace wv::cli {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format(",{}=\"", name);
  for (const char letter : printable(value)) {
    if (letter == '\\' || letter == '"') text += '\\';
    text += letter;
  }
  return text + '"';
}

template <class Sample>
struct Labelled {
  std::string labels;
  const Sample* sample;
};

/// A metric's lines must be together, so each goes over all the samples.
template <class Sample, class Value>
std::string metric(const std::string& name, std::string_view help,
                   const std::vector<Labelled<Sample>>& all, Value value) {
  if (all.empty()) return {};
  std::string text = fmt::format("# HELP warpverbs_{0} {1}.\n# TYPE warpverbs_{0} {2}\n", name,
                                 help, name.ends_with("_total") ? "counter" : "gauge");
  for (const Labelled<Sample>& each : all) {
    text += fmt::format("warpverbs_{}{{{}}} {}\n", name, each.labels, value(*each.sample));
  }
  return text;
}

template <class Sample, class Names>
std::string counter_metrics(std::string_view owner, const Names& names,
                            const std::vector<Labelled<Sample>>& all) {
  std::string text;
  for (const auto& counter : names) {
    text += metric(fmt::format("{}_{}_total", owner, counter.name), counter.meaning, all,
                   [&counter](const Sample& sample) { return sample.counters.*counter.field; });
  }
  return text;
}

}  // namespace

std::string stat_prometheus(std::span<const ProcessSample> processes) {
  std::vector<Labelled<nic::NicSample>> nics;
  std::vector<Labelled<nic::QueueSample>> queues;
  std::vector<Labelled<nic::WaitSample>> waits;
  const auto add_waits = [&waits](const std::string& labels,
                                  const std::vector<nic::WaitSample>& all) {
    for (const nic::WaitSample& wait : all) {
      if (wait.status != "pending") continue;
      waits.push_back({labels + label("waiter", wait.waiter) + label("kind", wait.kind), &wait});
    }
  };
  for (const ProcessSample& process : processes) {
    std::map<std::string, int> uses;  // NICs on the verbs path can share a device's port.
    for (const auto& [name, nic] : process.nics) {
      const int use = ++uses[nic.address];
      const std::string of_nic =
          fmt::format("pid=\"{}\"", process.pid) + label("command", process.command) +
          label("nic", use == 1 ? nic.address : fmt::format("{}#{}", nic.address, use));
      nics.push_back({of_nic, &nic});
      add_waits(of_nic, nic.waits);
      for (const nic::QueueSample& queue : nic.queues) {
        queues.push_back({of_nic + label("queue", fmt::format("{:#08x}", queue.number)) +
                              label("name", queue.name) + label("path", queue.path) +
                              label("peer", queue.peer),
                          &queue});
        add_waits(queues.back().labels, queue.waits);
      }
    }
  }
  return counter_metrics("nic", nic::kNicCounterNames, nics) +
         metric("queue_ok", "1 while the queue is connected and has not failed", queues,
                [](const nic::QueueSample& queue) { return queue.status == "ok" ? 1 : 0; }) +
         counter_metrics("queue", nic::kQueueCounterNames, queues) +
         metric("pending_wait_seconds", "How long the oldest wait has been going on", waits,
                [](const nic::WaitSample& wait) {
                  return static_cast<double>(wait.nanoseconds) / 1e9;
                });
}

}  // namespace wv::cli
