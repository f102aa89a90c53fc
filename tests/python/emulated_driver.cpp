// A libcuda.so.1 for machines without a GPU. Its memory is the heap, its streams are threads, and
// its kernels are the library's own ring code. Graphs keep user objects as CUDA's do.
#include <cuda.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstring>
#include <map>
#include <memory>
#include <string_view>

#include "gpu/page_runner.hpp"
#include "gpu/step_runner.hpp"
#include "gpu/stream_kernels.hpp"
#include "support/emulated_stream.hpp"
#include "warpverbs/detail/collective.hpp"

namespace {

using wv::test::EmulatedStream;

struct Block {
  CUdeviceptr begin = 0;
  CUmemorytype type = CU_MEMORYTYPE_DEVICE;
};

struct Graph {
  std::vector<EmulatedStream::Work> work;
  std::vector<std::shared_ptr<void>> objects;
};

struct Stream {
  void enqueue(EmulatedStream::Work work) {
    if (capture) return capture->work.push_back(std::move(work));
    ++unfinished;
    thread.enqueue([this, work = std::move(work)] { work(), --unfinished; });
  }

  std::atomic<int> unfinished{0};
  std::shared_ptr<Graph> capture;
  EmulatedStream thread;
};

using Event = std::shared_ptr<std::atomic<int>>;  // Records that no stream has reached.

// Never destroyed, like the driver's own state.
// NOLINTBEGIN(bugprone-throwing-static-initialization)
std::mutex& mutex = *new std::mutex;
std::map<CUdeviceptr, Block>& blocks_by_end = *new std::map<CUdeviceptr, Block>;
Stream* const kDefaultStream = new Stream;
// NOLINTEND(bugprone-throwing-static-initialization)

Stream& stream_of(CUstream handle) {
  const bool is_default = handle == nullptr || handle == CU_STREAM_LEGACY;
  return is_default ? *kDefaultStream : *reinterpret_cast<Stream*>(handle);
}

Event& event_of(CUevent handle) { return *reinterpret_cast<Event*>(handle); }

std::pair<CUdeviceptr, Block> block_at(CUdeviceptr address) {
  const std::scoped_lock lock(mutex);
  const auto found = blocks_by_end.upper_bound(address);
  if (found == blocks_by_end.end() || address < found->second.begin) return {};
  return *found;
}

CUdeviceptr allocate(std::size_t size, CUmemorytype type) {
  const auto begin = reinterpret_cast<CUdeviceptr>(
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const std::scoped_lock lock(mutex);
  blocks_by_end[begin + size] = {begin, type};
  return begin;
}

/// The addresses are never used again, so whatever still touches them crashes.
CUresult release(CUdeviceptr address) {
  const CUdeviceptr end = block_at(address).first;
  ::mprotect(wv::detail::at_address(address), end - address, PROT_NONE);
  const std::scoped_lock lock(mutex);
  blocks_by_end.erase(end);
  return CUDA_SUCCESS;
}

CUresult copy(CUdeviceptr to, CUdeviceptr from, std::size_t size, CUstream stream) {
  stream_of(stream).enqueue(
      [=] { std::memcpy(wv::detail::at_address(to), wv::detail::at_address(from), size); });
  return CUDA_SUCCESS;
}

template <class T, class Value>
CUresult give(T* result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

template <class Handle, class T>
CUresult give_new(Handle* result, T* object) {
  return give(result, reinterpret_cast<Handle>(object));
}

EmulatedStream::Work kernel(std::string_view name, unsigned blocks, const void* argument) {
  using namespace wv::gpu;
  const wv::detail::Solo solo;
  const auto with = [argument]<class T>(std::type_identity<T> /*type*/, auto body) {
    return EmulatedStream::Work([copy = *static_cast<const T*>(argument), body] { body(copy); });
  };
  const auto steps = [solo](const auto& program) { StepRunner(solo, program).run(); };
  if (name == "warpverbs_narrow_steps") return with(std::type_identity<NarrowSteps>(), steps);
  if (name == "warpverbs_wide_steps") return with(std::type_identity<WideSteps>(), steps);
  if (name == "warpverbs_long_step") {
    return with(std::type_identity<LongStep>(), [=](const LongStep& step) {
      for (unsigned i = 0; i < blocks; ++i) run_slice(solo, step, i);
    });
  }
  if (name == "warpverbs_pages") {
    return with(std::type_identity<PageLaunch>(), [=](const PageLaunch& pages) {
      for (unsigned i = 0; i < blocks; ++i) post_pages(solo, pages, i, blocks);
    });
  }
  if (name != "warpverbs_collective") return {};
  return with(std::type_identity<CollectiveLaunch>(), [](const CollectiveLaunch& launch) {
    wv::detail::run_collective_on_gpu(wv::Thread(), launch.state, launch.call, launch.timeout);
  });
}

}  // namespace

// NOLINTBEGIN(*-identifier-naming, *-parameter-name, *-macro-parentheses)
extern "C" {

#define WV_ANSWER(result, name, ...) \
  CUresult name(__VA_ARGS__) { return result; }
#define WV_ACCEPT(...) WV_ANSWER(CUDA_SUCCESS, __VA_ARGS__)
#define WV_REFUSE(...) WV_ANSWER(CUDA_ERROR_NOT_SUPPORTED, __VA_ARGS__)
WV_ACCEPT(cuInit, unsigned)
WV_ACCEPT(cuDevicePrimaryCtxRelease, CUdevice)
WV_ACCEPT(cuCtxGetCurrent, CUcontext*)
WV_ACCEPT(cuCtxPushCurrent, CUcontext)
WV_ACCEPT(cuCtxPopCurrent, CUcontext*)
WV_ACCEPT(cuCtxGetStreamPriorityRange, int*, int*)
WV_ACCEPT(cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode*)
WV_ACCEPT(cuModuleLoadData, CUmodule*, const void*)
WV_ACCEPT(cuModuleUnload, CUmodule)
WV_REFUSE(cuDeviceGetP2PAttribute, int*, CUdevice_P2PAttribute, CUdevice, CUdevice)
WV_REFUSE(cuCtxEnablePeerAccess, CUcontext, unsigned)
WV_REFUSE(cuIpcGetMemHandle, CUipcMemHandle*, CUdeviceptr)
WV_REFUSE(cuIpcOpenMemHandle, CUdeviceptr*, CUipcMemHandle, unsigned)
WV_REFUSE(cuIpcCloseMemHandle, CUdeviceptr)
WV_REFUSE(cuPointerSetAttribute, const void*, CUpointer_attribute, CUdeviceptr)
WV_REFUSE(cuMemGetHandleForAddressRange, void*, CUdeviceptr, size_t, CUmemRangeHandleType,
          unsigned long long)
WV_REFUSE(cuMemHostRegister, void*, size_t, unsigned)
WV_REFUSE(cuMemHostUnregister, void*)

CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "an emulated error"); }
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuDeviceGet(CUdevice* device, int) { return give(device, 0); }
CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGetName(char* name, int, CUdevice) { return give(name, '\0'); }
CUresult cuDeviceGetPCIBusId(char* id, int, CUdevice) { return give(id, '\0'); }
CUresult cuDeviceGetByPCIBusId(CUdevice* device, const char*) { return give(device, 0); }
CUresult cuDeviceTotalMem(size_t* size, CUdevice) { return give(size, 1U << 30); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute name, CUdevice) {
  return give(value, name == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 8 : 0);
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  return give_new(context, &mutex);
}
CUresult cuCtxGetDevice(CUdevice* device) { return give(device, 0); }

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return give(address, allocate(size, CU_MEMORYTYPE_DEVICE));
}
CUresult cuMemHostAlloc(void** address, size_t size, unsigned) {
  return give(address, wv::detail::at_address(allocate(size, CU_MEMORYTYPE_HOST)));
}
CUresult cuMemFree(CUdeviceptr address) { return release(address); }
CUresult cuMemFreeHost(void* address) { return release(reinterpret_cast<CUdeviceptr>(address)); }
CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  const auto [end, block] = block_at(address);
  *base = block.begin;
  return end == 0 ? CUDA_ERROR_NOT_FOUND : give(size, end - block.begin);
}
CUresult cuPointerGetAttribute(void* value, CUpointer_attribute name, CUdeviceptr address) {
  const auto [end, block] = block_at(address);
  if (end == 0) return CUDA_ERROR_INVALID_VALUE;
  if (name == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) *static_cast<unsigned*>(value) = block.type;
  if (name == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) *static_cast<int*>(value) = 0;
  if (name == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) *static_cast<CUdeviceptr*>(value) = address;
  return CUDA_SUCCESS;
}
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* names, void** values,
                                CUdeviceptr address) {
  for (unsigned i = 0; i < count; ++i) cuPointerGetAttribute(values[i], names[i], address);
  return CUDA_SUCCESS;
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
  stream_of(stream).enqueue([=] { std::memset(wv::detail::at_address(to), value, size); });
  return CUDA_SUCCESS;
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return copy(to, reinterpret_cast<CUdeviceptr>(from), size, stream);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(reinterpret_cast<CUdeviceptr>(to), from, size, stream);
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned, int) {
  return give_new(stream, new Stream);
}
CUresult cuStreamDestroy(CUstream stream) {
  stream_of(stream).thread.finish();
  delete &stream_of(stream);
  return CUDA_SUCCESS;
}
CUresult cuStreamQuery(CUstream stream) {
  return stream_of(stream).unfinished == 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
CUresult cuStreamSynchronize(CUstream stream) {
  stream_of(stream).thread.finish();
  return CUDA_SUCCESS;
}
CUresult cuEventCreate(CUevent* event, unsigned) {
  return give_new(event, new Event(std::make_shared<std::atomic<int>>()));
}
CUresult cuEventDestroy(CUevent event) {
  delete &event_of(event);
  return CUDA_SUCCESS;
}
CUresult cuEventRecord(CUevent event, CUstream stream) {
  ++*event_of(event);
  stream_of(stream).enqueue([records = event_of(event)] { --*records, records->notify_all(); });
  return CUDA_SUCCESS;
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  stream_of(stream).enqueue([records = event_of(event)] {
    for (int left = 0; (left = *records) != 0;) records->wait(left);
  });
  return CUDA_SUCCESS;
}
CUresult cuEventQuery(CUevent event) {
  return *event_of(event) == 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
CUresult cuEventSynchronize(CUevent event) {
  for (int left = 0; (left = *event_of(event)) != 0;) event_of(event)->wait(left);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  return give_new(function, const_cast<char*>(name));  // The library's names are literals.
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute, CUfunction) {
  return give(value, 75);
}

/// The library launches only its mover in this way.
CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, CUstream stream, void** arguments, void**) {
  const auto word = [arguments](int i) { return *static_cast<wv::detail::Word*>(arguments[i]); };
  stream_of(stream).enqueue([state = word(0), life = word(1), linger = word(2)] {
    wv::detail::move(wv::detail::Solo(), wv::detail::at_address<wv::detail::GpuState>(state), 0,
                     life, linger);
  });
  return CUDA_SUCCESS;
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                          void**) {
  auto work = kernel(reinterpret_cast<const char*>(function), config->gridDimX, arguments[0]);
  if (!work) return CUDA_ERROR_NOT_SUPPORTED;
  stream_of(config->hStream).enqueue(std::move(work));
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return give(status, stream_of(stream).capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                : CU_STREAM_CAPTURE_STATUS_NONE);
}
#undef cuStreamGetCaptureInfo_v2
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t*,
                                   CUgraph* graph, const CUgraphNode**, size_t*) {
  give_new(graph, stream_of(stream).capture.get());
  return cuStreamIsCapturing(stream, status);
}
CUresult cuUserObjectCreate(CUuserObject* object, void* pointer, CUhostFn destroy, unsigned,
                            unsigned) {
  return give_new(object, new std::shared_ptr<void>(pointer, destroy));
}
CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned, unsigned) {
  const std::unique_ptr<std::shared_ptr<void>> moved(
      reinterpret_cast<std::shared_ptr<void>*>(object));
  reinterpret_cast<Graph*>(graph)->objects.push_back(*moved);
  return CUDA_SUCCESS;
}

// For the tests themselves.
void begin_capture(CUstream stream) { stream_of(stream).capture = std::make_shared<Graph>(); }
std::shared_ptr<Graph>* end_capture(CUstream stream) {
  return new std::shared_ptr(std::move(stream_of(stream).capture));
}
void replay(const std::shared_ptr<Graph>* graph, CUstream stream) {
  stream_of(stream).enqueue([kept = *graph] {
    for (const EmulatedStream::Work& work : kept->work) work();
  });
}
void destroy_graph(const std::shared_ptr<Graph>* graph) { delete graph; }
void delay(CUstream stream, unsigned milliseconds) {
  stream_of(stream).enqueue(
      [milliseconds] { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); });
}

}  // extern "C"
// NOLINTEND(*-identifier-naming, *-parameter-name, *-macro-parentheses)
