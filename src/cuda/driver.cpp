#include "cuda/driver.hpp"

#if WARPVERBS_HAVE_CUDA

#include <dlfcn.h>

#include "base/fail.hpp"
#include "base/library_watch.hpp"

namespace wv::cuda {
namespace {

constexpr const char* kLibrary = "libcuda.so.1";

template <class Function>
void bind(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(::dlsym(library, name));
  if (function == nullptr) base::fail("the NVIDIA driver has no {}; it is too old", name);
}

Driver load() {
  // Never closed: the driver runs threads of its own until the process ends.
  void* library = ::dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) base::fail("there is no NVIDIA driver here ({} was not found)", kLibrary);
  Driver driver;
#define WV_TEXT(name) #name
#define WV_BIND(name) bind(library, WV_TEXT(name), driver.name);
  WV_DRIVER_FUNCTIONS(WV_BIND)
#undef WV_BIND
#undef WV_TEXT
  driver.check(driver.cuInit(0), "start the NVIDIA driver");
  int version = 0;
  driver.check(driver.cuDriverGetVersion(&version), "ask for the driver's version");
  if (version / 1000 < CUDA_VERSION / 1000) {
    base::fail(
        "the NVIDIA driver supports CUDA {}, and this build needs {}; update the driver, or build "
        "with an older toolkit",
        version / 1000, CUDA_VERSION / 1000);
  }
  return driver;
}

}  // namespace

void Driver::check(CUresult result, const char* doing) const {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  base::fail("cannot {}: {} (CUDA error {})", doing, text != nullptr ? text : "unknown error",
             static_cast<int>(result));
}

const Driver& driver() {
  static const Driver loaded = load();
  return loaded;
}

bool driver_is_loaded() {
  static constinit base::LibraryWatch watch(kLibrary);
  return watch.is_loaded();
}

PrimaryContext::PrimaryContext(int ordinal) {
  const Driver& api = driver();
  api.check(api.cuDeviceGet(&device_, ordinal), "find the GPU");
  api.check(api.cuDevicePrimaryCtxRetain(&context_, device_), "make a context on the GPU");
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded the driver.
PrimaryContext::~PrimaryContext() { driver().cuDevicePrimaryCtxRelease(device_); }

// A failure here shows in the calls that follow, so destructors can use this too.
ContextScope::ContextScope(const PrimaryContext& context)
    : pushed_(driver().cuCtxPushCurrent(context.get()) == CUDA_SUCCESS) {
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded the driver.
ContextScope::~ContextScope() {
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

}  // namespace wv::cuda

#endif
