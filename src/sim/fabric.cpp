#include "sim/fabric.hpp"

#include <algorithm>
#include <utility>

namespace wv::sim {
namespace {

constexpr std::uint32_t kPauseFrameSize = 84;

std::uint64_t longest_frame(const FabricModel& model) {
  return wire_size(wire::Opcode::write_only_immediate, model.mtu);
}

}  // namespace

std::uint64_t headroom_of(const FabricModel& model) {
  // The cable both ways, the frame that crossed the threshold, one that delays the pause, and one
  // that the neighbour has just begun.
  const double rate = std::max(model.link_rate, model.bottleneck.value_or(0));
  const auto cable = static_cast<std::uint64_t>(2 * seconds(model.delay) * rate);
  return model.flow_control.headroom.value_or(cable + 3 * longest_frame(model) +
                                              2 * std::uint64_t{kPauseFrameSize});
}

Fabric::Fabric(const FabricModel& model, Agenda& agenda, Edge& edge)
    : model_(model),
      agenda_(agenda),
      edge_(edge),
      dice_(model.seed),
      nics_(model.topology.nics()),
      leaves_(model.topology.leaves()),
      uplinks_(leaves_ * model.topology.spines),
      headroom_(headroom_of(model)),
      ports_(2 * std::size_t{nics_ + uplinks_}),
      free_buffer_(leaves_ + model.topology.spines, model.buffer) {
  const Topology& topology = model.topology;
  for (std::uint32_t nic = 0; nic < nics_; ++nic) {
    leaf_of_.push_back(topology.leaf_of(nic));
    connect(nic, nics_ + nic, leaf_of_[nic],
            nic < topology.rails ? model.bottleneck.value_or(model.link_rate) : model.link_rate);
  }
  for (std::uint32_t link = 0; link < uplinks_; ++link) {
    const std::uint32_t uplink = 2 * nics_ + link;
    ports_[uplink].owner = link / topology.spines;
    connect(uplink, uplink + uplinks_, leaves_ + link % topology.spines, model.link_rate);
  }
}

void Fabric::connect(std::uint32_t lower, std::uint32_t upper, std::uint32_t owner, double rate) {
  ports_[lower].peer = upper;
  ports_[upper].peer = lower;
  ports_[upper].owner = owner;
  ports_[lower].picoseconds_per_byte = ports_[upper].picoseconds_per_byte = 1e12 / rate;
}

std::uint32_t Fabric::route(std::uint32_t owner, const Frame& frame) const {
  const std::uint32_t leaf = leaf_of_[frame.destination];
  const std::uint32_t spines = model_.topology.spines;
  if (owner == leaf) return nics_ + frame.destination;
  if (owner < leaves_) return 2 * nics_ + owner * spines + frame.entropy % spines;
  return 2 * nics_ + uplinks_ + leaf * spines + (owner - leaves_);
}

void Fabric::send(std::uint32_t nic, const Frame& frame) {
  if (free_slots_.empty()) {
    free_slots_.push_back(static_cast<std::uint32_t>(slots_.size()));
    slots_.emplace_back();
  }
  const std::uint32_t slot = free_slots_.back();
  free_slots_.pop_back();
  slots_[slot].frame = frame;
  enqueue(nic, slot);
}

void Fabric::handle(const Event& event) {
  if (event.what == Happening::arrival) return arrive(event.subject);
  Port& port = ports_[event.subject];
  if (event.what == Happening::port_free) {
    port.awaits_free = false;
  } else {
    port.paused = event.what == Happening::pause;
  }
  serve(event.subject);
  if (port.owner == kNone) edge_.on_departure(event.subject);
}

void Fabric::pause_from(std::uint32_t nic, Instant length) {
  const Instant start = agenda_.now() + model_.delay;
  agenda_.add(start, Happening::pause, ports_[nic].peer);
  agenda_.add(start + length, Happening::resume, ports_[nic].peer);
}

void Fabric::arrive(std::uint32_t slot) {
  Port& ingress = ports_[slots_[slot].ingress];
  if (ingress.owner == kNone) {
    const Frame frame = slots_[slot].frame;  // The edge may send, which moves the slots.
    free_slots_.push_back(slot);
    if (dice_.chance(model_.loss)) {
      ++counters_.random_losses;
    } else {
      edge_.deliver(frame);
    }
    return;
  }
  const Frame& frame = slots_[slot].frame;
  if (ingress.owner >= leaves_) counters_.spine_bytes += frame.size;
  if (frame.urgent || admit(ingress, frame.size)) return enqueue(route(ingress.owner, frame), slot);
  ++counters_.drops;
  free_slots_.push_back(slot);
}

void Fabric::enqueue(std::uint32_t port, std::uint32_t slot) {
  Port& egress = ports_[port];
  Frame& frame = slots_[slot].frame;
  Line& line = frame.urgent ? egress.urgent : egress.data;
  (line.frames++ == 0 ? line.head : slots_[line.tail].next) = slot;
  line.tail = slot;
  if (egress.owner != kNone && !frame.urgent) {
    if (model_.marking.on_arrival) mark(frame, egress.depth);
    set_depth(egress, egress.depth + frame.size);
  }
  serve(port);
  deepest_ = std::max(deepest_, egress.depth);
}

void Fabric::serve(std::uint32_t port) {
  Port& egress = ports_[port];
  const auto has_work = [&egress] {
    return egress.urgent.frames != 0 || (egress.data.frames != 0 && !egress.paused);
  };
  if (egress.awaits_free || !has_work()) return;
  if (egress.busy_until <= agenda_.now()) {
    Line& line = egress.urgent.frames != 0 ? egress.urgent : egress.data;
    Slot& slot = slots_[line.head];
    agenda_.add(occupy(egress, slot.frame.size), Happening::arrival, line.head);
    line.head = slot.next;
    --line.frames;
    if (egress.owner != kNone && !slot.frame.urgent) {
      set_depth(egress, egress.depth - slot.frame.size);
      if (!model_.marking.on_arrival) mark(slot.frame, egress.depth);
      release(ports_[slot.ingress], slot.frame.size);
    }
    slot.ingress = egress.peer;
    if (!has_work()) return;
  }
  egress.awaits_free = true;
  agenda_.add(egress.busy_until, Happening::port_free, port);
}

/// Sends that many bytes as soon as the link is free, and returns when they have all arrived.
Instant Fabric::occupy(Port& port, std::uint32_t size) {
  port.busy_until = std::max(port.busy_until, agenda_.now()) +
                    Instant(static_cast<std::int64_t>(size * port.picoseconds_per_byte));
  return port.busy_until + model_.delay;
}

void Fabric::set_depth(Port& port, std::uint64_t depth) {
  const Instant held = agenda_.now() - std::exchange(port.depth_changed, agenda_.now());
  port.depth_integral += static_cast<double>(port.depth) * static_cast<double>(held.count());
  port.depth = depth;
}

void Fabric::mark(Frame& frame, std::uint64_t depth) {
  const Marking& red = model_.marking;
  if (depth <= red.least || !frame.markable || frame.marked) return;
  frame.marked =
      depth > red.most || dice_.chance(red.probability * static_cast<double>(depth - red.least) /
                                       static_cast<double>(red.most - red.least));
  if (frame.marked) ++counters_.marks;
}

std::uint64_t Fabric::threshold(const Port& ingress) const {
  return std::min(free_buffer_[ingress.owner], model_.flow_control.threshold.value_or(UINT64_MAX));
}

bool Fabric::admit(Port& ingress, std::uint32_t size) {
  std::uint64_t& free = free_buffer_[ingress.owner];
  const bool lossless = model_.flow_control.enabled;
  if (lossless ? !ingress.pausing && ingress.in_shared + size <= threshold(ingress)
               : size <= free) {
    ingress.in_shared += size;
    free -= size;
    return true;
  }
  if (!lossless) return false;
  const bool fits = ingress.in_headroom + size <= headroom_;
  if (fits) ingress.in_headroom += size;
  // Only a departure resumes a port, so one that holds nothing must not be paused.
  if (ingress.in_shared + ingress.in_headroom != 0) set_pausing(ingress, true);
  return fits;
}

void Fabric::release(Port& ingress, std::uint32_t size) {
  const std::uint64_t from_headroom = std::min<std::uint64_t>(size, ingress.in_headroom);
  ingress.in_headroom -= from_headroom;
  ingress.in_shared -= size - from_headroom;
  free_buffer_[ingress.owner] += size - from_headroom;
  if (ingress.pausing && ingress.in_headroom == 0 &&
      (ingress.in_shared == 0 ||
       ingress.in_shared + 2 * longest_frame(model_) <= threshold(ingress))) {
    set_pausing(ingress, false);
  }
}

void Fabric::set_pausing(Port& ingress, bool pausing) {
  if (std::exchange(ingress.pausing, pausing) == pausing) return;
  if (pausing) ++counters_.pauses;
  agenda_.add(occupy(ingress, kPauseFrameSize), pausing ? Happening::pause : Happening::resume,
              ingress.peer);
}

std::uint64_t Fabric::take_deepest_queue() {
  std::uint64_t present = 0;
  for (const Port& port : ports_) present = std::max(present, port.depth);
  return std::exchange(deepest_, present);
}

double Fabric::take_mean_queue() {
  double most = 0;
  for (Port& port : ports_) {
    set_depth(port, port.depth);
    most = std::max(most, std::exchange(port.depth_integral, 0));
  }
  const Instant length = agenda_.now() - std::exchange(mean_since_, agenda_.now());
  return most == 0 ? 0 : most / static_cast<double>(length.count());
}

}  // namespace wv::sim
