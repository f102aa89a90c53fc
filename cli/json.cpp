#include "json.hpp"

#include <nlohmann/json.hpp>

#include "nic/counter_names.hpp"
#include "stat/report.hpp"

namespace wv::cli {
namespace {

using Json = nlohmann::ordered_json;

template <class T>
Json only_if(bool applies, const T& value) {
  return applies ? Json(value) : Json();
}

Json or_null(const std::optional<double>& figure) { return figure ? Json(*figure) : Json(); }

/// Names come from the system and need not be valid UTF-8.
std::string text_of(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

Json machine_json(const Machine& machine) {
  const GpuSurvey& cuda = machine.cuda;
  Json gpus = Json::array();
  for (const GpuInfo& gpu : cuda.gpus) {
    gpus.push_back({{"ordinal", gpu.ordinal},
                    {"name", gpu.name},
                    {"pci_bus_id", gpu.pci_bus_id},
                    {"compute_capability", gpu.compute_capability},
                    {"memory", gpu.memory},
                    {"usable", gpu.usable}});
  }
  return {{"version", WARPVERBS_VERSION},
          {"host", machine.host},
          {"system", machine.system},
          {"cpu", machine.cpu},
          {"cores", machine.cores},
          {"rmem_max", only_if(machine.rmem_max != 0, machine.rmem_max)},
          {"gpus", gpus},
          {"cuda_driver", only_if(cuda.driver_version != 0, cuda.driver_version)},
          {"mps", machine.mps},
          {"why_no_gpu", only_if(!cuda.why_none.empty(), cuda.why_none)}};
}

Json result_json(const Result& result) {
  const Case& spec = result.spec;
  const Figures& figures = result.figures;
  const bool kernel = spec.from == From::kernel;
  return {{"test", name(spec.test)},
          {"path", to_string(result.path)},
          {"size", spec.size},
          {"queues", spec.queues},
          {"gb_per_s", or_null(figures.gb_per_s)},
          {"mops", or_null(figures.mops)},
          {"p50_us", or_null(figures.p50_us)},
          {"p99_us", or_null(figures.p99_us)},
          {"verified", result.verified},
          {"mean_us", or_null(figures.mean_us)},
          {"seconds", figures.seconds},
          {"cpu_seconds", result.cpu_seconds},
          {"from", name(spec.from)},
          {"memory", name(spec.memory)},
          {"iterations", spec.iterations},
          {"batch", spec.batch},
          {"depth", spec.depth},
          {"signal", name(spec.signal)},
          {"scope", only_if(kernel, name(spec.scope))},
          {"post", only_if(kernel, name(spec.posting))},
          {"warps", only_if(kernel, spec.warps)},
          {"run", only_if(kernel && spec.posting == Posting::reserved, spec.run)},
          {"mtu", result.mtu},
          {"lanes", result.lanes},
          {"packets_per_call", figures.packets_per_call},
          {"retransmitted_packets", figures.retransmitted_packets},
          {"rnr_naks", figures.rnr_naks},
          {"mover_launches", figures.mover_launches}};
}

Json pfc_json(const link::Pfc& pfc) {
  const link::Pfc::Pauses pauses = pfc.pauses.value_or(link::Pfc::Pauses());
  return {{"standard", pfc.standard},
          {"priorities", pfc.priorities},
          {"pauses_sent", only_if(pfc.pauses.has_value(), pauses.sent)},
          {"pauses_received", only_if(pfc.pauses.has_value(), pauses.received)}};
}

/// In ASCII, so that no name can steer a terminal.
std::string line_of(const Json& json) {
  return json.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
}

Json counters_json(const auto& names, const auto& counters) {
  Json json = Json::object();
  for (const auto& each : names) json[std::string(each.name)] = counters.*each.field;
  return json;
}

Json waits_json(const std::vector<nic::WaitSample>& waits) {
  Json json = Json::array();
  for (const nic::WaitSample& wait : waits) {
    json.push_back({{"waiter", wait.waiter},
                    {"kind", wait.kind},
                    {"wanted", wait.wanted},
                    {"seen", wait.seen},
                    {"seconds", static_cast<double>(wait.nanoseconds) / 1e9},
                    {"status", wait.status}});
  }
  return json;
}

Json queue_json(const nic::QueueSample& queue, const Rates& rates) {
  Json per_second;
  for (const auto& each : nic::kQueueCounterNames) {
    if (const auto rate = rates.per_second(queue, each.field))
      per_second[std::string(each.name)] = *rate;
  }
  return {{"number", queue.number},
          {"name", queue.name},
          {"path", queue.path},
          {"status", queue.status},
          {"peer", only_if(!queue.peer.empty(), queue.peer)},
          {"mtu", only_if(queue.mtu != 0, queue.mtu)},
          {"counters", counters_json(nic::kQueueCounterNames, queue.counters)},
          {"per_second", std::move(per_second)},
          {"waits", waits_json(queue.waits)}};
}

}  // namespace

std::string info_json(const Info& info) {
  Json interfaces = Json::array();
  for (const InterfaceInfo& each : info.interfaces) {
    interfaces.push_back({{"name", each.name},
                          {"address", each.ip},
                          {"up", each.up},
                          {"link_mtu", each.link_mtu},
                          {"roce_mtu", only_if(each.roce_mtu != 0, each.roce_mtu)},
                          {"pfc", each.pfc.state ? pfc_json(*each.pfc.state) : Json()},
                          {"why_no_pfc", only_if(!each.pfc.state, each.pfc.why_none)}});
  }
  Json rdma_nics = Json::array();
  for (const RdmaPort& each : info.rdma_ports) {
    rdma_nics.push_back({{"device", each.device},
                         {"port", each.port},
                         {"link_layer", each.link_layer},
                         {"state", each.state},
                         {"rate", each.rate}});
  }
  const NicInfo& nic = info.nic;
  const bool on_verbs = nic.path == Path::verbs;
  const Json path = {{"name", to_string(nic.path)},
                     {"reason", nic.path_reason},
                     {"address", nic.ip},
                     {"interface", nic.interface},
                     {"rails", nic.rails},
                     {"nearest_rail", nic.nearest_rail},
                     {"port", nic.port},
                     {"mtu", nic.mtu},
                     {"lanes", nic.lanes},
                     {"receive_buffer", nic.receive_buffer},
                     {"batching", nic.batching},
                     {"device", only_if(on_verbs, nic.device)},
                     {"device_port", only_if(on_verbs, nic.device_port)},
                     {"gid_index", only_if(on_verbs, nic.gid_index)},
                     {"lid", only_if(nic.lid != 0, nic.lid)},
                     {"gpu_memory", only_if(!nic.gpu_memory.empty(), nic.gpu_memory)}};
  return text_of({{"machine", machine_json(info.machine)},
                  {"interfaces", interfaces},
                  {"rdma_nics", rdma_nics},
                  {"path", path},
                  {"advice", info.advice}});
}

std::string perf_json(const Machine& machine, std::span<const Result> results) {
  Json rows = Json::array();
  for (const Result& result : results) rows.push_back(result_json(result));
  return text_of({{"machine", machine_json(machine)}, {"results", rows}});
}

std::string perf_json(const Machine& machine, std::span<const StorageResult> results) {
  Json rows = Json::array();
  for (const StorageResult& result : results) {
    rows.push_back({{"test", name(result.test)},
                    {"path", to_string(result.route)},
                    {"size", result.size},
                    {"queues", only_if(result.file.queues != 0, result.file.queues)},
                    {"gb_per_s", result.gb_per_s()},
                    {"mops", result.mops()},
                    {"p50_us", nullptr},
                    {"p99_us", nullptr},
                    {"verified", result.verified},
                    {"seconds", result.seconds},
                    {"from", name(result.from)},
                    {"memory", name(result.memory)},
                    {"requests", result.requests},
                    {"file", result.file.name},
                    {"direct", result.file.direct},
                    {"reason", only_if(!result.file.reason.empty(), result.file.reason)}});
  }
  return text_of({{"machine", machine_json(machine)}, {"results", rows}});
}

std::string processes_json(std::span<const ProcessEntry> processes) {
  Json rows = Json::array();
  for (const ProcessEntry& each : processes) {
    rows.push_back({{"pid", each.pid}, {"command", each.command}, {"nic_count", each.nics}});
  }
  return line_of({{"processes", rows}});
}

std::string stat_json(const ProcessSample& before, const ProcessSample& after) {
  Json nics = Json::array();
  for (const auto& [name, nic] : after.nics) {
    const Rates rates(before, after, name);
    Json queues = Json::array();
    for (const nic::QueueSample& queue : nic.queues) queues.push_back(queue_json(queue, rates));
    nics.push_back({{"address", nic.address},
                    {"path", nic.path},
                    {"seconds", or_null(rates.seconds())},
                    {"counters", counters_json(nic::kNicCounterNames, nic.counters)},
                    {"waits", waits_json(nic.waits)},
                    {"queues", std::move(queues)}});
  }
  const std::chrono::duration<double> time = std::chrono::system_clock::now().time_since_epoch();
  return line_of({{"pid", after.pid},
                  {"command", after.command},
                  {"time", time.count()},
                  {"nics", std::move(nics)}});
}

}  // namespace wv::cli
