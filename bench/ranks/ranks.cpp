#include "ranks.hpp"

#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "warpverbs/gpus.hpp"

namespace {

void configure_peers(NcclNetwork network) {
  const bool verbs = network == NcclNetwork::verbs;
  // NOLINTBEGIN(concurrency-mt-unsafe)
  for (const auto& [name, value] : {std::pair{"OMPI_MCA_pml", "ob1"},
                                    {"OMPI_MCA_btl", "tcp,self"},
                                    {"OMPI_MCA_btl_tcp_if_include", "lo"},
                                    {"OMPI_MCA_osc", "^ucx"},
                                    {"NCCL_SOCKET_IFNAME", "lo"},
                                    {"NCCL_NET", verbs ? "IB" : "Socket"},
                                    {"NCCL_NET_PLUGIN", "none"},
                                    {"NCCL_RAS_ENABLE", "0"},
                                    {"NCCL_IB_DISABLE", verbs ? "0" : "1"},
                                    {"NCCL_IB_HCA", "wv0"},
                                    {"NCCL_P2P_DISABLE", "1"},
                                    {"NCCL_SHM_DISABLE", "1"}}) {
    setenv(name, value, 1);
  }
  // NCCL accepts two ranks on one GPU only if it takes them to be on different hosts.
  setenv("NCCL_HOSTID", ("rank-" + std::to_string(getpid())).c_str(), 1);
  // These favour the peers. With Open MPI's default, 64 KiB just needs a second round trip.
  setenv("OMPI_MCA_btl_tcp_eager_limit", "131072", 0);
  setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", 0);
  // NOLINTEND(concurrency-mt-unsafe)
}

double reduce(double value, MPI_Op operation) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, operation, MPI_COMM_WORLD);
  return value;
}

}  // namespace

int join_ranks(NcclNetwork network) {
#ifndef OPEN_MPI
  throw std::runtime_error("it must be built with Open MPI, which it knows how to keep on TCP");
#endif
  configure_peers(network);
  int level = 0;
  int rank = 0;
  int ranks = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks != 2) throw std::invalid_argument("it needs exactly two ranks; see --help");
  if (const std::string why = wv::survey_gpus().why_none; !why.empty()) {
    throw std::runtime_error("it needs a GPU: " + why);
  }
  return rank;
}

int abort_ranks(const char* program, const char* why) {
  std::fprintf(stderr, "%s: %s\n", program, why);
  int joined = 0;
  MPI_Initialized(&joined);
  if (joined != 0) MPI_Abort(MPI_COMM_WORLD, 1);
  return 1;
}

double greatest(double value) { return reduce(value, MPI_MAX); }
double total(double value) { return reduce(value, MPI_SUM); }

double milliseconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return 1e3 * static_cast<double>(time.tv_sec) + 1e-6 * static_cast<double>(time.tv_nsec);
}

wv::Settings loopback_settings(int lanes) {
  wv::Settings settings = wv::Settings::from_environment();
  settings.address = "127.0.0.1";
  settings.path = wv::Path::roce;
  settings.lanes = lanes;
  settings.local_ranks = 2;
  settings.timeout = std::chrono::seconds(3);
  return settings;
}

std::vector<wv::Queue> connect_queues(wv::Nic& nic, int count, int peer,
                                      const wv::QueueOptions& options) {
  std::vector<wv::Queue> queues;
  for (int i = 0; i < count; ++i) {
    wv::Queue& queue = queues.emplace_back(nic.create_queue(options));
    std::array<char, 256> address{};
    queue.address().to_string().copy(address.data(), address.size() - 1);
    queue.connect(wv::Address::parse(swap_with(peer, address).data()));
  }
  return queues;
}

std::string fault_of(const wv::Nic& nic, const std::vector<wv::Queue>& queues) {
  for (const wv::Queue& queue : queues) {
    if (queue.status() == wv::Status::ok) continue;
    std::string text = wv::describe(queue.status());
    for (const wv::WaitReport& report : nic.wait_reports()) text += "; " + report.to_string();
    return text;
  }
  return "";
}
