#include "info.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "gpu/runtime.hpp"
#include "link/interfaces.hpp"
#include "warpverbs/error.hpp"

namespace wv::cli {
namespace {

constexpr std::uint32_t kBestMtu = 4096;
constexpr std::uint32_t kEnoughCores = 8;

std::vector<InterfaceInfo> find_interfaces() {
  std::vector<InterfaceInfo> found;
  for (const link::Interface& each : link::list_interfaces()) {
    found.push_back({each.name, each.ip.to_string(), each.up, each.link_mtu,
                     link::largest_roce_mtu(each.link_mtu, each.ip.is_v4()),
                     link::query_pfc(each.name)});
  }
  return found;
}

/// Empty if the folder is missing, as it is on a host with no RDMA driver.
std::vector<std::filesystem::path> entries(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::vector<std::filesystem::path> paths(std::filesystem::directory_iterator(folder, ignored),
                                           {});
  std::ranges::sort(paths);
  return paths;
}

std::vector<RdmaPort> find_rdma_ports() {
  std::vector<RdmaPort> found;
  for (const auto& device : entries("/sys/class/infiniband")) {
    for (const auto& port : entries(device / "ports")) {
      const std::string state = first_line(port / "state");  // Such as "4: ACTIVE".
      found.push_back({device.filename(), port.filename(), first_line(port / "link_layer"),
                       base::to_lower(state.substr(state.find(' ') + 1)),
                       first_line(port / "rate")});
    }
  }
  return found;
}

void advise_on_device(Info& info) {
  const NicInfo& nic = info.nic;
  if (nic.mtu < kBestMtu) {
    info.advice.push_back(fmt::format(
        "{} carries packets of only {} bytes: raise its port's MTU and the network's, and leave "
        "WARPVERBS_MTU unset",
        nic.device, nic.mtu));
  }
}

/// Only registering some GPU memory shows whether it gets GPUDirect.
NicInfo try_nic(const Settings& settings, const Machine& machine) {
  const std::shared_ptr<gpu::Platform> platform = gpu::cuda_platform();
  Nic nic(settings);
  if (nic.info().path != Path::verbs || !machine.cuda.why_none.empty()) return nic.info();
  try {
    const auto runtime = gpu::Runtime::of(platform, platform->current_ordinal(), settings.log);
    nic.register_memory(runtime->spare_word(), 8);
    return nic.info();
  } catch (const Error& error) {
    NicInfo info = nic.info();
    info.gpu_memory = error.what();
    return info;
  }
}

void advise_on_network(Info& info, const Settings& settings) {
  const NicInfo& nic = info.nic;
  if (nic.path == Path::verbs) return advise_on_device(info);
  if (nic.receive_buffer < settings.receive_buffer) {
    // Linux reports twice what it was asked for, and rmem_max caps the request.
    info.advice.push_back(
        fmt::format("Socket buffers are {} where {} was asked for, which narrows the window: "
                    "sudo sysctl -w net.core.rmem_max={}",
                    base::format_size(nic.receive_buffer),
                    base::format_size(settings.receive_buffer), (settings.receive_buffer + 1) / 2));
  }
  if (settings.mtu != 0 && settings.mtu < kBestMtu) {
    info.advice.push_back(
        fmt::format("WARPVERBS_MTU holds packets to {} bytes: unset it", settings.mtu));
  } else if (nic.mtu < kBestMtu) {
    const bool ipv4 = nic.ip.find(':') == std::string::npos;
    info.advice.push_back(fmt::format(
        "{} carries packets of only {} bytes: raise its MTU, and the network's, to {} or more",
        nic.interface, nic.mtu, link::link_mtu_needed(kBestMtu, ipv4)));
  }
  if (!nic.batching) {
    info.advice.emplace_back(
        "Each packet takes a system call of its own: use Linux 5.0 or later, which batches UDP");
  }
}

void advise_on_processors(Info& info) {
  const Machine& machine = info.machine;
  if (machine.cores < kEnoughCores) {
    info.advice.push_back(fmt::format(
        "Only {} core(s) may be used, and each busy lane needs one: allow this process more",
        machine.cores));
  }
  const auto usable = std::ranges::count_if(machine.cuda.gpus, &GpuInfo::usable);
  if (machine.cuda.why_none.empty() && usable == 1 && !machine.mps) {
    info.advice.emplace_back(
        "Processes that share this GPU take turns, at milliseconds an exchange: "
        "start MPS first, with nvidia-cuda-mps-control -d");
  }
}

std::string section(std::string_view heading, const std::vector<std::string>& lines) {
  std::string text = fmt::format("\n{}\n", heading);
  for (const std::string& line : lines) text += fmt::format("  {}\n", line);
  return lines.empty() ? text + "  none\n" : text;
}

std::vector<std::string> gpu_lines(const Machine& machine) {
  const GpuSurvey& cuda = machine.cuda;
  std::vector<std::string> lines;
  lines.reserve(cuda.gpus.size() + 2);
  for (const GpuInfo& gpu : cuda.gpus) {
    lines.push_back(
        fmt::format("{}: {}, {:.1f} GiB, compute capability {}.{}, at {}{}", gpu.ordinal, gpu.name,
                    static_cast<double>(gpu.memory) / (1U << 30U), gpu.compute_capability / 10,
                    gpu.compute_capability % 10, gpu.pci_bus_id, gpu.usable ? "" : " (too old)"));
  }
  if (cuda.driver_version != 0) {
    lines.push_back(fmt::format("driver for CUDA {}.{}; MPS is {}", cuda.driver_version / 1000,
                                cuda.driver_version % 1000 / 10, machine.mps ? "on" : "off"));
  }
  if (!cuda.why_none.empty()) lines.push_back("none usable: " + cuda.why_none);
  return lines;
}

std::vector<std::string> interface_lines(const std::vector<InterfaceInfo>& interfaces) {
  std::size_t name_width = 0;
  std::size_t ip_width = 0;
  for (const InterfaceInfo& each : interfaces) {
    name_width = std::max(name_width, each.name.size());
    ip_width = std::max(ip_width, each.ip.size());
  }
  std::vector<std::string> lines;
  lines.reserve(interfaces.size());
  for (const InterfaceInfo& each : interfaces) {
    lines.push_back(fmt::format(
        "{:{}}  {:{}}  {:4}  link MTU {:<5}  RoCE MTU {:4}  PFC: {}", each.name, name_width,
        each.ip, ip_width, each.up ? "up" : "down", each.link_mtu,
        each.roce_mtu == 0 ? "none" : std::to_string(each.roce_mtu), each.pfc.to_string()));
  }
  return lines;
}

std::vector<std::string> rdma_lines(const std::vector<RdmaPort>& ports) {
  std::vector<std::string> lines;
  lines.reserve(ports.size());
  for (const RdmaPort& each : ports) {
    lines.push_back(fmt::format("{} port {}: {}, {}, {}", each.device, each.port, each.link_layer,
                                each.state, each.rate));
  }
  return lines;
}

std::vector<std::string> path_lines(const NicInfo& nic) {
  if (nic.path == Path::verbs) {
    return {fmt::format("verbs: {}", nic.path_reason),
            fmt::format("{} port {}{}, GID {} at index {}, MTU up to {}, {} lane(s)", nic.device,
                        nic.device_port, nic.lid == 0 ? "" : fmt::format(", LID {}", nic.lid),
                        nic.ip, nic.gid_index, nic.mtu, nic.lanes),
            "GPU memory: " + (nic.gpu_memory.empty() ? "no GPU to try" : nic.gpu_memory)};
  }
  return {
      fmt::format("{}: {}", to_string(nic.path), nic.path_reason),
      fmt::format("{} on {}, UDP port {}, MTU up to {}{}", nic.ip, nic.interface, nic.port, nic.mtu,
                  nic.rails.size() < 2
                      ? ""
                      : fmt::format("; rails {}, preferring {}", fmt::join(nic.rails, ", "),
                                    nic.rails.at(nic.nearest_rail))),
      fmt::format("{} lane(s), each with a receive buffer of {}; batching is {}", nic.lanes,
                  base::format_size(nic.receive_buffer), nic.batching ? "on" : "off")};
}

}  // namespace

Info gather_info() {
  const Settings settings = Settings::from_environment();
  Info info{survey_machine(), find_interfaces(), find_rdma_ports(), {}, {}};
  info.nic = try_nic(settings, info.machine);
  advise_on_network(info, settings);
  advise_on_processors(info);
  return info;
}

std::string format_info(const Info& info) {
  const Machine& machine = info.machine;
  return fmt::format("warpverbs {} on {}: {}, {} core(s){}\n", WARPVERBS_VERSION, machine.host,
                     machine.system, machine.cores,
                     machine.cpu.empty() ? "" : " of " + machine.cpu) +
         section("GPUs", gpu_lines(machine)) +
         section("Interfaces", interface_lines(info.interfaces)) +
         section("RDMA NICs", rdma_lines(info.rdma_ports)) + section("Path", path_lines(info.nic)) +
         (info.advice.empty() ? "" : section("To go faster", info.advice));
}

}  // namespace wv::cli
