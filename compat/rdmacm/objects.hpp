// What stands behind librdmacm's handles. One lock guards all of it.
#pragma once

#include <rdma/rdma_cma.h>

#include <cerrno>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/file_descriptor.hpp"
#include "cm/manager.hpp"

namespace wv::rdmacm {

/// Throws what `guarded` turns into the `errno` of the call.
[[noreturn]] void refuse(int error);

inline void require(bool holds, int error = EINVAL) {
  if (!holds) refuse(error);
}
/// For verbs that return an error number.
inline void check(int error) { require(error == 0, error > 0 ? error : errno); }
/// For verbs that return null and set `errno`.
template <class Object>
Object* check(Object* made) {
  require(made != nullptr, errno);
  return made;
}

/// Holds the library's lock. Meanwhile the thread cannot be cancelled.
class Lock {
 public:
  Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock();

  /// Gives the lock up until some event is acknowledged.
  static void wait_for_acknowledgement();
  static void note_acknowledgement();

 private:
  int cancel_state_ = 0;
};

/// Returns 0, or -1 with `errno` set if `body` throws.
int guarded(const std::function<void()>& body);
/// The same under the lock. Afterwards, whatever `body` gave the manager to send is sent.
int locked(const std::function<void()>& body);

struct Id;

struct Event : rdma_cm_event {
  Event(Id& about, rdma_cm_event_type type, int result);
  void set_data(std::span<const std::byte> bytes);

  Id* owner;  ///< Whose destruction waits for the acknowledgement.
  cm::Bytes<224> data{};
};

/// `fd` is readable exactly while there are events.
class Channel : public rdma_event_channel {
 public:
  using Events = std::deque<std::unique_ptr<Event>>;

  Channel();
  void push(std::unique_ptr<Event> event);
  /// Null if there is none.
  std::unique_ptr<Event> pop();
  Events extract(const std::function<bool(const Event&)>& wanted);
  bool empty() const { return events_.empty(); }
  /// Without the lock. Like a read, it heeds `O_NONBLOCK`, signals and cancellation.
  void wait() const;
  /// In a forked child: stops sharing with the parent, and drops the parent's events.
  void renew();

 private:
  void show();

  base::FileDescriptor reader_;
  base::FileDescriptor writer_;
  Events events_;
  bool shown_ = false;
};

struct Group {
  base::IpAddress address;
  bool receives = true;
  bool attached = false;
};

struct Id : rdma_cm_id {
  enum class Stage : std::uint8_t { idle, bound, listening, resolved, routed, engaged, retired };

  Id() : rdma_cm_id{} {}
  bool is_datagram() const { return qp_type == IBV_QPT_UD; }
  /// Queues an event, which the caller may go on to fill in.
  Event& post(rdma_cm_event_type type, int status = 0);
  void move_to(const std::shared_ptr<Channel>& other);

  std::shared_ptr<Channel> events;
  bool synchronous = false;
  int unacknowledged = 0;
  Stage stage = Stage::idle;

  base::SocketAddress local;
  base::SocketAddress remote;
  std::vector<std::string> names;  ///< Those that it holds in the directory.
  bool reuses_address = false;
  bool only_v6 = false;
  std::uint8_t traffic_class = 0;
  std::optional<std::uint8_t> ack_timeout;

  int backlog = 0;  ///< How many more requests may wait to be fetched.
  std::optional<ibv_qp_init_attr> for_requests;

  ibv_sa_path_rec path{};
  cm::Id connection = 0;
  cm::Offer ours;
  std::optional<cm::Offer> theirs;
  std::uint8_t retries = 0;
  std::vector<Group> groups;
};

/// Every live handle. It is never destroyed, since programs call us from their own destructors.
struct Handles {
  std::map<const rdma_cm_id*, std::unique_ptr<Id>> ids;
  std::map<const rdma_event_channel*, std::shared_ptr<Channel>> channels;
  std::map<const rdma_cm_event*, std::unique_ptr<Event>> events;  ///< Not yet acknowledged.
  std::map<std::string, Id*> listeners;  ///< By their names in the directory.
};
Handles& handles();

/// Refuses a handle that is not live.
Id& id_of(const rdma_cm_id* handle);
std::shared_ptr<Channel> make_channel();
/// With a channel of its own if `channel` is null.
Id& make_id(const std::shared_ptr<Channel>& channel, void* context, rdma_port_space space,
            ibv_qp_type type);
/// Lets go of all but its first `kept` names.
void drop_names(Id& id, std::size_t kept = 0);
/// Ends its connection, frees its port and drops its waiting events and requests.
void retire(Id& id);

/// Runs `body` as `locked` does. If the ID is synchronous, then waits for the resulting event.
int operate(rdma_cm_id* handle, const std::function<void(Id&)>& body);
int await_event(rdma_cm_id* handle);

/// Fills in what a queue pair's move to `state` needs, and returns the mask.
int attributes_for(const Id& id, ibv_qp_state state, ibv_qp_attr& attributes);

// What taking an event from its channel sets off, in the application's thread, which owns the
// queue pair.
void complete_connection(Id& id, Event& event);
void complete_join(Id& id, Event& event);
void fail_queue_pair(const Id& id);

}  // namespace wv::rdmacm
