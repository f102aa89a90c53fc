#include "link/capture.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <mutex>
#include <set>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "wire/byte_order.hpp"
#include "wire/packet.hpp"

namespace wv::link {
namespace {

using wire::store;

// The fields of the file are in the writer's byte order, which the magic number shows.
struct FileHeader {
  std::uint32_t magic = 0xa1b23c4d;  // With time stamps in nanoseconds.
  std::uint16_t major_version = 2;
  std::uint16_t minor_version = 4;
  std::array<std::uint32_t, 2> reserved{};
  std::uint32_t longest_frame = 262144;
  std::uint32_t link_type = 1;  // Ethernet.
};

struct RecordHeader {
  std::uint32_t seconds;
  std::uint32_t nanoseconds;
  std::uint32_t captured_size;
  std::uint32_t original_size;
};

constexpr std::size_t kEthernetSize = 14;
constexpr std::size_t kBufferSize = 128U << 10;  // A whole batch with all its headers.
constexpr std::byte kHopLimit{64};

std::string with_process_id(std::string path) {
  for (std::size_t at = path.find("%p"); at != std::string::npos; at = path.find("%p", at)) {
    path.replace(at, 2, std::to_string(getpid()));
  }
  return path;
}

bool is_first_use(const std::string& path) {
  static std::mutex mutex;
  static auto* const used = new std::set<std::string>;  // Never destroyed: a NIC may open at exit.
  const std::scoped_lock lock(mutex);
  return used->insert(path).second;
}

bool write_all(int file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
  return true;
}

// Where the last whole record ends, since a writer may have been killed in the middle of one. Zero
// unless the file is a capture of our kind.
off_t end_of_records(int file, off_t size) {
  const FileHeader ours;
  FileHeader found;
  if (pread(file, &found, sizeof found, 0) != sizeof found ||
      std::memcmp(&found, &ours, sizeof ours) != 0)
    return 0;
  off_t end = sizeof found;
  for (RecordHeader record{}; pread(file, &record, sizeof record, end) == sizeof record;) {
    const auto next = end + static_cast<off_t>(sizeof record + record.captured_size);
    if (record.captured_size == 0 || next > size) break;
    end = next;
  }
  return end;
}

// For a writer that is alone. Nothing tells an earlier run's packets from those of an earlier
// process of this run, so they all stay.
bool begin_capture(int file, const std::string& path, LogLevel log) {
  const off_t size = lseek(file, 0, SEEK_END);
  const off_t kept = end_of_records(file, size);
  // Packets hold keys and user data, so a file that was there already becomes private too.
  if (fchmod(file, 0600) != 0 || ftruncate(file, kept) != 0) return false;
  const FileHeader header;
  if (is_first_use(path) && kept > static_cast<off_t>(sizeof header)) {
    base::log(log, LogLevel::warning,
              fmt::format("WARPVERBS_CAPTURE: adding to the packets in {}. To keep processes or "
                          "runs apart, put %p in the name",
                          base::quote(path)));
  }
  if (kept == 0 && size > 0) {
    base::log(log, LogLevel::warning,
              fmt::format("WARPVERBS_CAPTURE: replaced {}, which was not a warpverbs capture",
                          base::quote(path)));
  }
  return kept != 0 || write_all(file, std::as_bytes(std::span(&header, 1)));
}

// The Internet checksum; `sum` holds further 16-bit words.
std::uint16_t checksum(std::span<const std::byte> bytes, std::size_t sum = 0) {
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    sum += static_cast<std::size_t>(bytes[i]) << (i % 2 == 0 ? 8 : 0);
  }
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<std::uint16_t>(~sum);
}

// A locally administered address that ends like the IP address.
void write_mac(std::byte* to, const base::IpAddress& ip) {
  to[0] = std::byte{2};
  std::memcpy(to + 2, &ip.bytes[12], 4);
}

// Fills in the zeroed headers at the start of `frame`, whose payload is in place.
void write_headers(std::span<std::byte> frame, const base::SocketAddress& source,
                   const base::SocketAddress& destination, std::uint16_t ip_id,
                   std::uint8_t traffic_class) {
  const bool ipv4 = source.ip.is_v4();
  write_mac(frame.data(), destination.ip);
  write_mac(&frame[6], source.ip);
  store<std::uint16_t>(&frame[12], ipv4 ? 0x0800 : 0x86dd);

  const std::span<std::byte> ip = frame.subspan(kEthernetSize);
  const std::span<std::byte> udp = ip.subspan(wire::ip_header_size(ipv4));
  const std::size_t address_size = ipv4 ? 4 : 16;
  const std::span<std::byte> from_addresses = ip.last(2 * address_size + udp.size());
  std::memcpy(from_addresses.data(), &source.ip.bytes[16 - address_size], address_size);
  std::memcpy(&from_addresses[address_size], &destination.ip.bytes[16 - address_size],
              address_size);
  if (ipv4) {
    ip[0] = std::byte{0x45};
    ip[1] = std::byte{traffic_class};
    store(&ip[2], static_cast<std::uint16_t>(ip.size()));
    store(&ip[4], ip_id);
    ip[6] = std::byte{0x40};  // Don't fragment.
    ip[8] = kHopLimit;
    ip[9] = std::byte{IPPROTO_UDP};
    store(&ip[10], checksum(ip.first(wire::kIpv4HeaderSize)));
  } else {
    store(ip.data(), static_cast<std::uint16_t>(0x6000 | traffic_class << 4));
    store(&ip[4], static_cast<std::uint16_t>(udp.size()));
    ip[6] = std::byte{IPPROTO_UDP};
    ip[7] = kHopLimit;
  }
  store(udp.data(), source.port);
  store(&udp[2], destination.port);
  store(&udp[4], static_cast<std::uint16_t>(udp.size()));
  const std::uint16_t sum = checksum(from_addresses, IPPROTO_UDP + udp.size());
  store<std::uint16_t>(&udp[6], sum == 0 ? 0xffff : sum);  // Zero would mean "none".
}

}  // namespace

