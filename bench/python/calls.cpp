// The C++ side of calls.py: the same calls on the same kind of objects, timed in the same way.
// For each line "CASE COUNT" on its input it prints the nanoseconds that one call took.
#include <dlfcn.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "warpverbs/storage.hpp"
#include "warpverbs/warpverbs.hpp"
#if WARPVERBS_HAVE_PACKETS
#include "warpverbs/packet_port.hpp"
#include "warpverbs/packet_receiver.hpp"
#include "warpverbs/packet_sender.hpp"
#endif

namespace {

constexpr std::uint64_t kSize = 64;

/// By name, so that it builds without the CUDA toolkit.
template <class... Arguments>
auto driver_function(const char* name) {
  void* driver = ::dlopen("libcuda.so.1", RTLD_NOW);
  void* function = driver != nullptr ? ::dlsym(driver, name) : nullptr;
  if (function == nullptr) throw wv::Error(std::string("the NVIDIA driver has no ") + name);
  return reinterpret_cast<int (*)(Arguments...)>(function);
}

template <class... Arguments>
void cuda(const char* name, Arguments... arguments) {
  if (driver_function<Arguments...>(name)(arguments...) != 0) {
    throw wv::Error(std::string(name) + " failed");
  }
}

template <class Status>
void require_ok(Status status) {
  if (status != Status::ok) throw wv::Error(wv::describe(status));
}

wv::WorldOptions world_of_one() {
  wv::WorldOptions options{.settings = wv::Settings::from_environment()};
  options.settings.path = wv::Path::roce;
  options.settings.lanes = 1;
  return options;
}

class Cases {
 public:
  Cases(const std::string& capture, bool with_gpu) : file_(storage_.open(capture)) {
    queue_.connect(queue_.address());
    add_queue_calls();
    add_other_calls();
    add_packet_calls(capture);
    if (with_gpu) add_gpu_calls();
  }

  double nanoseconds_of(const std::string& name, int count) {
    const std::function<void()>& call = calls_.at(name);
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) call();
    const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
    for (const auto& ending : endings_) ending();
    require_ok(queue_.wait_all());
    return took.count() / count;
  }

 private:
  void add_queue_calls() {
    const wv::Span from = region_.span(0, kSize);
    const wv::RemoteSpan to = region_.remote().subspan(kSize);
    const wv::Ticket done = queue_.write(to, from);
    calls_["write"] = [=, this] { queue_.write(to, from); };
    calls_["signalled"] = [=, this] {
      queue_.write(to, from, wv::then_add(region_.remote_signal(0), 1));
    };
    calls_["inline"] = [=, this] { queue_.write_inline(to, memory_.data(), kSize); };
    calls_["read"] = [=, this] { queue_.read(from, to); };
    calls_["fetch_add"] = [=, this] { queue_.fetch_add({}, to, 1); };
    calls_["poll"] = [=, this] { queue_.poll(done); };
    calls_["wait"] = [=, this] { queue_.wait(done); };
    calls_["wait_signal"] = [this] { queue_.wait(region_.signal(0), 0); };
    calls_["group_write"] = [=, this] { require_ok(group_.transfer(wv::op::write(to, from))); };
    calls_["pages"] = [=, this] {
      const wv::PageIndices page(&first_page_, 1);
      require_ok(group_.transfer(wv::op::write_pages(to, page, from, page, kSize)));
    };
  }

  void add_other_calls() {
    const auto collectives = std::make_shared<wv::Collectives>(
        world_, wv::CollectiveOptions{.memory = wv::MemoryKind::host});
    calls_["all_reduce"] = [collectives, data = memory_.data()] {
      require_ok(collectives->all_reduce(data, data, kSize / 8, wv::Reduction::sum));
    };
    calls_["file_read"] = [this] { require_ok(file_.read(memory_.data(), kSize, 0).status); };
  }

