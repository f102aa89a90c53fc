#include <array>

#include "cuda/driver.hpp"
#include "warpverbs/error.hpp"
#include "warpverbs/gpus.hpp"

namespace wv {

#if WARPVERBS_HAVE_CUDA

namespace {

GpuInfo describe_gpu(const cuda::Driver& api, int ordinal) {
  const auto check = [&api](CUresult result) { api.check(result, "ask about a GPU"); };
  CUdevice device = 0;
  check(api.cuDeviceGet(&device, ordinal));
  std::array<char, 256> name{};
  std::array<char, 32> bus{};
  std::size_t memory = 0;
  int major = 0;
  int minor = 0;
  check(api.cuDeviceGetName(name.data(), name.size() - 1, device));
  check(api.cuDeviceGetPCIBusId(bus.data(), bus.size() - 1, device));
  check(api.cuDeviceTotalMem(&memory, device));
  check(api.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
  check(api.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
  const int capability = major * 10 + minor;
  return {ordinal, name.data(), bus.data(), capability, memory, capability >= 75};
}

}  // namespace

GpuSurvey survey_gpus() {
  GpuSurvey survey;
  try {
    const cuda::Driver& api = cuda::driver();
    int count = 0;
    api.check(api.cuDriverGetVersion(&survey.driver_version), "ask for the driver's version");
    api.check(api.cuDeviceGetCount(&count), "count the GPUs");
    survey.why_none = count == 0 ? "the NVIDIA driver finds no GPU"
                                 : "no GPU here has compute capability 7.5 or later";
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      survey.gpus.push_back(describe_gpu(api, ordinal));
      if (survey.gpus.back().usable) survey.why_none.clear();
    }
  } catch (const Error& error) {
    survey.why_none = error.what();
  }
  return survey;
}

#else

GpuSurvey survey_gpus() { return {.gpus = {}, .why_none = WARPVERBS_NO_CUDA_REASON}; }

#endif

}  // namespace wv
