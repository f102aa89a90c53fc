#include "verbs/open_path.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "nic/roce_path.hpp"

#if WARPVERBS_HAVE_VERBS
#include "verbs/verbs_path.hpp"
#endif

namespace wv::verbs {
namespace {

#if WARPVERBS_HAVE_VERBS

std::unique_ptr<nic::Path> open_verbs(const Settings& settings,
                                      const std::shared_ptr<gpu::Platform>& platform) {
  const bool forced = settings.path == Path::verbs;
  if (!forced && !may_have_devices()) base::fail("this host has no RDMA device");
  const bool needs_packets = settings.faults.any() || !settings.capture.empty();
  if (!forced && needs_packets) {
    base::fail("WARPVERBS_FAULTS and WARPVERBS_CAPTURE act on the software NIC");
  }
  const Library& loaded = library();
  const Port port = choose_port(loaded, settings, [&] { return platform->current_bus_id(); });
  // A program that runs on the roce path must not begin to fail because its host has a device.
  if (const auto limit = loaded.memlock(); limit && !forced) {
    base::fail(
        "this process may lock only {} of memory, and {} needs every region locked; run `ulimit -l "
        "unlimited`, or set WARPVERBS_PATH=verbs",
        base::format_size(*limit), port.device);
  }
  if (needs_packets && port.device != kDropIn) {  // The drop-in reads the variables itself.
    base::log(settings.log, LogLevel::warning,
              fmt::format("WARPVERBS_FAULTS and WARPVERBS_CAPTURE have no effect on {}, which "
                          "makes its own packets; set WARPVERBS_PATH=roce",
                          port.device));
  }
  const std::string where = fmt::format("{} port {}", port.device, port.number);
  return std::make_unique<VerbsPath>(
      settings, platform, loaded, port,
      fmt::format("{}{} is {}", forced ? "it was asked for, and " : "", where,
                  port.why.empty() ? "active" : port.why));
}

#else

std::unique_ptr<nic::Path> open_verbs(const Settings& /*settings*/,
                                      const std::shared_ptr<gpu::Platform>& /*platform*/) {
  base::fail("this build lacks it; install libibverbs-dev and build again");
}

#endif

}  // namespace

std::unique_ptr<nic::Path> open_path(const Settings& settings,
                                     const std::shared_ptr<gpu::Platform>& platform,
                                     std::string why_not_verbs) {
  const auto software = [&](std::string reason) {
    return std::make_unique<nic::RocePath>(settings, std::move(reason),
                                           [&] { return platform->current_bus_id(); });
  };
  if (settings.path == Path::roce) return software("it was asked for");
  if (settings.path == Path::local)
    return software("its NIC carries the local path, which was asked for");
  try {
    if (why_not_verbs.empty()) return open_verbs(settings, platform);
  } catch (const Error& error) {
    why_not_verbs = error.what();
  }
  if (settings.path == Path::verbs) base::fail("cannot take the verbs path: {}", why_not_verbs);
  return software("the verbs path is not taken: " + why_not_verbs);
}

}  // namespace wv::verbs
