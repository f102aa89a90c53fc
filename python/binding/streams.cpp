#include "streams.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <limits>
#include <map>
#include <string>

#include "call.hpp"

namespace wv::python {
namespace {

// From the driver's ABI, so that the binding builds the same without cuda.h.
constexpr int kNotReady = 600;
constexpr int kRelaxedCapture = 2;
constexpr unsigned kEventWithoutTiming = 2;
constexpr int kPointerOrdinal = 9;
constexpr unsigned kNoDestructorSync = 1;
constexpr unsigned kMoveReference = 1;

void* driver_function(const char* name) {
  void* library = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    throw Error("there is no NVIDIA driver here (libcuda.so.1 was not found)");
  void* function = ::dlsym(library, name);
  if (function == nullptr) throw Error(std::string("the NVIDIA driver is too old to have ") + name);
  return function;
}

template <class... Arguments>
class Function {
 public:
  explicit constexpr Function(const char* name) noexcept : name_(name) {}

  int operator()(Arguments... arguments) {
    if (address_.load() == nullptr) address_.store(driver_function(name_));
    return reinterpret_cast<int (*)(Arguments...)>(address_.load())(arguments...);
  }

 private:
  const char* name_;
  std::atomic<void*> address_{nullptr};
};

constinit struct {
  Function<int, const char**> error_text{"cuGetErrorString"};
  Function<void*, int, std::uint64_t> pointer_attribute{"cuPointerGetAttribute"};
  Function<void**, int> retain_context{"cuDevicePrimaryCtxRetain"};
  Function<int*> current_gpu{"cuCtxGetDevice"};
  Function<void**> current_context{"cuCtxGetCurrent"};
  Function<void*> push_context{"cuCtxPushCurrent_v2"};
  Function<void**> pop_context{"cuCtxPopCurrent_v2"};
  Function<int*> exchange_capture_mode{"cuThreadExchangeStreamCaptureMode"};
  Function<CudaStream, int*> is_capturing{"cuStreamIsCapturing"};
  Function<CudaStream, int*, void*, void**, void*, void*> capture_info{"cuStreamGetCaptureInfo_v2"};
  Function<CudaStream> query_stream{"cuStreamQuery"};
  Function<void**, std::size_t, unsigned> allocate_pinned{"cuMemHostAlloc"};
  Function<void*, std::uint64_t, std::size_t, CudaStream> download{"cuMemcpyDtoHAsync_v2"};
  Function<void**, unsigned> create_event{"cuEventCreate"};
  Function<void*, CudaStream> record_event{"cuEventRecord"};
  Function<CudaStream, void*, unsigned> wait_for_event{"cuStreamWaitEvent"};
  Function<void*> query_event{"cuEventQuery"};
  Function<void*> destroy_event{"cuEventDestroy_v2"};
  Function<void**, void*, void (*)(void*), unsigned, unsigned> create_object{"cuUserObjectCreate"};
  Function<void*, void*, unsigned, unsigned> give_to_graph{"cuGraphRetainUserObject"};
} driver;

void check_cuda(int result, const char* doing) {
  if (result == 0) return;
  const char* text = nullptr;
  driver.error_text(result, &text);
  throw Error(std::string("cannot ") + doing + ": " + (text != nullptr ? text : "unknown error") +
              " (CUDA error " + std::to_string(result) + ")");
}

/// Makes a GPU current, and keeps this thread's calls from spoiling a graph that is being captured.
/// A failure shows in the calls that follow.
class OnGpu {
 public:
  explicit OnGpu(int gpu) {
    static auto& contexts = *new std::map<int, void*>;
    void*& context = contexts[gpu];
    if (context == nullptr) driver.retain_context(&context, gpu);
    void* current = nullptr;
    driver.current_context(&current);
    pushed_ = context != nullptr && context != current && driver.push_context(context) == 0;
    driver.exchange_capture_mode(&mode_);
  }
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu() {  // NOLINT(bugprone-exception-escape): the constructor has loaded the driver.
    driver.exchange_capture_mode(&mode_);
    void* popped = nullptr;
    if (pushed_) driver.pop_context(&popped);
  }

