// What a target's commands mean. It has no socket, thread or file: commands go in, and what to do
// about them comes out, with every range checked.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/ip_address.hpp"
#include "storage/nvme.hpp"

namespace wv::storage {

inline constexpr std::uint32_t kTargetBlock = 512;
inline constexpr std::uint32_t kTargetDepth = 128;
inline constexpr std::uint32_t kTargetLargestTransfer = 1U << 20;
inline constexpr std::uint32_t kLargestAdminTransfer = 8192;

struct Controller;

struct Subsystem {
  struct Namespace {
    std::uint64_t size = 0;  ///< In bytes. The last block is padded with zeros.
    std::array<std::byte, 16> uuid{};
  };

  std::string nqn;
  std::string serial;
  base::SocketAddress address;
  std::vector<Namespace> namespaces;
  std::vector<std::string> allowed_hosts;
  bool writable = false;

  std::mutex mutex;  ///< Guards the rest, and the controllers.
  std::map<std::uint16_t, std::shared_ptr<Controller>> controllers;
  std::uint16_t last_controller = 0;
};

struct Action {
  enum class Kind : std::uint8_t {
    respond,
    hold,     ///< No response is due.
    send,     ///< Give the host `size` bytes of the scratch memory, then respond.
    connect,  ///< Fetch `size` bytes, and call `CommandQueue::connect` with them.
    read,
    write,
    flush,
  };
  Kind kind = Kind::respond;
  nvme::Status status = nvme::kSuccess;
  std::uint64_t result = 0;
  std::uint32_t space = 0;  ///< An index of the namespaces; for a flush also `kAllNamespaces`.
  std::uint64_t offset = 0;
  std::uint32_t size = 0;
  bool durable = false;  ///< A write that must be flushed before its response.
};

/// One queue of a controller. One thread at a time may use it.
class CommandQueue {
 public:
  using Scratch = std::span<std::byte, kLargestAdminTransfer>;

  CommandQueue(Subsystem& subsystem, std::uint16_t id) : subsystem_(subsystem), id_(id) {}
  CommandQueue(const CommandQueue&) = delete;
  CommandQueue& operator=(const CommandQueue&) = delete;
  ~CommandQueue() { disconnect(); }

  Action decide(const nvme::Command& command, Scratch scratch);
  Action connect(const nvme::Command& command,
                 std::span<const std::byte, nvme::connect::kSize> data);
  nvme::Response respond(const nvme::Command& command, const Action& action);

  /// The end of an admin queue is the end of its controller.
  void disconnect();

 private:
  Action decide_fabrics(const nvme::Command& command);
  Action decide_admin(const nvme::Command& command, Scratch scratch);
  Action decide_io(const nvme::Command& command) const;
  Action configure(std::uint32_t value);
  Action feature(const nvme::Command& command);
  Action identify(const nvme::Command& command, Scratch scratch) const;
  Action log_page(const nvme::Command& command, Scratch scratch) const;
  void describe_controller(Scratch data) const;
  Action create_controller(bool discovery, const std::string& host);

  Subsystem& subsystem_;
  const std::uint16_t id_;
  std::shared_ptr<Controller> controller_;
  std::uint32_t entries_ = 1;
  std::uint32_t head_ = 0;
};

}  // namespace wv::storage
