// Channels, the life of an ID, and events.
#include <array>
#include <chrono>
#include <cstring>
#include <thread>

#include "rdmacm/service.hpp"

using namespace wv::rdmacm;

namespace {

std::shared_ptr<Channel> find_channel(const rdma_event_channel* handle) {
  const auto found = handles().channels.find(handle);
  return found != handles().channels.end() ? found->second : nullptr;
}

// Null stands for itself.
std::shared_ptr<Channel> channel_of(const rdma_event_channel* handle) {
  std::shared_ptr<Channel> channel = find_channel(handle);
  require(channel != nullptr || handle == nullptr);
  return channel;
}

void acknowledge(rdma_cm_event* handle) {
  const auto entry = handles().events.extract(handle);
  require(!entry.empty());
  --entry.mapped()->owner->unacknowledged;
  Lock::note_acknowledgement();
}

void await_acknowledgements(Id& id) {
  if (id.event != nullptr) guarded([&] { acknowledge(std::exchange(id.event, nullptr)); });
  while (id.unacknowledged > 0) Lock::wait_for_acknowledgement();
}

void hand_out_request(Id& id, Event& event) {
  Id& listener = *event.owner;
  ++listener.backlog;
  id.context = listener.context;
  if (!listener.synchronous) return;
  event.owner = &id;  // It becomes the new ID's `event`.
  id.move_to(make_channel());
  id.synchronous = true;
}

rdma_cm_event* take_event(Channel& channel) {
  std::unique_ptr<Event> event = channel.pop();
  if (event == nullptr) return nullptr;
  Id& id = id_of(event->id);
  if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) hand_out_request(id, *event);
  if (event->event == RDMA_CM_EVENT_CONNECT_RESPONSE) complete_connection(id, *event);
  if (event->event == RDMA_CM_EVENT_MULTICAST_JOIN) complete_join(id, *event);
  if (event->event == RDMA_CM_EVENT_REJECTED) fail_queue_pair(id);
  ++event->owner->unacknowledged;
  rdma_cm_event* handle = event.get();
  handles().events[handle] = std::move(event);
  return handle;
}

template <class Value>
Value option_from(const void* value, std::size_t size) {
  require(value != nullptr && size == sizeof(Value));
  Value result{};
  std::memcpy(&result, value, size);
  return result;
}

}  // namespace

rdma_event_channel* rdma_create_event_channel() {
  rdma_event_channel* channel = nullptr;
  locked([&] { channel = make_channel().get(); });
  return channel;
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  locked([&] {
    std::vector<const rdma_cm_id*> left;
    for (const auto& [handle, id] : handles().ids) {
      if (id->channel == channel) left.push_back(handle);
    }
    for (const rdma_cm_id* handle : left) {
      if (handles().ids.contains(handle)) retire(id_of(handle));
    }
    handles().channels.erase(channel);
  });
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space ps) {
  return locked([&] {
    const bool datagram = ps == RDMA_PS_UDP || ps == RDMA_PS_IPOIB;
    require(id != nullptr && (datagram || ps == RDMA_PS_TCP || ps == RDMA_PS_IB));
    *id = &make_id(channel_of(channel), context, ps, datagram ? IBV_QPT_UD : IBV_QPT_RC);
  });
}

int rdma_destroy_id(rdma_cm_id* id) {
  if (locked([&] { retire(id_of(id)); }) != 0) return -1;
  return locked([&] {
    Id& self = id_of(id);
    await_acknowledgements(self);
    if (self.synchronous) handles().channels.erase(self.channel);
    handles().ids.erase(id);
  });
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  return locked([&] {
    Id& self = id_of(id);
    require(!self.synchronous || (channel != nullptr && channel != self.channel));
    const rdma_event_channel* own = self.synchronous ? self.channel : nullptr;
    const std::shared_ptr<Channel> other =
        channel != nullptr ? channel_of(channel) : make_channel();
    await_acknowledgements(self);
    self.move_to(other);
    self.synchronous = channel == nullptr;
    handles().channels.erase(own);
  });
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  return guarded([&] {
    require(channel != nullptr && event != nullptr);
    std::shared_ptr<Channel> source;
    check(locked([&] { source = find_channel(channel); }));
    if (source == nullptr) {
      // Programs such as rping destroy the channel and exit while a thread is on its way here,
      // and that thread exits with an error if it sees one.
      std::this_thread::sleep_for(std::chrono::seconds(1));
      refuse(EBADF);
    }
    for (;;) {
      rdma_cm_event* taken = nullptr;
      check(locked([&] { taken = take_event(*source); }));
      if (taken != nullptr) {
        *event = taken;
        return;
      }
      source->wait();
    }
  });
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  return locked([&] { acknowledge(event); });
}

const char* rdma_event_str(rdma_cm_event_type event) {
#define WV_EVENT(name) "RDMA_CM_EVENT_" #name
  static constexpr std::array kNames = {
      WV_EVENT(ADDR_RESOLVED),  WV_EVENT(ADDR_ERROR),      WV_EVENT(ROUTE_RESOLVED),
      WV_EVENT(ROUTE_ERROR),    WV_EVENT(CONNECT_REQUEST), WV_EVENT(CONNECT_RESPONSE),
      WV_EVENT(CONNECT_ERROR),  WV_EVENT(UNREACHABLE),     WV_EVENT(REJECTED),
      WV_EVENT(ESTABLISHED),    WV_EVENT(DISCONNECTED),    WV_EVENT(DEVICE_REMOVAL),
      WV_EVENT(MULTICAST_JOIN), WV_EVENT(MULTICAST_ERROR), WV_EVENT(ADDR_CHANGE),
      WV_EVENT(TIMEWAIT_EXIT)};
  const auto index = static_cast<std::size_t>(event);
  return index < kNames.size() ? kNames[index] : "UNKNOWN EVENT";
}

int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, size_t optlen) {
  return locked([&] {
    Id& self = id_of(id);
    // A path record is for a subnet manager's fabric.
    require(level != RDMA_OPTION_IB || optname != RDMA_OPTION_IB_PATH, EOPNOTSUPP);
    require(level == RDMA_OPTION_ID, ENOSYS);
    if (optname == RDMA_OPTION_ID_TOS) {
      self.traffic_class = option_from<std::uint8_t>(optval, optlen);
    } else if (optname == RDMA_OPTION_ID_REUSEADDR) {
      const bool reuses = option_from<int>(optval, optlen) != 0;
      require(self.stage == Id::Stage::idle || (reuses && self.stage != Id::Stage::listening));
      self.reuses_address = reuses;
    } else if (optname == RDMA_OPTION_ID_AFONLY) {
      require(self.stage <= Id::Stage::bound);
      self.only_v6 = option_from<int>(optval, optlen) != 0;
    } else {
      require(optname == RDMA_OPTION_ID_ACK_TIMEOUT, ENOSYS);
      const auto timeout = option_from<std::uint8_t>(optval, optlen);
      require(self.qp_type == IBV_QPT_RC && timeout < 32);
      self.ack_timeout = timeout;
    }
  });
}

ibv_context** rdma_get_devices(int* num_devices) {
  ibv_context** list = nullptr;
  locked([&] { list = new ibv_context* [2] { Service::get().device().context.get(), nullptr }; });
  if (num_devices != nullptr) *num_devices = list != nullptr ? 1 : 0;
  return list;
}

void rdma_free_devices(ibv_context** list) { delete[] list; }
