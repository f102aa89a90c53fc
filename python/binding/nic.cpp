// NICs and worlds.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <bit>
#include <string>

#include "arguments.hpp"
#include "settings.hpp"

namespace wv::python {
namespace {

/// From (depth, receive_depth, timeout, peer_timeout, name, domain).
QueueOptions queue_options_from(const nb::tuple& fields) {
  const auto small = [&fields](Py_ssize_t index, const char* name, std::uint32_t most) {
    return static_cast<std::uint32_t>(count_from(field(fields, index), name, most));
  };
  const std::uint32_t depth = small(0, "depth", kMaxQueueDepth);
  if (depth == 0) raise(PyExc_ValueError, "depth must be 1 or more");
  return {.depth = depth,
          .receive_depth = small(1, "receive_depth", kMaxQueueDepth),
          .domain = {small(5, "domain", UINT32_MAX)},
          .timeout = timeout_from(field(fields, 2)),
          .peer_timeout = timeout_from(field(fields, 3)),
          .name = nb::str(field(fields, 4)).c_str()};
}

std::shared_ptr<NicObject> open_nic(const nb::dict& changes) {
  sweep();
  const Settings settings = settings_from(changes);
  const auto made = std::make_shared<NicObject>("Nic");
  Call().run([&] { made->own.emplace(settings); });
  return adopt(made);
}

std::shared_ptr<NicObject> join(const nb::dict& given, const nb::dict& changes) {
  sweep();
  const bool by_hand = given.contains("rank") && given.contains("size") && given.contains("root");
  WorldOptions options = by_hand ? WorldOptions() : WorldOptions::from_environment();
  const auto take = [&given](const char* name, auto& option) {
    if (!given.contains(name) || nb::try_cast(given[name], option)) return;
    raise(PyExc_ValueError, std::string(name) + " cannot be " + nb::repr(given[name]).c_str());
  };
  const auto take_time = [&given](const char* name, std::chrono::nanoseconds& option) {
    if (!given.contains(name)) return;
    option = std::chrono::nanoseconds(timeout_from(given[name]).nanoseconds_or(0));
  };
  take("rank", options.rank);
  take("size", options.size);
  take("root", options.root);
  take("job", options.job);
  take_time("join_timeout", options.join_timeout);
  take_time("collective_timeout", options.collective_timeout);
  options.settings = settings_from(changes);
  // Adopted first, so that a world which forms as the call is interrupted is left in good order.
  auto made = adopt(std::make_shared<NicObject>("World"));
  Call call;
  call.use(*made);
  call.run([&] { made->world.emplace(options); });
  return made;
}

/// Returns its span and, for a window, every rank's.
nb::tuple register_array(NicObject& self, std::uint64_t address, std::uint64_t size,
                         nb::object array, std::uint8_t rights, std::uint32_t domain,
                         bool exposes) {
  sweep();
  Call call;
  call.use(self);
  auto* start = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  const auto access = static_cast<Access>(rights);
  const auto made = adopt(std::make_shared<RegionObject>(self.handle(), std::move(array)));
  call.use(*made);
  call.run([&] {
    if (exposes) {
      made->window = self.world.value().expose(start, size, access, {domain});
    } else if (size != 0) {
      made->region = self.nic().register_memory(start, size, access, {domain});
    }
  });
  const Region& region = exposes ? made->window.region() : made->region;
  made->span = region.span();
  made->remote = region.remote();
  made->writable = allows(access, Access::local_write);
  made->owner = std::static_pointer_cast<NicObject>(self.handle());
  self.regions[std::bit_width(made->span.size())].emplace(made->span.address(), made.get());
  nb::list remotes;
  for (int rank = 0; exposes && rank < self.world->size(); ++rank) {
    remotes.append(made->window.remote(rank));
  }
  return nb::make_tuple(Memory{made->span, made->remote, made, made->writable}, remotes);
}

nb::list make_queues(NicObject& self, const nb::tuple& fields, std::optional<int> rank, bool all) {
  sweep();
  const QueueOptions options = queue_options_from(fields);
  Call call;
  call.use(self);
  std::vector<Queue> queues = call.run([&] {
    if (all) return self.world.value().connect_all(options);
    std::vector<Queue> one;
    one.push_back(rank ? self.world.value().connect(*rank, options)
                       : self.nic().create_queue(options));
    return one;
  });
  nb::list made;
  for (Queue& queue : queues) {
    made.append(adopt(std::make_shared<QueueObject>(self.handle(), std::move(queue), options)));
  }
  return made;
}

nb::list all_gather(NicObject& self, const nb::bytes& own) {
  Call call;
  World& world = call.use(self).world.value();
  const std::span bytes(static_cast<const std::byte*>(own.data()), own.size());
  nb::list parts;
  for (const auto& part : call.run([&] { return world.all_gather(bytes); })) {
    parts.append(nb::bytes(part.data(), part.size()));
  }
  return parts;
}

nb::tuple nic_info(NicObject& self) {
  const NicInfo info = Call().use(self).nic().info();
  nb::list rails;
  for (const std::string& rail : info.rails) rails.append(rail);
  return nb::make_tuple(to_string(info.path), info.path_reason, info.ip, info.interface,
                        nb::tuple(rails), info.port, info.mtu, info.lanes, info.device,
                        info.gpu < 0 ? nb::none() : nb::cast(info.gpu));
}

nb::dict nic_counters(NicObject& self) {
  const NicCounters counters = Call().use(self).nic().counters();
  nb::dict all;
#define WV_FIELD(name) all[#name] = counters.name
  WV_FIELD(packets_sent), WV_FIELD(packets_received), WV_FIELD(send_calls);
  WV_FIELD(receive_calls), WV_FIELD(send_errors), WV_FIELD(malformed_packets);
  WV_FIELD(icrc_errors), WV_FIELD(unknown_queue_packets), WV_FIELD(stranger_packets);
  WV_FIELD(gpu_jobs), WV_FIELD(mover_launches);
#undef WV_FIELD
  return all;
}

}  // namespace

void bind_nic(nb::module_& module) {
  module.def("open_nic", &open_nic);
  module.def("join", &join);
  nb::class_<NicObject, Resource>(module, "Nic")
      .def("register", &register_array)
      .def("make_queues", &make_queues, nb::arg(), nb::arg().none(), nb::arg())
      .def("create_domain",
           [](NicObject& self) { return Call().use(self).nic().create_domain().number; })
      .def("gpu", [](NicObject& self) { return Call().use(self).gpu(); })
      .def("info", &nic_info)
      .def("counters", &nic_counters)
      .def("wait_reports",
           [](NicObject& self) {
             nb::list lines;
             const std::vector<WaitReport> reports = Call().use(self).nic().wait_reports();
             for (const WaitReport& report : reports) lines.append(report.to_string());
             return lines;
           })
      .def("place",
           [](NicObject& self) {
             Call call;
             const World& world = call.use(self).world.value();
             return nb::make_tuple(world.rank(), world.size());
           })
      .def("barrier",
           [](NicObject& self) {
             Call call;
             World& world = call.use(self).world.value();
             call.run([&world] { world.barrier(); });
           })
      .def("fail_collective",
           [](NicObject& self, const nb::bytes& reason) {
             Call call;
             World& world = call.use(self).world.value();
             const std::string_view text(reason.c_str(), reason.size());
             call.run([&] { world.fail_collective(text); });
           })
      .def("all_gather", &all_gather);
}

}  // namespace wv::python