 private:
  int mode_ = kRelaxedCapture;
  bool pushed_ = false;
};

/// The default stream counts too, while a stream that synchronises with it captures.
bool is_behind_capture(CudaStream stream) {
  constexpr int kImplicitCapture = 906;
  int status = 0;
  return driver.is_capturing(stream, &status) == kImplicitCapture || status != 0;
}

/// A graph cannot depend on work from outside it, and its capture began after that anyway.
void order_after(const nb::tuple& waiting, const nb::tuple& preparing) {
  const Stream later(waiting);
  const Stream earlier(preparing);
  const OnGpu scope(later.gpu);
  if (is_behind_capture(later.handle) || is_behind_capture(earlier.handle)) return;
  const char* doing = "wait for the array's stream";
  void* event = nullptr;
  check_cuda(driver.create_event(&event, kEventWithoutTiming), doing);
  int result = driver.record_event(event, earlier.handle);
  if (result == 0) result = driver.wait_for_event(later.handle, event, 0);
  driver.destroy_event(event);
  check_cuda(result, doing);
}

/// What `current_stream` keeps between calls.
struct Modules {
  /// Null unless it has been imported.
  nb::object find(const nb::str& name) const {
    PyObject* module = PyDict_GetItem(all.ptr(), name.ptr());
    return module == Py_None ? nb::object() : nb::borrow(module);
  }

