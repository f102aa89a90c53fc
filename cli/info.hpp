// `warpverbs info`: what this host has, what warpverbs would use, and what would make it faster.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "link/pfc.hpp"
#include "machine.hpp"
#include "warpverbs/nic.hpp"

namespace wv::cli {

struct InterfaceInfo {
  std::string name;
  std::string ip;
  bool up = false;
  std::uint32_t link_mtu = 0;
  std::uint32_t roce_mtu = 0;  ///< Zero if the link is too narrow for RoCE.
  link::PfcReport pfc;
};

/// One port of a device that the kernel's RDMA stack knows.
struct RdmaPort {
  std::string device, port, link_layer, state, rate;
};

struct Info {
  Machine machine;
  std::vector<InterfaceInfo> interfaces;
  std::vector<RdmaPort> rdma_ports;
  NicInfo nic;  ///< Of a NIC that was opened with the environment's settings, and closed again.
  std::vector<std::string> advice;
};

/// Throws `Error` if the settings are bad, as any program that opens a NIC would.
Info gather_info();

std::string format_info(const Info& info);

}  // namespace wv::cli
