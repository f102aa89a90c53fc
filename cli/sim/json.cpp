#include <chrono>
#include <nlohmann/json.hpp>

#include "sim/output.hpp"

namespace wv::cli::simulator {
namespace {

using Json = nlohmann::ordered_json;

double gigabits(double bytes_per_second) { return bytes_per_second / sim::kGigabit; }
double microseconds(Duration time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

Json settings_json(const Study& study) {
  const auto& [fabric, transport] = study.runs.front().model;
  const sim::FlowControl& pfc = fabric.flow_control;
  Json settings{{"rails", fabric.topology.rails},
                {"hosts_per_leaf", fabric.topology.hosts_per_leaf},
                {"spines", fabric.topology.spines},
                {"link_gbit_per_s", gigabits(fabric.link_rate)},
                {"delay_us", microseconds(fabric.delay)},
                {"mtu", fabric.mtu},
                {"buffer", fabric.buffer},
                {"loss", fabric.loss},
                {"ecn_min", fabric.marking.least},
                {"ecn_max", fabric.marking.most},
                {"ecn_probability", fabric.marking.probability},
                {"ecn_at", kMarkingPlaces[fabric.marking.on_arrival ? 1 : 0]},
                {"pfc", pfc.enabled},
                {"pfc_threshold", pfc.threshold ? Json(*pfc.threshold) : Json()},
                {"pfc_headroom", pfc.enabled ? Json(sim::headroom_of(fabric)) : Json()},
                {"recovery", kRecoveries[transport.selective_repeat ? 0 : 1]},
                {"window", transport.window},
                {"burst_us", microseconds(transport.burst)},
                {"seed", fabric.seed}};
  if (study.is_incast()) {
    settings["bottleneck_gbit_per_s"] = gigabits(fabric.bottleneck.value_or(fabric.link_rate));
    settings["warm_up_us"] = microseconds(study.incast.warm_up);
    settings["duration_us"] = microseconds(study.incast.duration);
    settings["stagger_us"] = microseconds(study.incast.stagger);
    settings["receiver_pause_us"] = microseconds(study.incast.receiver_pause);
  } else {
    settings["size"] = study.all_to_all.size;
    settings["rounds_at_once"] = study.all_to_all.rounds_at_once;
  }
  return settings;
}

Json run_json(const Run& run) {
  const sim::Report& report = run.report;
  Json senders = Json::array();
  for (const double rate : report.sender_goodput) senders.push_back(gigabits(rate));
  return {{"hosts", run.model.fabric.topology.hosts},
          {"senders", run.senders},
          {"congestion_control", name(run.control)},
          {"measured_us", (report.measured_until - report.measured_from) * 1e6},
          {"capacity_gbit_per_s", gigabits(report.capacity)},
          {"goodput_gbit_per_s", gigabits(report.goodput)},
          {"link_use", report.utilization},
          {"fairness", report.fairness},
          {"mean_queue", report.mean_queue},
          {"max_queue", report.deepest_queue},
          {"pauses", report.measured_pauses},
          {"sender_gbit_per_s", senders},
          {"whole_run",
           {{"max_queue", report.deepest_queue_ever},
            {"pauses", report.fabric.pauses},
            {"drops", report.fabric.drops},
            {"random_losses", report.fabric.random_losses},
            {"marks", report.fabric.marks},
            {"spine_bytes", report.fabric.spine_bytes},
            {"packets", report.transport.packets},
            {"notifications", report.transport.notifications},
            {"retransmitted_packets", report.transport.retransmitted_packets},
            {"timeouts", report.transport.timeouts}}}};
}

}  // namespace

std::string format_json(const Study& study) {
  Json results = Json::array();
  for (const Run& run : study.runs) results.push_back(run_json(run));
  const Json all{{"version", WARPVERBS_VERSION},
                 {"scenario", name(study.scenario)},
                 {"settings", settings_json(study)},
                 {"results", results}};
  return all.dump(2) + '\n';
}

}  // namespace wv::cli::simulator