  void add_packet_calls([[maybe_unused]] const std::string& capture) {
#if WARPVERBS_HAVE_PACKETS
    wv::PacketPortOptions options;
    options.file = capture;
    options.runs_on = wv::RunsOn::cpu;
    const auto in = std::make_shared<wv::PacketPort>(options);
    calls_["receive"] = [in, receiver = in->receiver()] {
      const wv::PacketBatch batch = receiver.receive_some(wv::Thread(), 1);
      require_ok(batch.status());
      batch.release(wv::Thread());
    };
    options.output_file = "/dev/null";
    const auto out = std::make_shared<wv::PacketPort>(options);
    const wv::PacketSender sender = out->sender();
    calls_["send"] = [=, this] { require_ok(sender.send(wv::Thread(), memory_.data(), kSize)); };
    endings_.emplace_back([out, sender] { require_ok(sender.flush(wv::Thread())); });
#endif
  }

  void add_gpu_calls() {
    void* context = nullptr;
    void* address = nullptr;
    wv::CudaStream stream = nullptr;
    wv::IoResult* result = nullptr;
    cuda("cuInit", 0U);
    cuda("cuDevicePrimaryCtxRetain", &context, 0);
    cuda("cuCtxPushCurrent_v2", context);
    cuda("cuMemAlloc_v2", &address, 3 * kSize);
    cuda("cuMemsetD8_v2", address, std::uint8_t{0}, 3 * kSize);
    cuda("cuMemHostAlloc", &result, sizeof *result, 0U);
    cuda("cuStreamCreateWithPriority", &stream, 1U, 0);
    on_gpu_ = world_.nic().register_memory(address, 3 * kSize);
    const wv::Span from = on_gpu_.span(0, kSize);
    const wv::RemoteSpan to = on_gpu_.remote().subspan(kSize, kSize);
    const wv::PageIndices page(on_gpu_.span(2 * kSize, 8).data<std::int64_t>(), 1);
    const auto sequence = std::make_shared<wv::Sequence>(world_.nic());
    const auto collectives = std::make_shared<wv::Collectives>(world_);
    const auto settle = [query = driver_function<wv::CudaStream>("cuStreamQuery"), stream] {
      if (query(stream) != 0) throw wv::Error("the stream is not idle");
    };
    sequence->write(queue_, to, from);
    group_.prepare();
    calls_["gpu_write"] = [=, this] { queue_.write(to, from); };
    calls_["query_write"] = [=, this] { settle(), queue_.write(to, from); };
    calls_["stream_write"] = [=, on = queue_.on(stream)] { on.write(to, from); };
    calls_["enqueue"] = [=] { sequence->enqueue(stream); };
    calls_["stream_pages"] = [=, this] {
      group_.transfer(stream, wv::op::write_pages(to, page, from, page, kSize));
    };
    calls_["stream_group_wait"] = [=, this] { group_.wait(stream, on_gpu_.signal(0), 0); };
    calls_["stream_all_reduce"] = [=, data = from.data<std::int64_t>()] {
      collectives->all_reduce(stream, data, data, kSize / 8, wv::Reduction::sum);
    };
    calls_["gpu_file_read"] = [=, this] {
      settle(), require_ok(file_.read(address, kSize, 0).status);
    };
    calls_["stream_file_read"] = [=, on = file_.on(stream)] { on.read(address, kSize, 0, result); };
    endings_.emplace_back([=, this] {
      queue_.on(stream).wait_all();
      cuda("cuStreamSynchronize", stream);
      require_ok(collectives->status());
    });
  }

  std::array<std::int64_t, 2 * kSize / 8> memory_{};
  std::int64_t first_page_ = 0;
  wv::World world_{world_of_one()};
  wv::Region region_ = world_.nic().register_memory(memory_.data(), 2 * kSize);
  wv::Region on_gpu_;
  wv::Queue queue_ = world_.nic().create_queue();
  wv::QueueGroup group_{std::array{&queue_}};
  wv::Storage storage_;
  wv::File file_;
  std::map<std::string, std::function<void()>> calls_;
  std::vector<std::function<void()>> endings_;  ///< Of a batch, and not timed.
};

}  // namespace

int main(int count, char** words) {
  try {
    if (count < 2) throw wv::Error("bench/python/calls.py runs this program");
    Cases cases(words[1], count > 2 && std::string(words[2]) == "--gpu");
    std::string name;
    for (int calls = 0; std::cin >> name >> calls;) {
      std::cout << cases.nanoseconds_of(name, calls) << '\n' << std::flush;
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "python_calls: " << error.what() << '\n';
    return 1;
  }
}
