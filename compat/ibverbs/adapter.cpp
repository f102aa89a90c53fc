#include "ibverbs/adapter.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstring>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "gpu/binding.hpp"
#include "ibverbs/addressing.hpp"
#include "ibverbs/call.hpp"
#include "ibverbs/events.hpp"
#include "ibverbs/limits.hpp"
#include "memory/host_range.hpp"
#include "nic/roce_path.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" __attribute__((weak)) void __lsan_disable();
extern "C" __attribute__((weak)) void __lsan_enable();
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace wv::ibverbs {
namespace {

struct Refusal {
  int code;
};

/// What is allocated meanwhile lasts as long as the process. Without this, a program built with
/// AddressSanitizer would find the NIC leaked in the child of a fork, where its threads are gone.
struct KeptForEver {
  KeptForEver() {
    if (__lsan_disable != nullptr) __lsan_disable();
  }
  KeptForEver(const KeptForEver&) = delete;
  KeptForEver& operator=(const KeptForEver&) = delete;
  ~KeptForEver() {
    if (__lsan_enable != nullptr) __lsan_enable();
  }
};

Adapter* latest = nullptr;
std::atomic<LogLevel> log_level{LogLevel::warning};

/// From 127.64.0.0/10, which is clear of the addresses that people and resolvers choose.
std::string private_address(std::uint32_t number) {
  return fmt::format("127.{}.{}.{}", 64 + (number >> 16 & 63), number >> 8 & 255, number & 255);
}

/// How many processes torchrun, Open MPI, MPICH or srun has started on this host.
std::uint32_t launched_here() {
  for (const char* name : {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                           "SLURM_STEP_TASKS_PER_NODE"}) {
    const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    std::uint16_t count = 0;
    if (text != nullptr) std::from_chars(text, text + std::strlen(text), count);
    if (count != 0) return count;
  }
  return 1;
}

std::unique_ptr<nic::RocePath> start_nic() {
  Settings settings = Settings::from_environment();
  log_level = settings.log;
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (std::getenv("WARPVERBS_LOCAL_RANKS") == nullptr) settings.local_ranks = launched_here();
  const bool shared = !settings.address.empty();
  settings.ports = {wire::kRocePort,
                    static_cast<std::uint16_t>(wire::kRocePort + (shared ? kPorts - 1 : 0))};
  // A process ID is unique unless several PID namespaces share the network.
  auto number = static_cast<std::uint32_t>(::getpid());
  for (int tries_left = shared ? 0 : 7;; --tries_left) {
    if (!shared) settings.address = private_address(number);
    try {
      return std::make_unique<nic::RocePath>(settings, "it is behind the verbs drop-in");
    } catch (const Error&) {
      if (tries_left == 0) throw;
    }
    number = base::unpredictable_u32();
  }
}

}  // namespace

struct ProcessHooks {
  // Registered on loading, so that libraries above this one take their own locks first.
  ProcessHooks() noexcept { ::pthread_atfork(lock_unless_held, unlock_unless_held, in_child); }
  ProcessHooks(const ProcessHooks&) = delete;
  ProcessHooks& operator=(const ProcessHooks&) = delete;

  /// Hardware would have acknowledged the message that the program saw before it left.
  ~ProcessHooks() {
    const std::unique_lock lock(setup_mutex(), std::try_to_lock);
    if (!lock || latest == nullptr || latest->inherited_) return;
    for (std::uint32_t index = 0; index < latest->lanes_; ++index) latest->send_held(index);
  }

  static void in_child() {
    if (latest != nullptr) latest->inherited_ = true;
    EventQueue::renew_all();
    unlock_unless_held();
  }

  // A fork can come from within a verb: from a signal handler, or from CUDA's driver.
  static void lock_unless_held() {
    if (!in_verb) setup_mutex().lock();
  }
  static void unlock_unless_held() {
    if (!in_verb) setup_mutex().unlock();
  }
};
const ProcessHooks kHooks;

std::mutex& setup_mutex() {
  static constinit std::mutex mutex;
  return mutex;
}

void warn(const char* message) { base::log(log_level, LogLevel::warning, message); }

void refuse(int code, const char* why) {
  if (log_level >= LogLevel::info) {
    base::log(log_level, LogLevel::info,
              fmt::format("a verb failed ({}): {}", base::error_text(code), why));
  }
  throw Refusal{code};  // NOLINT(*-exception-baseclass): it never leaves `call`.
}

int errno_of_exception(int if_error) {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return refusal.code;
  } catch (const Error& error) {
    warn(error.what());
    return if_error;
  } catch (const std::exception&) {
    return ENOMEM;
  }
}

base::IpAddress group_of(const ibv_gid& gid, bool ipv4) {
  const base::IpAddress ip = ip_of(gid);
  if (!ipv4 || ip.is_v4()) return ip;
  const std::uint64_t hash = hash_of(ip.bytes);
  const auto byte = [hash](int shift) { return static_cast<std::uint8_t>(hash >> shift); };
  return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 239, byte(24), byte(16), byte(0)}};
}

