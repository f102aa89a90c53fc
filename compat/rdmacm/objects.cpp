#include "rdmacm/objects.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <exception>

#include "base/log.hpp"
#include "base/system.hpp"
#include "rdmacm/service.hpp"

namespace wv::rdmacm {
namespace {

struct Refusal : std::exception {
  explicit Refusal(int code) : error(code) {}
  int error;
};

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t acknowledged = PTHREAD_COND_INITIALIZER;

// The child inherits the handles, but the connections and ports stay the parent's.
void start_child() {
  acknowledged = PTHREAD_COND_INITIALIZER;
  Service::abandon();
  handles().listeners.clear();
  for (auto& [handle, id] : handles().ids) {
    if (id->stage != Id::Stage::idle) id->stage = Id::Stage::retired;
    id->connection = 0;
    id->names.clear();
    id->groups.clear();
  }
  for (auto& [handle, channel] : handles().channels) channel->renew();
  ::pthread_mutex_unlock(&mutex);
}

// After libibverbs has registered its handlers, so a fork takes our lock before its own.
__attribute__((constructor)) void at_load() {
  ::pthread_atfork([] { ::pthread_mutex_lock(&mutex); }, [] { ::pthread_mutex_unlock(&mutex); },
                   start_child);
}

__attribute__((destructor)) void at_exit() { Service::leave(); }

// A child reads the application's flags from a channel, and then renews it.
std::array<base::FileDescriptor, 2> socket_pair() {
  std::array<int, 2> ends = {-1, -1};
  ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  return {base::FileDescriptor::inheritable(ends[0]), base::FileDescriptor::inheritable(ends[1])};
}

}  // namespace

void refuse(int error) { throw Refusal(error); }

Lock::Lock() {
  ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
  ::pthread_mutex_lock(&mutex);
}

Lock::~Lock() {
  ::pthread_mutex_unlock(&mutex);
  ::pthread_setcancelstate(cancel_state_, nullptr);
}

void Lock::wait_for_acknowledgement() { ::pthread_cond_wait(&acknowledged, &mutex); }
void Lock::note_acknowledgement() { ::pthread_cond_broadcast(&acknowledged); }

// Cancellation unwinds through here, so nothing may catch everything.
int guarded(const std::function<void()>& body) {
  int error = 0;
  try {
    body();
    return 0;
  } catch (const Refusal& refusal) {
    error = refusal.error;
  } catch (const std::bad_alloc&) {
    error = ENOMEM;
  } catch (const std::exception& failure) {
    base::log(LogLevel::error, LogLevel::error, failure.what());
    error = ENODEV;
  }
  errno = error;
  return -1;
}

int locked(const std::function<void()>& body) {
  const Lock lock;
  const int result = guarded(body);
  const int error = errno;
  if (Service* service = Service::existing()) guarded([&] { service->flush(); });
  errno = error;
  return result;
}

Event::Event(Id& about, rdma_cm_event_type type, int result) : rdma_cm_event{}, owner(&about) {
  id = &about;
  event = type;
  status = result;
  param.ud = {};
}

// The two kinds of parameters begin alike.
void Event::set_data(std::span<const std::byte> bytes) {
  std::ranges::copy(bytes, data.begin());
  param.conn.private_data = data.data();
  param.conn.private_data_len = static_cast<std::uint8_t>(bytes.size());
}

Channel::Channel() : rdma_event_channel{} {
  auto [reader, writer] = socket_pair();
  require(static_cast<bool>(reader), errno);
  fd = reader.get();
  reader_ = std::move(reader);
  writer_ = std::move(writer);
}

void Channel::push(std::unique_ptr<Event> event) {
  events_.push_back(std::move(event));
  show();
}

std::unique_ptr<Event> Channel::pop() {
  if (events_.empty()) return nullptr;
  std::unique_ptr<Event> first = std::move(events_.front());
  events_.pop_front();
  show();
  return first;
}

Channel::Events Channel::extract(const std::function<bool(const Event&)>& wanted) {
  Events taken;
  for (std::unique_ptr<Event>& event : events_) {
    if (wanted(*event)) taken.push_back(std::move(event));
  }
  std::erase(events_, nullptr);
  if (!taken.empty()) show();
  return taken;
}

void Channel::wait() const {
  char byte = 0;
  const ssize_t size = ::recv(reader_.get(), &byte, 1, MSG_PEEK);
  require(size > 0, size < 0 ? errno : EBADF);
}

void Channel::renew() {
  events_.clear();
  shown_ = false;
  auto [reader, writer] = socket_pair();
  ::fcntl(reader.get(), F_SETFL, ::fcntl(fd, F_GETFL));
  if (::dup3(reader.get(), fd, O_CLOEXEC) >= 0) writer_ = std::move(writer);
}

// One byte stands for all the events. It is written afresh, for those who wait for an edge, and
// before the old one goes, so that the descriptor never looks empty when it is not.
void Channel::show() {
  char byte = 0;
  if (!events_.empty()) ::send(writer_.get(), &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (shown_) ::recv(reader_.get(), &byte, 1, MSG_DONTWAIT);
  shown_ = !events_.empty();
}

Event& Id::post(rdma_cm_event_type type, int status) {
  auto made = std::make_unique<Event>(*this, type, status);
  Event& result = *made;
  events->push(std::move(made));
  return result;
}

// The requests that a listener has not handed out go with it.
void Id::move_to(const std::shared_ptr<Channel>& other) {
  const std::shared_ptr<Channel> old = std::exchange(events, other);
  channel = other.get();
  if (old == nullptr || old == other) return;
  for (auto& waiting : old->extract([&](const Event& each) { return each.owner == this; })) {
    Id& subject = *static_cast<Id*>(waiting->id);
    other->push(std::move(waiting));
    if (&subject == this) continue;
    subject.events = other;
    subject.channel = other.get();
    for (auto& later : old->extract([&](const Event& each) { return each.id == &subject; })) {
      other->push(std::move(later));
    }
  }
}

Handles& handles() {
  static auto* all = new Handles();
  return *all;
}

Id& id_of(const rdma_cm_id* handle) {
  const auto found = handles().ids.find(handle);
  require(found != handles().ids.end());
  return *found->second;
}

std::shared_ptr<Channel> make_channel() {
  auto channel = std::make_shared<Channel>();
  return handles().channels[channel.get()] = channel;
}

Id& make_id(const std::shared_ptr<Channel>& channel, void* context, rdma_port_space space,
            ibv_qp_type type) {
  auto id = std::make_unique<Id>();
  id->synchronous = channel == nullptr;
  id->move_to(channel != nullptr ? channel : make_channel());
  id->context = context;
  id->ps = space;
  id->qp_type = type;
  id->ours.first_psn = base::unpredictable_u32() & 0xffffff;
  const rdma_cm_id* handle = id.get();
  return *(handles().ids[handle] = std::move(id));
}

void drop_names(Id& id, std::size_t kept) {
  for (; id.names.size() > kept; id.names.pop_back()) {
    handles().listeners.erase(id.names.back());
    Service::get().directory().drop(id.names.back());
  }
}

void retire(Id& id) {
  const auto end = [](Id& each) {
    each.stage = Id::Stage::retired;
    if (each.connection != 0) Service::get().release(each);
    return each.events->extract([&](const Event& event) { return event.owner == &each; });
  };
  drop_names(id);
  for (const auto& event : end(id)) {
    if (event->id == &id) continue;
    end(id_of(event->id));  // A request that the application never saw.
    handles().ids.erase(event->id);
  }
}

int operate(rdma_cm_id* handle, const std::function<void(Id&)>& body) {
  bool waits = false;
  const int result = locked([&] {
    Id& id = id_of(handle);
    body(id);
    waits = id.synchronous;
  });
  return waits ? await_event(handle) : result;
}

int await_event(rdma_cm_id* handle) {
  if (handle->event != nullptr) rdma_ack_cm_event(std::exchange(handle->event, nullptr));
  if (rdma_get_cm_event(handle->channel, &handle->event) != 0) return -1;
  const rdma_cm_event& event = *handle->event;
  if (event.status == 0) return 0;
  // A positive status is the peer's reason, and no error number.
  errno = event.status < 0 ? -event.status : ECONNREFUSED;
  return -1;
}

}  // namespace wv::rdmacm
