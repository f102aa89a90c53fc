#include "world/launcher.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "world/node_list.hpp"
#include "world/root_address.hpp"

namespace wv::world {
namespace {

using Hosts = std::vector<std::string>;

/// Empty if it is not set.
std::string_view value(const Environment& environment, std::string_view name) {
  const auto entry = environment.variables.find(name);
  return entry == environment.variables.end() ? "" : base::trim(entry->second);
}

bool has(const Environment& environment, std::string_view name) {
  return !value(environment, name).empty();
}

std::string_view after(std::string_view text, std::string_view marker) {
  const std::size_t at = text.find(marker);
  return at == std::string_view::npos ? "" : text.substr(at + marker.size());
}

std::string_view before_last(std::string_view text, char marker) {
  return text.substr(0, text.rfind(marker));
}

/// MPI launchers do not say where rank 0 is. It is nearly always on the first node of the Slurm
/// allocation or on the launcher's own host; ranks try each, and know rank 0 by the job's name.
Hosts likely_mpi_hosts(const Environment& environment, const Hosts& launcher_hosts) {
  Hosts hosts;
  // Not the step's list: a step here is the one that started MPI's daemons on the other nodes.
  if (const auto nodes = value(environment, "SLURM_JOB_NODELIST"); !nodes.empty()) {
    hosts.push_back(parse_node_list("SLURM_JOB_NODELIST", nodes).first);
  }
  hosts.insert(hosts.end(), launcher_hosts.begin(), launcher_hosts.end());
  hosts.resize(std::min(hosts.size(), kMaxRootHosts));
  return hosts;
}

// Not the restart count, which the agents of one job need not agree on.
std::string torchrun_job(const Environment& environment) {
  return fmt::format("torchrun-{:08x}-{}", stable_hash(value(environment, "TORCHELASTIC_RUN_ID")),
                     value(environment, "MASTER_PORT"));
}

Hosts torchrun_hosts(const Environment& environment) {
  if (!has(environment, "MASTER_ADDR")) return {};
  return {std::string(value(environment, "MASTER_ADDR"))};
}

// Version 4's job number has only 16 bits that vary, so the job's random key is mixed in.
std::string open_mpi_job(const Environment& environment) {
  return fmt::format("mpirun-{}-{:08x}", value(environment, "PMIX_NAMESPACE"),
                     stable_hash(value(environment, "OMPI_MCA_orte_precondition_transports")));
}

Hosts open_mpi_hosts(const Environment& environment) {
  Hosts hosts;
  // Up to version 4: "1286209536.0;tcp://10.0.0.1,172.17.0.1:48343;tcp6://[fd00::1]:48344".
  for (const auto uri : base::split(value(environment, "OMPI_MCA_orte_hnp_uri"), ';')) {
    if (!uri.starts_with("tcp")) continue;
    for (auto host : base::split(before_last(after(uri, "://"), ':'), ',')) {
      if (host.starts_with('[')) host.remove_prefix(1);
      hosts.emplace_back(before_last(host, ']'));
    }
  }
  // From version 5: "prterun-HOST-PID@1".
  const std::string_view space = value(environment, "PMIX_NAMESPACE");
  if (hosts.empty() && (space.starts_with("prterun-") || space.starts_with("mpirun-"))) {
    hosts.emplace_back(before_last(after(space, "-"), '-'));
  }
  return likely_mpi_hosts(environment, hosts);
}

/// "host:port" where mpiexec listens for its proxies, or empty.
std::string_view hydra_control(const Environment& environment) {
  const std::vector<std::string>& arguments = environment.pmi_server_arguments;
  const auto flag = std::ranges::find(arguments, "--control-port");
  if (arguments.end() - flag < 2) return "";
  return *(flag + 1);
}

std::string hydra_job(const Environment& environment) {
  const std::string_view control = hydra_control(environment);
  if (!control.empty()) return fmt::format("mpiexec-{}", control);
  // Another server's arguments tell jobs apart too, but are sure to agree only within one host.
  if (value(environment, "MPI_LOCALNRANKS") != value(environment, "PMI_SIZE")) {
    return fmt::format("mpiexec-{}", value(environment, "SLURM_JOB_ID"));
  }
  const std::string line = fmt::format("{}", fmt::join(environment.pmi_server_arguments, " "));
  return fmt::format("mpiexec-{:08x}", stable_hash(line));
}

Hosts hydra_hosts(const Environment& environment) {
  const std::string_view control = hydra_control(environment);
  if (control.empty()) return likely_mpi_hosts(environment, {});
  return likely_mpi_hosts(environment, {std::string(before_last(control, ':'))});
}

std::string srun_job(const Environment& environment) {
  return fmt::format("srun-{}.{}", value(environment, "SLURM_JOB_ID"),
                     value(environment, "SLURM_STEP_ID"));
}

Hosts srun_hosts(const Environment& environment) {
  const bool placed_by_hand = value(environment, "SLURM_PROCID") == "0" &&
                              has(environment, "SLURM_NODEID") &&
                              value(environment, "SLURM_NODEID") != "0";
  if (placed_by_hand) return {};
  for (const char* name : {"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST"}) {
    if (!has(environment, name)) continue;
    const NodeList nodes = parse_node_list(name, value(environment, name));
    return {nodes.count == 1 ? "127.0.0.1" : nodes.first};
  }
  return {};
}

struct Launcher {
  std::string_view name;
  std::string_view mark;  ///< The variable that only this launcher sets.
  std::string_view rank;
  std::string_view size;
  std::string_view local_size;
  std::string (*job)(const Environment&);
  Hosts (*root_hosts)(const Environment&);  ///< Empty if it cannot be known.
};

// Innermost first, since a launcher passes on the variables of the one that started it. srun is
// known by a step's variable: a batch script has SLURM_PROCID and SLURM_NTASKS, yet runs once.
constexpr std::array<Launcher, 5> kLaunchers{{
    {"torchrun", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", torchrun_job,
     torchrun_hosts},
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE", open_mpi_job, open_mpi_hosts},
    {"mpiexec", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", hydra_job,
     hydra_hosts},
    {"srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "", srun_job,
     srun_hosts},
    {"this PMI launcher", "PMI_SIZE", "PMI_RANK", "PMI_SIZE", "", hydra_job, hydra_hosts},
}};

/// The shell that salloc opens is a step too, with one of the numbers that Slurm reserves.
bool is_salloc_shell(const Environment& environment) {
  const std::string_view step = value(environment, "SLURM_STEP_ID");
  return step.starts_with('-') || (step.size() == 10 && step >= "4294967280");
}

const Launcher* find_launcher(const Environment& environment) {
  for (const Launcher& launcher : kLaunchers) {
    if (launcher.name == "srun" && is_salloc_shell(environment)) continue;
    if (has(environment, launcher.mark)) return &launcher;
  }
  return nullptr;
}

std::string find_root(const Environment& environment, const Launcher* launcher, int size) {
  if (has(environment, "WARPVERBS_RENDEZVOUS"))
    return std::string(value(environment, "WARPVERBS_RENDEZVOUS"));
  if (size == 1) return "127.0.0.1";
  if (launcher == nullptr) {
    base::fail(
        "WARPVERBS_WORLD_SIZE is {} but WARPVERBS_RENDEZVOUS is not set. Set it on every rank to "
        "the "
        "host and a free TCP port of rank 0, such as 10.0.0.1:4791.",
        size);
  }
  if (value(environment, launcher->local_size) == std::to_string(size)) return "127.0.0.1";
  const Hosts hosts = launcher->root_hosts(environment);
  if (hosts.empty()) {
    base::fail(
        "{} does not say which host has rank 0. Set WARPVERBS_RENDEZVOUS to that host on every "
        "rank.",
        launcher->name);
  }
  return fmt::format("{}", fmt::join(hosts, ","));
}

}  // namespace

WorldOptions options_from(const Environment& environment) {
  const bool rank_given = has(environment, "WARPVERBS_RANK");
  const bool size_given = has(environment, "WARPVERBS_WORLD_SIZE");
  // A world that is wholly described by hand may span launches, whose job names would differ.
  const bool by_hand = rank_given && size_given && has(environment, "WARPVERBS_RENDEZVOUS");
  const Launcher* launcher = by_hand ? nullptr : find_launcher(environment);
  if (launcher == nullptr && rank_given != size_given) {
    base::fail("only one of WARPVERBS_RANK and WARPVERBS_WORLD_SIZE is set. Set both or neither.");
  }

  const auto number = [&](std::string_view name, std::uint64_t least, int most) {
    return static_cast<int>(
        base::parse_count(name, value(environment, name), least, static_cast<std::uint64_t>(most)));
  };
  WorldOptions options;
  if (launcher != nullptr || size_given) {
    options.size = number(size_given ? "WARPVERBS_WORLD_SIZE" : launcher->size, 1, kMaxRanks);
    options.rank = number(rank_given ? "WARPVERBS_RANK" : launcher->rank, 0, options.size - 1);
  }
  options.root = find_root(environment, launcher, options.size);
  options.job = value(environment, "WARPVERBS_JOB");
  if (options.job.empty() && launcher != nullptr) options.job = launcher->job(environment);

  const auto read_duration = [&](std::string_view name, std::chrono::nanoseconds& field) {
    if (has(environment, name)) field = base::parse_duration(name, value(environment, name));
  };
  read_duration("WARPVERBS_JOIN_TIMEOUT", options.join_timeout);
  read_duration("WARPVERBS_COLLECTIVE_TIMEOUT", options.collective_timeout);
  return options;
}

}  // namespace wv::world
