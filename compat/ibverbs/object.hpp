// An open device, and what all the things that it owns have in common.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "ibverbs/adapter.hpp"
#include "ibverbs/call.hpp"
#include "ibverbs/events.hpp"
#include "ibverbs/limits.hpp"

namespace wv::ibverbs {

class Context;

/// Each kind also derives from its structure in verbs.h, which is what the application holds.
class Object {
 public:
  /// With an adapter, the object lives in this process's NIC and is of no use after a fork.
  explicit Object(Context& owner, Adapter* adapter = nullptr);
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  Context& owner() const { return owner_; }
  Adapter& adapter() const { return *adapter_; }
  std::uint32_t id() const { return id_; }
  bool inherited() const { return adapter_ != nullptr && adapter_->inherited(); }

  virtual bool busy() const { return users != 0; }
  /// Takes it out of the NIC, after which it raises no event. Not called if it is inherited.
  virtual void retire() {}

  std::uint32_t users = 0;
  Unacknowledged unacknowledged;

 private:
  Context& owner_;
  Adapter* const adapter_;
  const std::uint32_t id_;
};

/// A reference that keeps an object busy. Changing one needs the set-up lock.
template <class T>
class Use {
 public:
  Use() = default;
  explicit Use(T* object) : object_(object) {
    if (object_ != nullptr) ++object_->users;
  }
  Use(Use&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Use& operator=(Use&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  Use(const Use&) = delete;
  Use& operator=(const Use&) = delete;
  ~Use() {
    if (object_ != nullptr) --object_->users;
  }

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }

 private:
  T* object_ = nullptr;
};

/// All calls need the set-up lock.
class Context : public verbs_context {
 public:
  explicit Context(ibv_device* device);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  /// As the kernel does, ends whatever the application has left.
  ~Context();

  static Context& of(ibv_context* context);

  template <class T, class... Arguments>
  T* create(Arguments&&... arguments) {
    require(objects_.size() < kMostObjects, "the context has too many objects", ENOMEM);
    auto object = std::make_unique<T>(*this, std::forward<Arguments>(arguments)...);
    T* made = object.get();
    objects_.emplace(made->id(), std::move(object));
    return made;
  }
  void destroy(Object& object);
  std::uint32_t next_id();

  EventQueue events;
  std::uint64_t device_memory = 0;  ///< Bytes allocated.

 private:
  base::FileDescriptor command_;
  std::map<std::uint32_t, std::unique_ptr<Object>> objects_;
  std::uint32_t last_id_ = 0;
};

/// Our object behind the application's pointer, unchecked.
template <class T, class Native>
T& as(Native* native) {
  return static_cast<T&>(*native);
}

/// The same for a verb that uses the object, together with others of `owner` if that is given.
template <class T, class Native>
T& checked(Native* native, const Context* owner = nullptr) {
  require(native != nullptr, "an object is null");
  T& object = as<T>(native);
  require(native->handle == object.id(), "an object's handle is wrong", ENOENT);
  require(owner == nullptr || owner == &object.owner(), "an object is of another context");
  require(!object.inherited(), "an object was made before this process was forked", EIO);
  return object;
}

template <class T, class Native>
int destroy(Native* native) {
  return call([native] {
    require(native != nullptr, "the object to destroy is null");
    T& object = as<T>(native);
    if constexpr (requires { native->handle; }) {
      require(native->handle == object.id(), "the object's handle is wrong", ENOENT);
    }
    object.owner().destroy(object);
  });
}

// Each fills in the functions that verbs.h calls through the context.
void add_device_verbs(verbs_context& table);
void add_domain_verbs(verbs_context& table);
void add_memory_verbs(verbs_context& table);
void add_completion_verbs(verbs_context& table);
void add_queue_pair_verbs(verbs_context& table);
void add_shared_receive_verbs(verbs_context& table);
void add_post_verbs(verbs_context& table);

}  // namespace wv::ibverbs
