// Just enough of a host to bring a target's queues up, with no network.
#pragma once

#include "storage/controller.hpp"

namespace wv::test {

inline storage::nvme::Command nvme_command(storage::nvme::Opcode opcode, std::uint32_t length) {
  namespace field = storage::nvme::command;
  storage::nvme::Command command{};
  field::kOpcode.set(command, opcode);
  field::kFlags.set(command, field::kUsesDescriptors);
  field::kLength.set(command, length);
  field::kDescriptorType.set(command, field::kKeyed);
  return command;
}

inline storage::Action join(storage::CommandQueue& queue, std::uint16_t id,
                            std::uint16_t controller, std::string_view subsystem,
                            std::string_view host) {
  namespace nvme = storage::nvme;
  nvme::Command command{};
  nvme::command::kQueue.set(command, id);
  nvme::command::kLastEntry.set(command, 31);
  std::array<std::byte, nvme::connect::kSize> data{};
  nvme::connect::kController.set(data, controller);
  nvme::connect::kSubsystem.set(data, subsystem);
  nvme::connect::kHost.set(data, host);
  return queue.connect(command, data);
}

/// Connects queue 0, enables the controller, and connects queue 1.
inline bool attach(storage::CommandQueue& admin, storage::CommandQueue& io,
                   std::string_view subsystem, std::string_view host) {
  namespace nvme = storage::nvme;
  const auto controller =
      static_cast<std::uint16_t>(join(admin, 0, nvme::kAnyController, subsystem, host).result);
  nvme::Command enable = nvme_command(nvme::kFabrics, 0);
  nvme::command::kWord11.set(enable, nvme::kConfiguration);
  nvme::command::kPropertyValue.set(enable, 1);
  std::array<std::byte, storage::kLargestAdminTransfer> scratch{};
  admin.decide(enable, scratch);
  return join(io, 1, controller, subsystem, host).status == nvme::kSuccess;
}

}  // namespace wv::test
