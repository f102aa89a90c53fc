// The CUDA driver, loaded at run time, so that the library starts on a machine that has none.
#pragma once

#if WARPVERBS_HAVE_CUDA

#include <cuda.h>

#include <string>

namespace wv::cuda {

// cuda.h turns some of these names into versioned ones, which are what gets looked up.
#define WV_DRIVER_FUNCTIONS(X)         \
  X(cuInit)                            \
  X(cuGetErrorString)                  \
  X(cuDriverGetVersion)                \
  X(cuDeviceGet)                       \
  X(cuDeviceGetCount)                  \
  X(cuDeviceGetName)                   \
  X(cuDeviceGetAttribute)              \
  X(cuDeviceGetPCIBusId)               \
  X(cuDeviceGetByPCIBusId)             \
  X(cuDeviceGetP2PAttribute)           \
  X(cuCtxEnablePeerAccess)             \
  X(cuIpcGetMemHandle)                 \
  X(cuIpcOpenMemHandle)                \
  X(cuIpcCloseMemHandle)               \
  X(cuDeviceTotalMem)                  \
  X(cuDevicePrimaryCtxRetain)          \
  X(cuDevicePrimaryCtxRelease)         \
  X(cuCtxPushCurrent)                  \
  X(cuCtxPopCurrent)                   \
  X(cuCtxGetDevice)                    \
  X(cuCtxGetStreamPriorityRange)       \
  X(cuThreadExchangeStreamCaptureMode) \
  X(cuPointerGetAttributes)            \
  X(cuPointerSetAttribute)             \
  X(cuMemGetHandleForAddressRange)     \
  X(cuMemGetAddressRange)              \
  X(cuMemAlloc)                        \
  X(cuMemFree)                         \
  X(cuMemHostAlloc)                    \
  X(cuMemFreeHost)                     \
  X(cuMemHostRegister)                 \
  X(cuMemHostUnregister)               \
  X(cuMemsetD8Async)                   \
  X(cuMemcpyHtoDAsync)                 \
  X(cuMemcpyDtoHAsync)                 \
  X(cuStreamCreateWithPriority)        \
  X(cuStreamDestroy)                   \
  X(cuStreamIsCapturing)               \
  X(cuStreamQuery)                     \
  X(cuStreamSynchronize)               \
  X(cuEventCreate)                     \
  X(cuEventDestroy)                    \
  X(cuEventRecord)                     \
  X(cuEventSynchronize)                \
  X(cuModuleLoadData)                  \
  X(cuModuleUnload)                    \
  X(cuModuleGetFunction)               \
  X(cuFuncGetAttribute)                \
  X(cuLaunchKernel)                    \
  X(cuLaunchKernelEx)

struct Driver {
#define WV_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  WV_DRIVER_FUNCTIONS(WV_DECLARE)
#undef WV_DECLARE

  /// Throws an `Error` that says what could not be done, unless `result` is success.
  void check(CUresult result, const char* doing) const;
};

/// Loads and initialises the driver. Throws an `Error` that says why it cannot.
const Driver& driver();

/// Whether the process has loaded the driver. If not, none of its memory is CUDA's.
bool driver_is_loaded();

/// Holds a GPU's primary context, the one that the CUDA runtime uses.
class PrimaryContext {
 public:
  explicit PrimaryContext(int ordinal);
  PrimaryContext(const PrimaryContext&) = delete;
  PrimaryContext& operator=(const PrimaryContext&) = delete;
  ~PrimaryContext();

  CUdevice device() const { return device_; }
  CUcontext get() const { return context_; }

 private:
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
};

/// Makes a context current for a while, and keeps this thread's calls from invalidating a graph
/// that the application is capturing.
class ContextScope {
 public:
  explicit ContextScope(const PrimaryContext& context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  bool pushed_ = false;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace wv::cuda

#endif