  nb::object all = nb::borrow(PyImport_GetModuleDict());  ///< Asking late in an exit would abort.
  nb::str torch_name{"torch"};
  nb::str cupy_name{"cupy"};
  nb::object torch;
  nb::object ask;  ///< For that module's current stream.
};

Modules& modules() {
  static Modules& known = *new Modules;
  return known;
}

}  // namespace

void synchronize(Call& call, const Stream& stream) {
  const auto query = [&stream] {
    const OnGpu scope(stream.gpu);
    if (is_behind_capture(stream.handle)) {
      throw Error(
          "a CUDA graph is being captured, and this call cannot be part of it. Register memory "
          "first, and post through queue.on()");
    }
    const int result = driver.query_stream(stream.handle);
    if (result != kNotReady) check_cuda(result, "wait for the stream");
    return result;
  };
  if (query() == 0) return;
  StreamUses use;
  use.note(stream);
  call.wait_until([&use] { return use.work() != Work::running; },
                  std::numeric_limits<double>::infinity());
  call.raise_if_interrupted();
  query();
}

void settle(Call& call, int gpu) {
  if (gpu >= 0) synchronize(call, Stream(current_stream(gpu)));
}

void* allocate_pinned(Call& call, int gpu, std::size_t size) {
  constexpr unsigned kPortableAndMapped = 3;
  const OnGpu scope(gpu);
  void* memory = nullptr;
  check_cuda(call.run([&] { return driver.allocate_pinned(&memory, size, kPortableAndMapped); }),
             "pin host memory");
  return memory;
}

void start_download(const Stream& stream, void* to, std::uint64_t from, std::size_t size) {
  const OnGpu scope(stream.gpu);
  check_cuda(driver.download(to, from, size, stream.handle), "copy from the GPU");
}

Stream::Stream(const nb::tuple& fields)
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    : handle(reinterpret_cast<CudaStream>(nb::cast<std::uintptr_t>(fields[0]))),
      gpu(nb::cast<int>(fields[1])),
      owner(nb::borrow(PyTuple_GetItem(fields.ptr(), 2))) {}

/// It goes without Python code, which would cost a quarter of what a call may add.
std::uintptr_t pytorchs_stream(int gpu) {
  static constinit PackageFunction asker_for("warpverbs._streams", "asker_for");
  Modules& known = modules();
  const nb::object torch = known.find(known.torch_name);
  if (!torch) return 0;
  const nb::object ask = torch.is(known.torch) ? known.ask : asker_for(torch);
  if (ask.is_none()) return 0;
  known.ask = ask;
  known.torch = torch;
  return nb::cast<std::uintptr_t>(ask(gpu));
}

nb::tuple current_stream(int gpu) {
  static constinit PackageFunction cupy_stream("warpverbs._streams", "cupy_stream");
  const std::uintptr_t address = pytorchs_stream(gpu);
  const nb::object cupy = address == 0 ? modules().find(modules().cupy_name) : nb::object();
  return cupy ? nb::cast<nb::tuple>(cupy_stream(cupy, gpu))
              : nb::make_tuple(address, gpu, nb::none());
}

Stream stream_or_current(nb::handle given, int gpu) {
  return Stream(given.is_none() ? current_stream(gpu) : nb::cast<nb::tuple>(given));
}

int gpu_of(std::uint64_t address) {
  int gpu = -1;
  return driver.pointer_attribute(&gpu, kPointerOrdinal, address) == 0 ? gpu : -1;
}

void StreamUses::note(const Stream& stream) {
  const auto is_this = [&stream](const Use& use) { return use.stream.handle == stream.handle; };
  if (std::ranges::any_of(uses_, is_this)) return;
  uses_.push_back({stream});
  if (uses_.size() > next_pruning_) forget_idle_streams();
}

/// For a program that makes a stream for each piece of work. Dropping one runs Python code, so they
/// leave the list first.
void StreamUses::forget_idle_streams() {
  // The newest has not been given its work yet.
  const auto idle = std::ranges::partition(uses_.begin(), uses_.end() - 1, [](const Use& use) {
    const OnGpu scope(use.stream.gpu);
    return use.event != nullptr || is_behind_capture(use.stream.handle) ||
           driver.query_stream(use.stream.handle) == kNotReady;
  });
  const std::vector<Use> dropped(idle.begin(), idle.end());
  uses_.erase(idle.begin(), idle.end());
  next_pruning_ = std::max(next_pruning_, 2 * uses_.size());
}

/// After any error but "not ready" the GPU runs nothing more, so that counts as done.
Work StreamUses::work(Backlog& backlog) {
  static std::uint64_t events_recorded = 0;
  Work work = Work::done;
  for (Use& use : uses_) {
    if (use.done) continue;
    const auto earliest = backlog.find({use.stream.gpu, use.stream.handle});
    if (use.event != nullptr && earliest != backlog.end() && earliest->second < use.number) {
      work = Work::running;
      continue;
    }
    const OnGpu scope(use.stream.gpu);
    if (use.event == nullptr) {
      if (is_behind_capture(use.stream.handle)) {
        if (work == Work::done) work = Work::behind_capture;
        continue;
      }
      use.number = ++events_recorded;
      use.done = driver.create_event(&use.event, kEventWithoutTiming) != 0 ||
                 driver.record_event(use.event, use.stream.handle) != 0;
    }
    use.done = use.done || driver.query_event(use.event) != kNotReady;
    if (use.done) continue;
    work = Work::running;
    auto& first =
        backlog.try_emplace({use.stream.gpu, use.stream.handle}, use.number).first->second;
    first = std::min(first, use.number);
  }
  return work;
}

Work StreamUses::work() {
  Backlog backlog;
  return work(backlog);
}

void StreamUses::clear() {
  for (const Use& use : std::exchange(uses_, {})) {
    if (use.event == nullptr) continue;
    const OnGpu scope(use.stream.gpu);
    driver.destroy_event(use.event);
  }
}

void* capturing_graph(const Stream& stream) {
  int status = 0;
  if (stream.handle == nullptr ||
      (driver.is_capturing(stream.handle, &status) == 0 && status == 0)) {
    return nullptr;
  }
  const OnGpu scope(stream.gpu);
  void* graph = nullptr;
  check_cuda(driver.capture_info(stream.handle, &status, nullptr, &graph, nullptr, nullptr),
             "use this stream");
  return status == 1 ? graph : nullptr;  // Launching into a spoilt capture fails by itself.
}

void set_when_destroyed(const Stream& stream, void* graph, std::atomic<bool>& flag) {
  const OnGpu scope(stream.gpu);
  const auto set = [](void* target) { static_cast<std::atomic<bool>*>(target)->store(true); };
  void* object = nullptr;
  const char* doing = "tie these objects to the graph";
  check_cuda(driver.create_object(&object, &flag, set, 1, kNoDestructorSync), doing);
  check_cuda(driver.give_to_graph(graph, object, 1, kMoveReference), doing);
}

void bind_streams(nb::module_& module) {
  modules();
  module.def(
      "synchronize",
      [](const nb::tuple& stream, Resource* for_whom) {
        Call call;
        if (for_whom != nullptr) call.use(*for_whom);
        synchronize(call, Stream(stream));
      },
      nb::arg("stream"), nb::arg("for_whom") = nb::none());
  module.def("current_stream", &current_stream);
  module.def("order_after", &order_after);
  module.def("current_gpu", [] {
    int gpu = 0;  // Without a context yet, the library takes the first too.
    return driver.current_gpu(&gpu) == 0 ? gpu : 0;
  });
  module.def("gpu_of", &gpu_of);
}

}  // namespace wv::python
