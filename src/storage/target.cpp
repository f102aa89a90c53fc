#include "base/fail.hpp"
#include "base/text.hpp"
#include "storage/addresses.hpp"
#include "storage/fabric.hpp"
#include "storage/target_queue.hpp"
#include "warpverbs/storage_target.hpp"

namespace wv::storage {

class Target {
 public:
  explicit Target(const StorageTargetOptions& options) {
    if (options.files.empty() || options.files.size() > kMaxTargetFiles) {
      base::fail("a target exports 1 to {} files, not {}", kMaxTargetFiles, options.files.size());
    }
    options.settings.validate();
    subsystem_.nqn = checked_nqn("the target's name", options.nqn);
    if (subsystem_.nqn == nvme::kDiscoveryNqn) {
      base::fail("the name {} is reserved; choose another", subsystem_.nqn);
    }
    for (const std::string& host : options.allowed_hosts) {
      subsystem_.allowed_hosts.push_back(checked_nqn("an allowed host", host));
    }
    subsystem_.writable = options.writable;
    exports_.emplace(options.files, subsystem_);
    listen(options);
  }

  const base::SocketAddress& address() const { return subsystem_.address; }
  IoResult flush() { return exports_->flush_all(); }

 private:
  void listen(const StorageTargetOptions& options) {
    const HostAndPort where = split_address("the listening address", options.listen);
    Settings settings = options.settings;
    try {
      subsystem_.address = {link::find_interface(where.host).ip, where.port};
      settings.address = subsystem_.address.ip.to_string();
      fabric_.emplace(settings,
                      Fabric::Listener{where.port, std::bind_front(&Target::admit, this)});
    } catch (const Error& error) {
      // The NIC's messages speak of settings that a target does not use.
      std::string_view cause = error.what();
      constexpr std::string_view kSetting = "WARPVERBS_ADDRESS: ";
      if (cause.starts_with(kSetting)) cause.remove_prefix(kSetting.size());
      if (cause.find("WARPVERBS_PORTS") == std::string_view::npos)
        base::fail("cannot listen: {}", cause);
      base::fail(
          "cannot listen on {}: its UDP port 4791 is in use, and NVMe over Fabrics needs it. Stop "
          "what holds it (`ss -ulpn` shows it), or listen on another address, such as 127.0.0.2",
          settings.address);
    }
  }

  Fabric::Admission admit(const Fabric::Greeting& greeting, std::size_t queues) {
    namespace field = nvme::admission;
    Fabric::Admission admission;
    const std::uint16_t id = field::kQueue(greeting);
    const std::uint32_t entries = field::kHostLastEntry(greeting) + 1U;
    const int refusal = field::kFormat(greeting) != 0 ? field::kBadFormat
                        : id > kMaxRemoteQueues       ? field::kBadQueue
                        : entries > kTargetDepth      ? field::kBadDepth
                        : queues >= kMaxTargetQueues  ? field::kNoResources
                                                      : 0;
    if (refusal != 0) {
      field::kRefusal.set(admission.greeting, refusal);
    } else {
      field::kTargetReceives.set(admission.greeting, entries);
      admission.protocol = std::make_shared<TargetQueue>(subsystem_, *exports_, id);
    }
    return admission;
  }

  Subsystem subsystem_;
  std::optional<Exports> exports_;
  std::optional<Fabric> fabric_;
};

}  // namespace wv::storage

namespace wv {

StorageTarget::StorageTarget(const StorageTargetOptions& options)
    : target_(std::make_shared<storage::Target>(options)) {}

std::string StorageTarget::address() const { return target_ ? target_->address().to_string() : ""; }

IoResult StorageTarget::flush() const noexcept {
  return target_ ? target_->flush() : IoResult{0, IoStatus::closed};
}

}  // namespace wv