CaptureFile::CaptureFile(const Settings& settings)
    : path_(with_process_id(settings.capture)),
      log_(settings.log),
      // O_NONBLOCK, or opening a pipe would wait for its reader.
      file_(open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0600)) {
  const auto refuse = [this](const std::string& cause) {
    base::fail(
        "WARPVERBS_CAPTURE: cannot write {}: {}. Name a file in a folder that you can write to.",
        base::quote(path_), cause);
  };
  struct stat status {};
  if (!file_ || fstat(file_.get(), &status) != 0) refuse(base::error_text());
  if (!S_ISREG(status.st_mode)) refuse("it is not a regular file");
  // Every writer holds a shared lock, so whoever gets the exclusive one is alone.
  if (flock(file_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
    if (!begin_capture(file_.get(), path_, log_)) refuse(base::error_text());
  } else {
    is_first_use(path_);
  }
  while (flock(file_.get(), LOCK_SH) != 0 && errno == EINTR) {
  }
}

void CaptureFile::append(std::span<const std::byte> records) noexcept {
  // With O_APPEND the kernel keeps the writes of different threads and processes apart.
  if (stopped_.load() || write_all(file_.get(), records)) return;
  const int error = errno;
  if (stopped_.exchange(true)) return;
  try {
    base::log(log_, LogLevel::error,
              fmt::format("the capture has stopped: cannot write {}: {}", base::quote(path_),
                          base::error_text(error)));
  } catch (...) {
    base::log(log_, LogLevel::error, "the capture has stopped");
  }
}

Capture::Capture(std::shared_ptr<CaptureFile> file)
    : file_(std::move(file)), records_(kBufferSize) {}

void Capture::add(const base::SocketAddress& source, const base::SocketAddress& destination,
                  std::uint16_t ip_id, std::uint8_t traffic_class,
                  std::initializer_list<std::span<const std::byte>> pieces) {
  const std::size_t headers_size =
      kEthernetSize + wire::ip_header_size(source.ip.is_v4()) + wire::kUdpHeaderSize;
  std::size_t size = headers_size;
  for (const auto piece : pieces) size += piece.size();
  if (used_ + sizeof(RecordHeader) + size > records_.size()) flush();

  const auto now = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch());
  const RecordHeader header{.seconds = static_cast<std::uint32_t>(now.count() / 1'000'000'000),
                            .nanoseconds = static_cast<std::uint32_t>(now.count() % 1'000'000'000),
                            .captured_size = static_cast<std::uint32_t>(size),
                            .original_size = static_cast<std::uint32_t>(size)};
  std::memcpy(&records_[used_], &header, sizeof header);
  const std::span<std::byte> frame = std::span(records_).subspan(used_ + sizeof header, size);
  auto at = std::fill_n(frame.begin(), headers_size, std::byte{0});
  for (const auto piece : pieces) at = std::copy(piece.begin(), piece.end(), at);
  write_headers(frame, source, destination, ip_id, traffic_class);
  used_ += sizeof header + size;
}

void Capture::flush() { file_->append(std::span(records_).first(std::exchange(used_, 0))); }

}  // namespace wv::link
