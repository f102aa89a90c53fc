// Usage: stat_subject NAME
// Connects a queue of that name to one on a second NIC. Then it obeys each line of standard input,
// answers it with a line, and exits at the end of the input. Its settings are its own: it does not
// read the environment.
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "support/emulated_gpu.hpp"
#include "warpverbs/device.hpp"
#include "warpverbs/warpverbs.hpp"

namespace {

using namespace std::chrono_literals;

constexpr std::size_t kSize = 1U << 20;

wv::Settings own_settings() {
  wv::Settings settings;
  settings.path = wv::Path::roce;
  settings.ports = {24791, 24990};
  settings.lanes = 1;
  settings.timeout = settings.peer_timeout = settings.connect_timeout = 10min;
  return settings;
}

class Subject {
 public:
  explicit Subject(const std::string& name)
      : queue_(near_.create_queue({.name = name})), peer_(far_.create_queue({.name = "far end"})) {
    queue_.connect(peer_.address());
    peer_.connect(queue_.address());
  }

  std::string obey(const std::string& command) {
    if (command == "write") return write();
    if (command == "keys")
      return fmt::format("{} {} {}", source_.span().key(), target_.span().key(),
                         queue_.address().extension().token);
    if (command == "fork") return fork_idler();
    if (command == "flood") {
      std::thread([this] {
        for (;;) write();
      }).detach();
    } else if (command == "wait") {
      get_stuck();
    } else if (command == "many") {
      while (more_.size() < 1000)
        more_.push_back(
            near_.create_queue({.depth = 1, .receive_depth = 1, .name = std::string(300, '%')}));
    } else if (command == "churn") {
      std::thread([this] {
        for (;;) near_.create_queue({.depth = 1, .receive_depth = 1});
      }).detach();
    } else {
      throw wv::Error("unknown command " + command);
    }
    return "ok";
  }

 private:
  std::string write() {
    const wv::Status status = queue_.wait(queue_.write(target_.remote(), source_.span()));
    if (status != wv::Status::ok || from_ != to_) throw wv::Error("the write failed");
    const wv::QueueCounters counters = queue_.counters();
    return fmt::format("{} {}", counters.bytes_sent, counters.retransmitted_packets);
  }

  /// A CPU thread, an emulated kernel and a wait for a counter, none of which will end.
  void get_stuck() {
    auto* word = gpu_.allocate(wv::MemoryKind::gpu, 8);
    gpu_word_ = near_.register_memory(word, 8);
    counter_.add(2);
    std::thread([this] {
      std::ignore = queue_.wait(source_.signal(0), ~std::uint64_t{0});
    }).detach();
    std::thread([this, device = queue_.device()]() mutable {
      std::ignore = device.wait(wv::Thread(), gpu_word_.signal(0), 7);
    }).detach();
    std::thread([this] { std::ignore = counter_.wait(5); }).detach();
  }

  /// The child lives until the input ends, and answers in its parent's place.
  static std::string fork_idler() {
    if (::fork() != 0) return {};
    fmt::print("{}\n", ::getpid());
    std::ignore = std::fflush(stdout);
    pollfd input{STDIN_FILENO, 0, 0};
    ::poll(&input, 1, -1);
    std::_Exit(0);
  }

  wv::test::EmulatedGpu gpu_;
  wv::Nic near_ = gpu_.make_nic(own_settings());
  wv::Nic far_{own_settings()};
  std::string from_ = std::string(kSize, 'x');
  std::string to_ = std::string(kSize, '-');
  wv::Region source_ = near_.register_memory(from_.data(), kSize);
  wv::Region target_ = far_.register_memory(to_.data(), kSize);
  wv::Region gpu_word_;
  wv::Counter counter_ = near_.create_counter();
  wv::Queue queue_;
  wv::Queue peer_;
  std::vector<wv::Queue> more_;
};

}  // namespace

int main(int argc, char** argv) {
  try {
    Subject subject(argc > 1 ? argv[1] : "");
    std::cout << "ready\n" << std::flush;
    for (std::string line; std::getline(std::cin, line);) {
      const std::string answer = subject.obey(line);
      if (!answer.empty()) std::cout << answer << '\n' << std::flush;
    }
    std::_Exit(0);  // Its threads may be stuck.
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
