// The C++ side of calls.py: the same calls on the same kind of queues, timed in the same way.
// For each line "CASE COUNT" on its input it prints the nanoseconds that one call took.
#include <dlfcn.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "warpverbs/warpverbs.hpp"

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

wv::Settings settings() {
  wv::Settings settings = wv::Settings::from_environment();
  settings.path = wv::Path::roce;
  settings.lanes = 1;
  return settings;
}

void serve(bool with_gpu) {
  std::vector<std::uint64_t> memory(2 * kSize / 8);
  wv::Nic nic(settings());
  const wv::Region region = nic.register_memory(memory.data(), 2 * kSize);
  wv::Region on_gpu;
  wv::Queue queue = nic.create_queue();
  queue.connect(queue.address());
  const wv::Span from = region.span(0, kSize);
  const wv::RemoteSpan to = region.remote().subspan(kSize);
  wv::Ticket done = queue.write(to, from);
  std::map<std::string, std::function<void()>> cases{
      {"write", [&] { queue.write(to, from); }},
      {"signalled", [&] { queue.write(to, from, wv::then_add(region.remote_signal(0), 1)); }},
      {"inline", [&] { queue.write_inline(to, memory.data(), kSize); }},
      {"read", [&] { queue.read(from, to); }},
      {"fetch_add", [&] { queue.fetch_add({}, to, 1); }},
      {"poll", [&] { queue.poll(done); }},
      {"wait", [&] { queue.wait(done); }},
      {"wait_signal", [&] { queue.wait(region.signal(0), 0); }}};

  wv::CudaStream stream = nullptr;
  std::optional<wv::Sequence> sequence;
  if (with_gpu) {
    void* context = nullptr;
    void* address = nullptr;
    cuda("cuInit", 0U);
    cuda("cuDevicePrimaryCtxRetain", &context, 0);
    cuda("cuCtxPushCurrent_v2", context);
    cuda("cuMemAlloc_v2", &address, 2 * kSize);
    cuda("cuStreamCreateWithPriority", &stream, 1U, 0);
    on_gpu = nic.register_memory(address, 2 * kSize);
    const wv::Span gpu_from = on_gpu.span(0, kSize);
    const wv::RemoteSpan gpu_to = on_gpu.remote().subspan(kSize);
    sequence.emplace(nic).write(queue, gpu_to, gpu_from);
    cases["gpu_write"] = [&queue, gpu_to, gpu_from] { queue.write(gpu_to, gpu_from); };
    const auto query = driver_function<wv::CudaStream>("cuStreamQuery");
    cases["query_write"] = [&queue, query, stream, gpu_to, gpu_from] {
      if (query(stream) != 0) throw wv::Error("the stream is not idle");
      queue.write(gpu_to, gpu_from);
    };
    cases["stream_write"] = [on = queue.on(stream), gpu_to, gpu_from] {
      on.write(gpu_to, gpu_from);
    };
    cases["enqueue"] = [&] { sequence->enqueue(stream); };
  }

  std::string name;
  for (int count = 0; std::cin >> name >> count;) {
    const std::function<void()>& call = cases.at(name);
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) call();
    const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
    if (with_gpu) {
      queue.on(stream).wait_all();
      cuda("cuStreamSynchronize", stream);
    }
    if (queue.wait_all() != wv::Status::ok) throw wv::Error(wv::describe(queue.status()));
    std::cout << took.count() / count << '\n' << std::flush;
  }
}

}  // namespace

int main(int count, char** words) {
  try {
    serve(count > 1 && std::string(words[1]) == "--gpu");
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "python_calls: " << error.what() << '\n';
    return 1;
  }
}
