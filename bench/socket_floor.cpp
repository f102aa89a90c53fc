// What UDP sockets carry over loopback with no protocol on top: the floor for a software NIC.
#include <arpa/inet.h>
#include <netinet/udp.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <thread>
#include <vector>

#include "base/file_descriptor.hpp"
#include "common/flags.hpp"

namespace {

constexpr const char* kUsage = R"(usage: socket_floor [OPTION...]

Two threads that poll, on loopback.
  --only TEST       latency, small (packets for 64 B) or large (for 4 KiB); default: all
  --milliseconds N  for each test (default: 1000)
  --json            print JSON in place of the table
)";

constexpr int kPingSize = 64;
constexpr double kStallSeconds = 10;

/// It does not throw, since the other thread would go on polling.
void check(ssize_t result, const char* call) {
  if (result >= 0) return;
  std::perror((std::string("socket_floor: ") + call).c_str());
  std::_Exit(1);
}

double seconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

double now() { return seconds_on(CLOCK_MONOTONIC); }

class Socket {
 public:
  Socket() {
    check(socket_.get(), "socket");
    address_.sin_family = AF_INET;
    address_.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof address_;
    check(bind(socket_.get(), reinterpret_cast<sockaddr*>(&address_), size), "bind");
    check(getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address_), &size), "getsockname");
    set(SOL_SOCKET, SO_RCVBUF, 4 << 20);
    set(IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
  }

  void set(int level, int name, int value) const {
    check(setsockopt(socket_.get(), level, name, &value, sizeof value), "setsockopt");
  }

  void send(const Socket& to, const std::vector<char>& data) const {
    const ssize_t sent = sendto(socket_.get(), data.data(), data.size(), MSG_DONTWAIT,
                                reinterpret_cast<const sockaddr*>(&to.address_), sizeof address_);
    if (sent < 0 && errno != EAGAIN && errno != ENOBUFS) check(sent, "sendto");
  }

  /// The bytes that had arrived, or none.
  std::size_t poll(std::vector<char>& into) const {
    return std::max<ssize_t>(recv(socket_.get(), into.data(), into.size(), MSG_DONTWAIT), 0);
  }

  void await(std::vector<char>& into, double deadline) const {
    for (unsigned polls = 1; poll(into) == 0; ++polls) {
      if (polls % 4096 != 0 || now() < deadline) continue;
      errno = ETIMEDOUT;
      check(-1, "a datagram was lost");
    }
  }

 private:
  wv::base::FileDescriptor socket_{socket(AF_INET, SOCK_DGRAM, 0)};
  sockaddr_in address_{};
};

class Report {
 public:
  explicit Report(bool json) : json_(json) {}

  void add(const char* test, std::initializer_list<std::pair<const char*, double>> figures) {
    if (json_) text_ += text_.empty() ? R"({"test": ")" : R"(, {"test": ")";
    text_ += test + std::string(json_ ? "\"" : ":");
    for (const auto& [name, value] : figures) {
      char field[64];
      std::snprintf(field, sizeof field, json_ ? R"(, "%s": %g)" : "  %s %.3g", name, value);
      text_ += field;
    }
    text_ += json_ ? "}" : "\n";
  }

  void print() const { std::printf(json_ ? "{\"results\": [%s]}\n" : "%s", text_.c_str()); }

 private:
  bool json_;
  std::string text_;
};

void latency(Report& report, double duration) {
  const Socket near;
  const Socket far;
  const double deadline = now() + duration + kStallSeconds;
  // The first byte tells the echo whether more is to come.
  std::thread echo([&] {
    for (std::vector<char> data(kPingSize, 1); data[0] != 0;) {
      far.await(data, deadline);
      far.send(near, data);
    }
  });
  std::vector<char> data(kPingSize, 1);
  const auto round_trip = [&] {
    near.send(far, data);
    near.await(data, deadline);
  };
  round_trip();
  std::vector<double> one_way_us;
  const double cpu_start = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
  const double start = now();
  double last = start;
  while (last < start + duration) {
    round_trip();
    const double time = now();
    one_way_us.push_back((time - last) / 2 * 1e6);
    last = time;
  }
  const double cpu_seconds = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - cpu_start;
  data[0] = 0;
  round_trip();
  echo.join();
  std::ranges::sort(one_way_us);
  const std::size_t rounds = one_way_us.size();
  report.add("latency", {{"mean_us", (last - start) / static_cast<double>(rounds) / 2 * 1e6},
                         {"p50_us", one_way_us[rounds / 2]},
                         {"p99_us", one_way_us[rounds * 99 / 100]},
                         {"seconds", last - start},
                         {"cpu_seconds", cpu_seconds}});
}

/// Sends `batch` packets a call, and counts only the payload of those that arrive.
void bandwidth(Report& report, const char* test, double duration, int payload, int packet,
               int batch) {
  const Socket out;
  const Socket in;
  out.set(SOL_UDP, UDP_SEGMENT, packet);
  in.set(SOL_UDP, UDP_GRO, 1);
  std::vector<char> arrived(1 << 20);
  const double cpu_start = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
  const double end = now() + duration;
  std::thread sender([&] {
    const std::vector<char> data(static_cast<std::size_t>(packet) * batch, 1);
    while (now() < end) out.send(in, data);
  });
  std::size_t bytes = 0;
  while (now() < end) bytes += in.poll(arrived);
  sender.join();
  const double rate = static_cast<double>(bytes) / packet / duration;
  report.add(test, {{"gb_per_s", rate * payload / 1e9},
                    {"mops", rate / 1e6},
                    {"seconds", duration},
                    {"cpu_seconds", seconds_on(CLOCK_PROCESS_CPUTIME_ID) - cpu_start}});
}

}  // namespace

int main(int argc, char** argv) {
  try {
    Flags flags(argc, argv);
    if (flags.has("--help")) return std::fputs(kUsage, stdout) < 0 ? 1 : 0;
    const std::optional<std::string> only = flags.text("--only");
    const double duration = flags.number("--milliseconds", 1000, 1, 60'000) / 1e3;
    Report report(flags.has("--json"));
    flags.finish();
    if (only && only != "latency" && only != "small" && only != "large") {
      throw std::invalid_argument("--only takes latency, small or large, not '" + *only + "'");
    }
    if (!only || only == "latency") latency(report, duration);
    // The packets have the sizes that RoCE's headers and CRC would give them.
    if (!only || only == "small") bandwidth(report, "small", duration, 64, 96, 64);
    if (!only || only == "large") bandwidth(report, "large", duration, 4096, 4112, 15);
    report.print();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "socket_floor: %s\n", error.what());
    return 1;
  }
}
