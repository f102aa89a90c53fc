#include "storage/controller.hpp"

#include <bit>
#include <bitset>
#include <utility>

#include "storage/piece.hpp"
#include "warpverbs/storage.hpp"

namespace wv::storage {

struct Controller {
  std::uint16_t id = 0;
  std::string host;
  bool discovery = false;
  bool ended = false;
  bool awaits_event = false;
  std::uint32_t configuration = 0;
  std::uint32_t event_mask = 0;
  std::uint32_t keep_alive_time = 0;
  std::bitset<kMaxRemoteQueues + 1> queues;

  bool ready() const { return !ended && (configuration & 1) != 0; }
  bool shut_down() const { return (configuration >> 14 & 3) != 0; }
};

namespace {

namespace cmd = nvme::command;

constexpr std::uint32_t kNvmeVersion = 0x01'03'00;
constexpr std::uint16_t kLastController = 0xffef;

Action refused(nvme::Status status, std::uint64_t result = 0) {
  return {.status = status, .result = result};
}
Action answered(std::uint64_t result = 0) { return {.result = result}; }

/// The result of a refused connect says where the fault lies, in its command or in its data.
Action bad_parameter(std::size_t at, bool in_data) {
  return refused(nvme::kInvalidParameter, (in_data ? 1U << 16 : 0) | at);
}

/// Rule: the host's buffer is one keyed descriptor, of exactly the command's length.
Action with_data(const nvme::Command& command, Action action) {
  const std::uint8_t type = cmd::kDescriptorType(command);
  if (type != cmd::kKeyed && type != cmd::kKeyedToInvalidate)
    return refused(nvme::kInvalidDescriptor);
  if ((cmd::kLength(command) & cmd::kLengthMask) != action.size) {
    return refused(nvme::kInvalidDataLength);
  }
  return action;
}

}  // namespace

Action CommandQueue::decide(const nvme::Command& command, Scratch scratch) {
  // Rule: on a fabric, data is described by descriptors. Fused commands are not offered.
  if ((cmd::kFlags(command) & 0xc3) != cmd::kUsesDescriptors) return refused(nvme::kInvalidField);
  const std::lock_guard lock(subsystem_.mutex);
  if (cmd::kOpcode(command) == nvme::kFabrics) return decide_fabrics(command);
  if (!controller_ || !controller_->ready()) return refused(nvme::kSequenceError);
  return id_ == 0 ? decide_admin(command, scratch) : decide_io(command);
}

Action CommandQueue::decide_io(const nvme::Command& command) const {
  const std::uint8_t opcode = cmd::kOpcode(command);
  const std::uint32_t number = cmd::kNamespace(command);
  if (opcode > nvme::kRead) return refused(nvme::kInvalidOpcode);
  if (opcode == nvme::kFlush && number == nvme::kAllNamespaces) {
    return {.kind = Action::Kind::flush, .space = number};
  }
  if (number == 0 || number > subsystem_.namespaces.size()) return refused(nvme::kInvalidNamespace);
  if (opcode == nvme::kFlush) return {.kind = Action::Kind::flush, .space = number - 1};

  const std::uint64_t blocks =
      round_up(subsystem_.namespaces[number - 1].size, kTargetBlock) / kTargetBlock;
  const std::uint64_t first = cmd::kFirstBlock(command);
  const std::uint32_t count = cmd::kLastBlock(command) + 1U;
  if (first > blocks || count > blocks - first) return refused(nvme::kOutOfRange);
  if (count * kTargetBlock > kTargetLargestTransfer) return refused(nvme::kInvalidField);
  if (opcode == nvme::kWrite && !subsystem_.writable) return refused(nvme::kWriteProtected);
  return with_data(command,
                   {.kind = opcode == nvme::kWrite ? Action::Kind::write : Action::Kind::read,
                    .space = number - 1,
                    .offset = first * kTargetBlock,
                    .size = count * kTargetBlock,
                    .durable = (cmd::kWord12(command) & cmd::kForceUnitAccess) != 0});
}

Action CommandQueue::decide_fabrics(const nvme::Command& command) {
  const std::uint8_t type = cmd::kFabricsType(command);
  if (type == nvme::kConnect) {
    return with_data(command, {.kind = Action::Kind::connect, .size = nvme::connect::kSize});
  }
  if (!controller_) return refused(nvme::kSequenceError);
  if (id_ != 0 || (type != nvme::kGetProperty && type != nvme::kSetProperty)) {
    return refused(nvme::kInvalidOpcode);
  }
  const std::uint32_t property = cmd::kWord11(command);
  const std::uint32_t is_wide = cmd::kWord10(command) & 7;
  if (is_wide != (property == nvme::kCapabilities ? 1 : 0)) return refused(nvme::kInvalidField);
  if (type == nvme::kSetProperty) {
    return property == nvme::kConfiguration ? configure(cmd::kWord12(command))
                                            : refused(nvme::kInvalidField);
  }
  switch (property) {
    case nvme::kCapabilities:  // The NVM command set, 15 s to get ready, and contiguous queues.
      return answered(std::uint64_t{1} << 37 | 30U << 24 | 1U << 16 | (kTargetDepth - 1));
    case nvme::kVersion:
      return answered(kNvmeVersion);
    case nvme::kConfiguration:
      return answered(controller_->configuration);
    case nvme::kState:
      return answered((controller_->ready() ? 1 : 0) | (controller_->shut_down() ? 8 : 0));
    default:
      return refused(nvme::kInvalidField);
  }
}

/// A shutdown is answered once the files are flushed, so it has finished when the host next asks.
Action CommandQueue::configure(std::uint32_t value) {
  controller_->configuration = value;
  if (!controller_->shut_down() || controller_->discovery) return answered();
  return {.kind = Action::Kind::flush, .space = nvme::kAllNamespaces};
}

Action CommandQueue::decide_admin(const nvme::Command& command, Scratch scratch) {
  switch (cmd::kOpcode(command)) {
    case nvme::kIdentify:
      return identify(command, scratch);
    case nvme::kGetLogPage:
      return log_page(command, scratch);
    case nvme::kSetFeatures:
    case nvme::kGetFeatures:
      return feature(command);
    case nvme::kAsyncEvent:  // Nothing ever changes, so the one request is never answered.
      if (std::exchange(controller_->awaits_event, true)) return refused(nvme::kTooManyEvents);
      return {.kind = Action::Kind::hold};
    case nvme::kAbort:
      return answered(1);  // It was not aborted.
    case nvme::kKeepAlive:
      return answered();
    default:
      return refused(nvme::kInvalidOpcode);
  }
}

Action CommandQueue::feature(const nvme::Command& command) {
  const bool sets = cmd::kOpcode(command) == nvme::kSetFeatures;
  const auto keep = [&](std::uint32_t& value) {
    return answered(value = sets ? cmd::kWord11(command) : value);
  };
  switch (cmd::kWord10(command) & 0xff) {
    case nvme::kQueueCount:
      return answered((kMaxRemoteQueues - 1) * 0x1'0001);
    case nvme::kWriteCache:
      return sets && (cmd::kWord11(command) & 1) == 0 ? refused(nvme::kInvalidField) : answered(1);
    case nvme::kEventMask:
      return keep(controller_->event_mask);
    case nvme::kKeepAliveTime:
      return keep(controller_->keep_alive_time);
    default:
      return refused(nvme::kInvalidField);
  }
}

void CommandQueue::describe_controller(Scratch data) const {
  namespace field = nvme::controller;
  field::kSerial.set(data, subsystem_.serial);
  field::kModel.set(data, "warpverbs");
  field::kFirmware.set(data, "1");
  field::kSharing.set(data, controller_->discovery ? 0 : 2);  // There may be other controllers.
  field::kLargestTransfer.set(data, std::countr_zero(kTargetLargestTransfer / 4096));
  field::kId.set(data, controller_->id);
  field::kVersion.set(data, kNvmeVersion);
  field::kFirmwareSlots.set(data, 3);  // One, read-only.
  field::kLogAttributes.set(data, 4);  // Logs can be read from an offset.
  field::kKeepAliveUnit.set(data, 10);
  field::kCommandSizes.set(data, 0x66);
  field::kResponseSizes.set(data, 0x44);
  field::kMostCommands.set(data, kTargetDepth);
  field::kNamespaces.set(data, controller_->discovery ? 0 : subsystem_.namespaces.size());
  field::kWriteCache.set(data, 1);
  field::kDescriptorSupport.set(data, 5);  // Keyed ones, and no data inside a command.
  field::kSubsystem.set(data, controller_->discovery ? nvme::kDiscoveryNqn : subsystem_.nqn);
  field::kCommandCapsule.set(data, sizeof(nvme::Command) / 16);
  field::kResponseCapsule.set(data, sizeof(nvme::Response) / 16);
  field::kDescriptors.set(data, 1);
}

Action CommandQueue::identify(const nvme::Command& command, Scratch scratch) const {
  const Action send = with_data(command, {.kind = Action::Kind::send, .size = nvme::kIdentifySize});
  const std::uint32_t subject = cmd::kWord10(command) & 0xff;
  const std::uint32_t number = cmd::kNamespace(command);
  std::ranges::fill(scratch, std::byte{});
  if (subject == nvme::kController) {
    describe_controller(scratch);
    return send;
  }
  if (controller_->discovery || subject > nvme::kNamespaceIds) return refused(nvme::kInvalidField);
  if (subject == nvme::kNamespaceList) {
    std::size_t at = 0;
    for (std::uint64_t next = std::uint64_t{number} + 1;
         next <= subsystem_.namespaces.size() && at < nvme::kIdentifySize; at += 4) {
      nvme::U32{at}.set(scratch, next++);
    }
    return send;
  }
  if (number == 0 || number > subsystem_.namespaces.size()) return refused(nvme::kInvalidNamespace);
  const Subsystem::Namespace& space = subsystem_.namespaces[number - 1];
  if (subject == nvme::kNamespaceIds) {
    nvme::U16{0}.set(scratch, space.uuid.size() << 8 | 3);  // Its length, and that it is a UUID.
    std::ranges::copy(space.uuid, &scratch[4]);
    return send;
  }
  for (const nvme::U64 field : {nvme::space::kBlocks, nvme::space::kCapacity, nvme::space::kUsed}) {
    field.set(scratch, round_up(space.size, kTargetBlock) / kTargetBlock);
  }
  nvme::space::kSharing.set(scratch, 1);
  nvme::space::kAttributes.set(scratch, subsystem_.writable ? 0 : 1);
  nvme::U8{nvme::space::kFormats + 2}.set(scratch, std::countr_zero(kTargetBlock));
  nvme::space::kMark.set(scratch, nvme::space::kOurMark);
  nvme::space::kExactSize.set(scratch, space.size);
  return send;
}

/// The logs of errors, health and firmware are empty. That of discovery has this subsystem.
Action CommandQueue::log_page(const nvme::Command& command, Scratch scratch) const {
  constexpr std::uint32_t kDiscoveryLog = 0x70;
  constexpr std::size_t kEntry = 1024;
  const std::uint32_t page = cmd::kWord10(command) & 0xff;
  const std::uint64_t size =
      ((cmd::kWord10(command) >> 16 | std::uint64_t{cmd::kWord11(command) & 0xffff} << 16) + 1) * 4;
  const std::uint64_t offset = cmd::kLogOffset(command);
  if (controller_->discovery ? page != kDiscoveryLog : page < 1 || page > 3) {
    return refused(nvme::kInvalidLogPage);
  }
  if (size > scratch.size() || offset > 2 * kEntry || offset % 4 != 0) {
    return refused(nvme::kInvalidField);
  }
  std::array<std::byte, 2 * kEntry> log{};
  if (controller_->discovery) {
    const std::span entry = std::span(log).subspan(kEntry);
    nvme::U64{8}.set(log, 1);                                       // Entries.
    nvme::U8{0}.set(entry, 1);                                      // On RDMA.
    nvme::U8{1}.set(entry, subsystem_.address.ip.is_v4() ? 1 : 2);  // The address's family.
    nvme::U8{2}.set(entry, 2);                                      // An NVM subsystem.
    nvme::U16{6}.set(entry, nvme::kAnyController);
    nvme::U16{8}.set(entry, nvme::kAdminDepth);
    nvme::Text{32, 32, ' '}.set(entry, std::to_string(subsystem_.address.port));
    nvme::Text{256, 256}.set(entry, subsystem_.nqn);
    nvme::Text{512, 256, ' '}.set(entry, subsystem_.address.ip.to_string());
    nvme::U32{768}.set(entry, 0x01'04'01);  // Reliable, RoCEv2, by the connection manager.
  }
  std::ranges::fill(scratch, std::byte{});
  std::ranges::copy(std::span(log).subspan(offset), scratch.begin());
  return with_data(command, {.kind = Action::Kind::send, .size = static_cast<std::uint32_t>(size)});
}

Action CommandQueue::connect(const nvme::Command& command,
                             std::span<const std::byte, nvme::connect::kSize> data) {
  namespace field = nvme::connect;
  const std::lock_guard lock(subsystem_.mutex);
  if (controller_) return refused(nvme::kSequenceError);
  if (cmd::kFormat(command) != 0) return refused(nvme::kIncompatibleFormat);
  if (cmd::kQueue(command) != id_ || id_ > kMaxRemoteQueues)
    return bad_parameter(cmd::kQueue.at, false);
  const std::uint32_t entries = cmd::kLastEntry(command) + 1U;
  if (entries < 2 || entries > kTargetDepth) return bad_parameter(cmd::kLastEntry.at, false);
  const std::string host = field::kHost(data);
  const bool discovery = id_ == 0 && field::kSubsystem(data) == nvme::kDiscoveryNqn;
  if (!discovery && field::kSubsystem(data) != subsystem_.nqn) {
    return bad_parameter(field::kSubsystem.at, true);
  }
  if (host.empty() || host.size() > nvme::kLongestNqn) return bad_parameter(field::kHost.at, true);
  if (!subsystem_.allowed_hosts.empty() &&
      std::ranges::count(subsystem_.allowed_hosts, host) == 0) {
    return refused(nvme::kInvalidHost);
  }
  entries_ = entries;
  const std::uint16_t wanted = field::kController(data);
  if (id_ == 0) {
    return wanted == nvme::kAnyController ? create_controller(discovery, host)
                                          : bad_parameter(field::kController.at, true);
  }
  const auto found = subsystem_.controllers.find(wanted);
  if (found == subsystem_.controllers.end() || found->second->host != host ||
      found->second->discovery) {
    return bad_parameter(field::kController.at, true);
  }
  if (!found->second->ready() || found->second->queues[id_]) return refused(nvme::kSequenceError);
  controller_ = found->second;
  controller_->queues.set(id_);
  return answered(wanted);
}

Action CommandQueue::create_controller(bool discovery, const std::string& host) {
  if (subsystem_.controllers.size() >= kLastController) return refused(nvme::kControllerBusy);
  std::uint16_t& id = subsystem_.last_controller;
  do {
    id = id % kLastController + 1;
  } while (subsystem_.controllers.contains(id));
  controller_ = subsystem_.controllers[id] = std::make_shared<Controller>();
  controller_->id = id;
  controller_->host = host;
  controller_->discovery = discovery;
  return answered(id);
}

void CommandQueue::disconnect() {
  const std::lock_guard lock(subsystem_.mutex);
  if (!controller_) return;
  controller_->queues[id_] = false;
  if (id_ == 0) {
    controller_->ended = true;
    subsystem_.controllers.erase(controller_->id);
  }
  controller_.reset();
}

nvme::Response CommandQueue::respond(const nvme::Command& command, const Action& action) {
  namespace field = nvme::response;
  nvme::Response response{};
  head_ = (head_ + 1) % entries_;
  field::kResult.set(response, action.result);
  field::kHead.set(response, head_);
  field::kQueue.set(response, id_);
  field::kId.set(response, cmd::kId(command));
  if (action.status != nvme::kSuccess) {
    field::kStatus.set(response, (action.status | field::kDoNotRetry) << 1);
  }
  return response;
}

}  // namespace wv::storage