Adapter::Adapter(std::unique_ptr<nic::RocePath> path)
    : path_(std::move(path)),
      lanes_(path_->info().lanes),
      ip_(path_->interface().ip),
      mtu_(path_->info().mtu),
      number_prefix_(static_cast<std::uint32_t>(path_->info().port - wire::kRocePort)
                     << kPortShift),
      platform_(gpu::cuda_platform()) {
  for (std::uint32_t index = 0; index < lanes_; ++index) lane(index).expect_drivers();
  path_->serve_statistics();
}

Adapter::~Adapter() = default;

Adapter& Adapter::get() {
  if (latest != nullptr && !latest->inherited_) return *latest;
  try {
    const KeptForEver kept;
    latest = new Adapter(start_nic());
  } catch (const Error& error) {
    base::log(log_level, LogLevel::error, fmt::format("wv0 cannot start: {}", error.what()));
    refuse(ENODEV, "the NIC cannot start");
  }
  return *latest;
}

void Adapter::use_platform(std::shared_ptr<gpu::Platform> platform) {
  platform_ = std::move(platform);
}

const char* Adapter::interface_name() const { return path_->interface().name.c_str(); }
std::uint32_t Adapter::interface_index() const { return path_->interface().index; }

nic::Progress& Adapter::lane(std::uint32_t index) const { return path_->lane(index); }

std::uint32_t Adapter::management_number() const {
  const std::uint32_t number = number_prefix_ | wire::kManagementQueue;
  require(nic::Progress::Hold(lane(0))->find(number) == nullptr, "there is a queue pair 1 already",
          EBUSY);
  return number;
}

std::uint32_t Adapter::choose_number(std::uint32_t lane, bool anywhere) const {
  constexpr int kTries = 64;
  require(queue_pairs < kMaxQueues, "the process has too many queue pairs", ENOMEM);
  for (std::uint32_t step = 0; step < (anywhere ? lanes_ : 1); ++step) {
    const std::uint32_t index = (lane + step) % lanes_;
    // Half of the first lane's numbers are kept for those that can be nowhere else.
    const std::uint32_t random_bits =
        (anywhere && index == 0 && lanes_ > 1 ? kOwnBits / 2 : kOwnBits) & ~0xffU;
    const nic::Progress::Hold held(this->lane(index));
    // Numbers whose lane bits are the same can share a peer's batches, so those come first.
    for (std::uint32_t bits = index; bits < kMaxLanes; bits += lanes_) {
      for (int tries = 0; tries < kTries; ++tries) {
        const std::uint32_t number = number_prefix_ | (base::unpredictable_u32() & random_bits) |
                                     bits << link::kLaneShift | kNumberTag;
        if (held->find(number) == nullptr) return number;
      }
    }
  }
  refuse(ENOMEM, "the first lane has no room for a UC or UD queue pair; lower WARPVERBS_LANES");
}

void Adapter::expect_windows() {
  if (lanes_ == 1) return;
  for (std::uint32_t i = 0; i < lanes_; ++i) nic::Progress::Hold(lane(i))->take_turns(turns_);
}

link::Route Adapter::route_to(const ibv_ah_attr& vector, std::uint32_t peer_number,
                              std::uint32_t from_lane) const {
  require(vector.port_num == kPort, "the address's port_num is not 1");
  require(vector.is_global != 0, "on Ethernet an address needs is_global and a GID");
  require(vector.grh.sgid_index < kGidTableSize, "sgid_index is past the GID table");
  require(vector.grh.sgid_index < kGids, "sgid_index names an empty entry", ENODATA);
  base::IpAddress peer = ip_of(vector.grh.dgid);
  if (is_multicast(peer)) peer = group_of(vector.grh.dgid, ip_.is_v4());
  require(peer.is_v4() == ip_.is_v4() && (peer.is_unicast() || is_multicast(peer)),
          "dgid is no address of the family that this NIC has");
  errno = 0;
  try {
    if (!is_multicast(peer)) link::route_mtu(path_->interface(), peer);
  } catch (const Error& error) {
    require(errno != EMFILE, "the process has no free file descriptor", EMFILE);
    warn(error.what());
    refuse(ENETUNREACH, "there is no route to dgid");
  }
  return nic::Progress::Hold(lane(from_lane))
      ->link()
      .open_route({peer, udp_port_of(peer_number)}, peer_number);
}

bool Adapter::prepare_memory(std::uint64_t address, std::uint64_t size, bool writable) {
  gpu::Location location;
  try {
    location = platform_->locate(address, size);
    if (location.kind != MemoryKind::gpu) memory::require_mapped(address, size, writable);
  } catch (const Error& error) {
    refuse(EFAULT, error.what());
  }
  if (location.kind != MemoryKind::gpu) return false;
  if (!binding_) {
    const KeptForEver kept;
    auto binding =
        std::make_unique<gpu::Binding>(gpu::Runtime::of(platform_, location.ordinal, log_level));
    binding->attach(*path_);
    binding_ = std::move(binding);
  }
  if (binding_->runtime().ordinal() != location.ordinal) {
    warn("wv0 reaches the memory of one GPU in each process; use a process for each GPU");
    refuse(EOPNOTSUPP, "the memory is on a second GPU");
  }
  return true;
}

void Adapter::send_held(std::uint32_t index) const {
  lane(index).send_held(std::chrono::milliseconds(200));
}

}  // namespace wv::ibverbs
