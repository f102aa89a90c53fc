// Any run of commands, connects and disconnects through the NVMe target's queues. Whatever it then
// decides to do must be allowed, and in range.
#include <cstdlib>
#include <cstring>

#include "storage/nvme_host.hpp"

namespace {

using namespace wv;
using namespace wv::storage;
using Kind = Action::Kind;

constexpr std::size_t kStep = 1 + sizeof(nvme::Command);
constexpr std::array<std::string_view, 4> kNames{"nqn.target", "nqn.host", "nqn.other",
                                                 nvme::kDiscoveryNqn};

void require(bool holds) {
  if (!holds) std::abort();
}

void check(const Subsystem& subsystem, const nvme::Command& command, const Action& action) {
  require(action.status == nvme::kSuccess || action.kind == Kind::respond);
  if (action.kind == Kind::respond || action.kind == Kind::hold) return require(action.size == 0);
  if (action.kind == Kind::flush) {
    return require(action.space < subsystem.namespaces.size() ||
                   action.space == nvme::kAllNamespaces);
  }
  require(action.size == (nvme::command::kLength(command) & nvme::command::kLengthMask));
  if (action.kind == Kind::send || action.kind == Kind::connect) {
    return require(action.size <= kLargestAdminTransfer);
  }
  const std::uint64_t size = subsystem.namespaces.at(action.space).size;
  require(action.size != 0 && action.size <= kTargetLargestTransfer && action.offset < size &&
          action.offset + action.size < size + kTargetBlock);
  require(action.offset / kTargetBlock == nvme::command::kFirstBlock(command));
  require(action.kind == Kind::read || subsystem.writable);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  const bool is_locked = (data[0] & 4) != 0;
  Subsystem subsystem;
  subsystem.nqn = kNames[0];
  subsystem.namespaces = {{1}, {70'000}, {std::uint64_t{1} << 42}};
  subsystem.writable = (data[0] & 1) != 0;
  subsystem.allowed_hosts = {std::string(is_locked ? "nqn.a host that never comes" : kNames[1])};
  {
    std::array<CommandQueue, 4> queues{
        {{subsystem, 0}, {subsystem, 1}, {subsystem, 0}, {subsystem, 2}}};
    test::attach(queues[0], queues[1], kNames[(data[0] & 2) != 0 ? 3 : 0], kNames[1]);
    std::array<std::byte, kLargestAdminTransfer> scratch{};
    for (std::size_t at = 1; at + kStep <= size; at += kStep) {
      const std::uint8_t choice = data[at];
      CommandQueue& queue = queues.at(choice % 4);
      nvme::Command command;
      std::memcpy(command.data(), data + at + 1, sizeof command);
      if ((choice & 4) == 0) {  // A valid form, so that the fuzzer's bytes reach further.
        nvme::command::kFlags.set(command, nvme::command::kUsesDescriptors);
        nvme::command::kDescriptorType.set(command, nvme::command::kKeyed);
        nvme::command::kLength.set(command, (nvme::command::kLastBlock(command) + 1) * 512);
      }
      Action action = queue.decide(command, scratch);
      check(subsystem, command, action);
      require(!is_locked || action.kind == Kind::respond || action.kind == Kind::connect);
      if (action.kind == Kind::connect) {
        std::array<std::byte, nvme::connect::kSize> given{};
        std::memcpy(given.data(), data + at, std::min(size - at, given.size()));
        if ((choice & 8) == 0) nvme::connect::kSubsystem.set(given, kNames.at(choice >> 4 & 3));
        nvme::connect::kHost.set(given, kNames.at(choice >> 6));
        action = queue.connect(command, given);
      }
      require(nvme::response::kId(queue.respond(command, action)) == nvme::command::kId(command));
      if (choice >= 0xfc) queue.disconnect();
    }
  }
  require(subsystem.controllers.empty());
  return 0;
}
