#include "base/trial_settings.hpp"

#include <cstdlib>

namespace wv::base {

Settings with_faults_and_capture(Settings settings) {
  const auto take = [&settings](const char* variable) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the library never changes the environment.
    if (const char* value = std::getenv(variable)) settings.set(variable, value);
  };
  if (!settings.faults.any()) take("WARPVERBS_FAULTS");
  if (settings.capture.empty()) take("WARPVERBS_CAPTURE");
  return settings;
}

}  // namespace wv::base
