#include "storage/association.hpp"

#include <thread>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "storage/addresses.hpp"

namespace wv::storage {
namespace {

constexpr std::uint32_t kHostDepth = 128;
constexpr std::uint32_t kUsualQueues = 4;

/// On loopback each connection has an address of its own, from 127.64.0.0/10, and so its own port
/// 4791. Elsewhere the process's connections share one NIC for each address.
std::shared_ptr<Fabric> fabric_towards(const base::IpAddress& target, Settings settings) {
  if (settings.address.empty() && target.is_v4() && target.is_loopback()) {
    const std::uint32_t bits = base::unpredictable_u32();
    settings.address =
        fmt::format("127.{}.{}.{}", 64 + (bits >> 16 & 63), bits >> 8 & 255, 1 + bits % 254);
  } else {
    settings.address = (settings.address.empty() ? source_towards(target)
                                                 : link::find_interface(settings.address).ip)
                           .to_string();
  }
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<Fabric>> fabrics;
  const std::lock_guard lock(mutex);
  std::erase_if(fabrics, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Fabric>& known = fabrics[settings.address];
  std::shared_ptr<Fabric> fabric = known.lock();
  if (!fabric) known = fabric = std::make_shared<Fabric>(settings, Fabric::Listener());
  return fabric;
}

nvme::Command command_of(nvme::Opcode opcode) { return {static_cast<std::byte>(opcode)}; }

}  // namespace

Association::Association(const base::SocketAddress& target, const RemoteOptions& options,
                         const Settings& settings)
    : target_(target),
      settings_(settings),
      nqn_(checked_nqn("the target's name", options.nqn)),
      host_nqn_(options.host_nqn.empty() ? default_host_nqn()
                                         : checked_nqn("the host's name", options.host_nqn)),
      fabric_(fabric_towards(target.ip, settings)) {
  add_queue(nvme::kAdminDepth);
  const std::uint64_t capabilities = enable();
  const std::vector<std::byte> identity = identify(nvme::kController, 0);
  if (const unsigned power = nvme::controller::kLargestTransfer(identity); power != 0) {
    largest_transfer_ = 1U << std::min<unsigned>(12 + (capabilities >> 48 & 15) + power, 20);
  }
  find_namespace(options.namespace_id);

  const std::uint32_t wanted =
      options.queues != 0 ? options.queues : std::min(fabric_->lanes(), kUsualQueues);
  Exchange count{command_of(nvme::kSetFeatures)};
  nvme::command::kWord10.set(count.command, nvme::kQueueCount);
  nvme::command::kWord11.set(count.command, (wanted - 1) * 0x1'0001);
  const std::uint64_t granted = ask(count, "grant queues");
  std::uint32_t entries = std::clamp<std::uint32_t>((capabilities & 0xffff) + 1, 2, kHostDepth);
  if (const std::uint32_t most = nvme::controller::kMostCommands(identity); most >= 2) {
    entries = std::min(entries, most);
  }
  const std::uint64_t last = std::min(granted & 0xffff, granted >> 16 & 0xffff);
  while (queues() < wanted && queues() <= last) add_queue(entries);
}

/// A queue of n entries holds n - 1 commands.
void Association::add_queue(std::uint32_t entries) {
  namespace field = nvme::command;
  const std::size_t id = queues_.size();
  Fabric::Greeting greeting{};
  nvme::admission::kQueue.set(greeting, id);
  nvme::admission::kHostReceives.set(greeting, entries);
  nvme::admission::kHostLastEntry.set(greeting, entries - 1);
  if (id != 0) nvme::admission::kController.set(greeting, controller_);
  std::shared_ptr<HostQueue> queue;
  const cm::Id connection = fabric_->connect(target_, greeting, [&] {
    return queue = std::make_shared<HostQueue>(entries - 1, settings_.timeout);
  });
  queues_.push_back({queue, {queue.get(), Closer{fabric_.get(), connection}}});

  std::array<std::byte, nvme::connect::kSize> data{};
  std::ranges::copy(uuid_of(host_nqn_), data.begin());
  nvme::connect::kController.set(data, controller_);
  nvme::connect::kSubsystem.set(data, nqn_);
  nvme::connect::kHost.set(data, host_nqn_);
  // It asks for no keep-alive timer, since the connection manager checks on the peer.
  Exchange connect{command_of(nvme::kFabrics), data, true};
  field::kFabricsType.set(connect.command, nvme::kConnect);
  field::kQueue.set(connect.command, id);
  field::kLastEntry.set(connect.command, entries - 1);
  controller_ = static_cast<std::uint16_t>(ask(connect, "connect a queue"));
}

/// On the newest queue.
std::uint64_t Association::ask(Exchange exchange, const char* doing) {
  queues_.back().protocol->run({&exchange, 1});
  if (exchange.delivery != IoStatus::ok) {
    base::fail("it fell silent when asked to {}; check that both ends have one MTU", doing);
  }
  if (exchange.status == nvme::kSuccess) return exchange.result;
  if (exchange.status == nvme::kInvalidHost)
    base::fail("it does not let in the host {}", host_nqn_);
  if (exchange.status == nvme::kInvalidParameter && queues_.size() == 1) {
    base::fail("it has no subsystem called {}", nqn_);
  }
  if (exchange.status == nvme::kInvalidNamespace) return 0;  // Its description is then all zeros.
  base::fail("it would not {} (NVMe status {:#x})", doing, exchange.status);
}

std::uint64_t Association::property(nvme::FabricsType type, nvme::Property which,
                                    std::uint32_t value) {
  namespace field = nvme::command;
  Exchange exchange{command_of(nvme::kFabrics)};
  field::kFabricsType.set(exchange.command, type);
  field::kWord10.set(exchange.command, which == nvme::kCapabilities ? 1 : 0);
  field::kWord11.set(exchange.command, which);
  field::kPropertyValue.set(exchange.command, value);
  return ask(exchange, "enable its controller");
}

/// Returns the controller's capabilities.
std::uint64_t Association::enable() {
  constexpr std::uint32_t kEntrySizes = 4U << 20 | 6U << 16;
  const std::uint64_t capabilities = property(nvme::kGetProperty, nvme::kCapabilities);
  const std::uint32_t smallest_page = capabilities >> 48 & 15;
  property(nvme::kSetProperty, nvme::kConfiguration, kEntrySizes | smallest_page << 7 | 1);
  const Time deadline = nic::now() + settings_.timeout;
  for (;;) {
    const std::uint64_t state = property(nvme::kGetProperty, nvme::kState);
    if ((state & 3) == 1) return capabilities;
    if ((state & 2) != 0 || nic::now() > deadline) base::fail("its controller does not get ready");
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

std::vector<std::byte> Association::identify(nvme::Subject subject, std::uint32_t number) {
  std::vector<std::byte> data(nvme::kIdentifySize);
  Exchange exchange{command_of(nvme::kIdentify), data};
  nvme::command::kNamespace.set(exchange.command, number);
  nvme::command::kWord10.set(exchange.command, subject);
  ask(exchange, "describe itself");
  return data;
}

void Association::find_namespace(std::uint32_t number) {
  namespace field = nvme::space;
  const std::vector<std::byte> identity = identify(nvme::kNamespace, number);
  const std::uint64_t blocks = field::kBlocks(identity);
  if (blocks == 0) base::fail("it has no namespace {}", number);
  const std::size_t chosen = field::kFormat(identity);
  const std::size_t format = field::kFormats + 4 * ((chosen & 15) | (chosen >> 1 & 0x30));
  const unsigned power = nvme::U8{format + 2}(identity);
  if (nvme::U16{format}(identity) != 0 || power < 9 || power > 16 ||
      1U << power > largest_transfer_ || blocks > kMaxIoOffset >> power) {
    base::fail("namespace {} needs blocks of 512 B to 64 KiB with no metadata", number);
  }
  space_ = {blocks << power, 1U << power, (field::kAttributes(identity) & 1) != 0};
  if (field::kMark(identity) == field::kOurMark) {
    space_.size = std::min(space_.size, field::kExactSize(identity));
  }
}

void Association::run(std::span<Exchange> exchanges) {
  if (lost_) {
    for (Exchange& exchange : exchanges) exchange.delivery = IoStatus::target_lost;
    return;
  }
  HostQueue* best = nullptr;
  for (std::uint32_t first = turn_++, step = 0; step < queues(); ++step) {
    HostQueue* queue = queues_[1 + (first + step) % queues()].protocol.get();
    if (best == nullptr || queue->load() < best->load()) best = queue;
  }
  best->run(exchanges);  // NOLINT(*CallAndMessage): there is always an I/O queue.
  for (const Exchange& exchange : exchanges) {
    if (exchange.delivery != IoStatus::ok) lost_ = true;
  }
}

}  // namespace wv::storage
