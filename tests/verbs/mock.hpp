// libibverbs with made-up devices, in place of the loaded one. Requests run as they are posted.
//
// Writes to memory that was marked as a GPU's behave as badly as GPUDirect allows: all but single
// words stay invisible until a queue pair that is its own peer reads GPU memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "verbs/library.hpp"

namespace wv::test {

struct MockGid {
  std::string address;  ///< Empty for an unused entry.
  ibv_gid_type type = IBV_GID_TYPE_ROCE_V2;
};

struct MockPort {
  std::vector<MockGid> gids{{"10.0.0.1"}};
  std::uint16_t lid = 0;  ///< Zero makes it Ethernet.
  ibv_port_state state = IBV_PORT_ACTIVE;
  ibv_mtu mtu = IBV_MTU_4096;
  std::uint8_t speed = 32;
  bool requires_gid = false;
  int fabric = 0;  ///< Ports on different ones do not reach each other.
};

struct MockDevice {
  std::string name = "mock0";
  std::vector<MockPort> ports{MockPort()};
  std::string folder{};  ///< Its `ibdev_path`.
  bool has_atomics = true;
  std::uint32_t max_message = 1U << 30;
};

struct MockHost {
  std::vector<MockDevice> devices{MockDevice()};
  std::optional<std::uint64_t> memlock{};
  bool takes_dma_buf = true;
  bool has_peermem = true;
  bool gpu_orders_writes = false;
  std::string sysfs{};
};

/// What the library has asked of the mock.
struct MockRecord {
  std::vector<std::string> gpu_registrations;  ///< "dma-buf" and "peermem", refused ones too.
  std::vector<ibv_qp_attr> routes;             ///< Of each step to ready-to-receive.
  std::uint64_t flushes = 0;
};

/// Stands in for the library while it lives. Only one may, and it must outlive every NIC.
class MockVerbs {
 public:
  explicit MockVerbs(MockHost host = {});
  MockVerbs(const MockVerbs&) = delete;
  MockVerbs& operator=(const MockVerbs&) = delete;
  ~MockVerbs();

  /// The next registration from this address is of GPU memory.
  static void mark_gpu(std::uint64_t address);
  /// Makes all writes visible, as the start of a kernel does.
  static void settle();
  static MockRecord record();

 private:
  verbs::Library library_;
};

}  // namespace wv::test
