// Packet ports and their queues.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <string>

#include "arguments.hpp"

#if WARPVERBS_HAVE_PACKETS

#include "warpverbs/packet_port.hpp"
#include "warpverbs/packet_ring.hpp"
#include "warpverbs/packet_sender.hpp"

namespace wv::python {
namespace {

struct PortObject final : Resource {
  PortObject() : Resource("PacketPort", Stage::queue, nullptr) {}
  void shut() noexcept override {
    if (port) port->close();
  }
  void free() noexcept override { port.reset(); }

  double seconds(nb::handle given) const { return given.is_none() ? timeout : seconds_from(given); }

  std::optional<PacketPort> port;
  double timeout = 0;
};

PacketPortOptions port_options_from(const nb::dict& given) {
  const auto text = [](nb::handle bytes) {
    return std::string(nb::cast<nb::bytes>(bytes).c_str());
  };
  const auto number = [&given]<class T>(const char* name, T& option) {
    option = static_cast<T>(count_from(given[name], name, std::numeric_limits<T>::max()));
  };
  PacketPortOptions options;
  options.interface = text(given["interface"]);
  options.udp = text(given["udp"]);
  options.file = text(given["file"]);
  options.output_file = text(given["output_file"]);
  for (const nb::handle rule : given["rules"])
    options.rules.push_back(PacketRule::parse(text(rule)));
  options.source = PacketSource{nb::cast<std::uint8_t>(given["source"])};
  options.runs_on = RunsOn{nb::cast<std::uint8_t>(given["runs_on"])};
  options.promiscuous = nb::cast<bool>(given["promiscuous"]);
  options.outgoing = nb::cast<bool>(given["outgoing"]);
  number("packet_limit", options.packet_limit);
  number("receive_depth", options.receive_depth);
  number("receive_buffer", options.receive_buffer);
  number("source_buffer", options.source_buffer);
  number("send_queues", options.send_queues);
  number("send_depth", options.send_depth);
  number("send_size", options.send_size);
  return options;
}

std::shared_ptr<PortObject> open_port(const nb::dict& given, const nb::dict& changes) {
  sweep();
  const Settings settings = settings_from(changes);
  const PacketPortOptions options = port_options_from(given);
  // Opening a pipe waits for its other end.
  PacketPort port = Call().run_aside([=] { return PacketPort(options, settings); });
  const auto made = std::make_shared<PortObject>();
  made->port = std::move(port);
  made->timeout = std::chrono::duration<double>(settings.timeout).count();
  return adopt(made);
}

std::uint32_t queue_from(nb::handle number) {
  return static_cast<std::uint32_t>(count_from(number, "queue", kMaxPacketQueues));
}

/// Each is (data, wire length, timestamp, rule). There are none once the source has ended.
nb::list receive_packets(PortObject& self, nb::handle queue, nb::handle count, nb::handle timeout) {
  Call call;
  const PacketReceiver receiver = call.use(self).port->receiver(queue_from(queue), RunsOn::cpu);
  const auto most = static_cast<std::uint32_t>(count_from(count, "count", kMaxPacketDepth));
  if (most == 0) raise(PyExc_ValueError, "count must be 1 or more");
  PacketBatch batch;
  call.run_in_slices(self.seconds(timeout), [&](Timeout slice) {
    batch = receiver.receive_some(Thread(), most, slice);
    return batch.status() != Status::timeout;
  });
  if (batch.status() == Status::timeout) raise_status("timeout", "timeout: no packet has come");
  if (batch.status() != Status::closed) call.require(batch.status());
  nb::list packets;
  for (std::uint32_t index = 0; index < batch.size(); ++index) {
    const Packet packet = batch[index];
    packets.append(nb::make_tuple(nb::bytes(packet.data, packet.length), packet.wire_length,
                                  packet.timestamp, packet.rule));
  }
  batch.release(Thread());
  return packets;
}

/// With no frame, it flushes.
void send_frame(PortObject& self, nb::handle queue, nb::handle frame, nb::handle time,
                nb::handle timeout) {
  Call call;
  const PacketSender sender = call.use(self).port->sender(queue_from(queue), RunsOn::cpu);
  const bool flushes = frame.is_none();
  const nb::bytes bytes = flushes ? nb::bytes("") : nb::cast<nb::bytes>(frame);
  const void* data = bytes.data();
  const auto size = static_cast<std::uint32_t>(std::min<std::size_t>(bytes.size(), UINT32_MAX));
  const std::uint64_t due = count_from(time, "time_ns");
  Status status = Status::timeout;
  call.run_in_slices(self.seconds(timeout), [&](Timeout slice) {
    status =
        flushes ? sender.flush(Thread(), slice) : sender.send(Thread(), data, size, due, slice);
    return status != Status::timeout;
  });
  if (status == Status::timeout) raise_status("timeout", "timeout: earlier frames have not left");
  if (status == Status::closed) raise_status("closed", "this PacketPort has stopped");
  if (status == Status::too_large || status == Status::invalid_argument) {
    raise(PyExc_ValueError, "a frame has from 1 to " + std::to_string(self.port->info().send_size) +
                                " bytes, not " + std::to_string(bytes.size()));
  }
  call.require(status);
}

nb::dict port_counters(PortObject& self) {
  const PacketCounters counters = Call().use(self).port->counters();
  nb::dict all;
#define WV_FIELD(name) all[#name] = counters.name
  WV_FIELD(offered), WV_FIELD(received), WV_FIELD(received_bytes), WV_FIELD(dropped);
  WV_FIELD(dropped_by_source), WV_FIELD(unmatched), WV_FIELD(sent), WV_FIELD(send_failures);
#undef WV_FIELD
  return all;
}

nb::tuple port_info(PortObject& self) {
  constexpr std::array kStates{"open", "ended", "cut_short", "failed"};
  constexpr std::array kLinks{"ethernet", "raw_ip", "linux_cooked", "linux_cooked_v2",
                              "bsd_loopback"};
  const PacketPortInfo info = Call().use(self).port->info();
  return nb::make_tuple(nb::bytes(info.name.c_str()), to_string(info.source), info.detail,
                        kLinks.at(static_cast<std::size_t>(info.link)), info.receive_queues,
                        info.send_queues, info.send_size,
                        kStates.at(static_cast<std::size_t>(info.state)), info.problem);
}

template <class Make>
nb::bytes handle_from(PortObject& self, const Make& make) {
  Call call;
  PacketPort& port = *call.use(self).port;
  return bytes_of(call.run([&] { return make(port); }));
}

}  // namespace

void bind_packets(nb::module_& module) {
  module.def("open_port", &open_port);
  nb::class_<PortObject, Resource>(module, "PacketPort")
      .def("receive", &receive_packets, nb::arg(), nb::arg(), nb::arg().none())
      .def("send", &send_frame, nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none())
      .def("stop",
           [](PortObject& self) {
             Call call;
             PacketPort& port = *call.use(self).port;
             call.run([&port] { port.close(); });
           })
      .def("receiver",
           [](PortObject& self, std::uint32_t queue) {
             return handle_from(
                 self, [=](PacketPort& port) { return port.receiver(queue, RunsOn::gpu); });
           })
      .def("sender",
           [](PortObject& self, std::uint32_t queue) {
             return handle_from(self,
                                [=](PacketPort& port) { return port.sender(queue, RunsOn::gpu); });
           })
      .def("ring",
           [](PortObject& self, std::uint32_t depth) {
             return handle_from(self, [=](PacketPort& port) {
               return port.create_ring(depth, RunsOn::gpu, RunsOn::gpu);
             });
           })
      .def("info", &port_info)
      .def("counters", &port_counters);
}

}  // namespace wv::python

#else

void wv::python::bind_packets(nb::module_& module) {
  module.def("open_port", [](const nb::args& /*ignored*/) {
    throw Error(
        "this package was built without packet processing; install libpcap-dev and rebuild");
  });
}

#endif
