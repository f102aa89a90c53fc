#include "ibverbs/object.hpp"

#include <fcntl.h>

namespace wv::ibverbs {

Object::Object(Context& owner, Adapter* adapter)
    : owner_(owner), adapter_(adapter), id_(owner.next_id()) {}

Context::Context(ibv_device* device)
    : verbs_context{},
      command_(base::FileDescriptor::inheritable(::open("/dev/null", O_RDWR | O_CLOEXEC))) {
  sz = sizeof(verbs_context);
  context.device = device;
  context.cmd_fd = command_.get();
  context.async_fd = events.descriptor();
  context.num_comp_vectors = kCompletionVectors;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;  // NOLINT(performance-no-int-to-ptr)
  for (const auto add : {add_device_verbs, add_domain_verbs, add_memory_verbs, add_completion_verbs,
                         add_queue_pair_verbs, add_shared_receive_verbs, add_post_verbs}) {
    add(*this);
  }
}

Context::~Context() {
  // Nothing uses what is newer than itself, except a window or a region that was changed.
  while (!objects_.empty()) {
    for (auto next = objects_.end(); next != objects_.begin();) {
      Object& object = *(--next)->second;
      if (object.users != 0) continue;
      if (!object.inherited()) object.retire();
      next = objects_.erase(next);
    }
  }
}

Context& Context::of(ibv_context* context) {
  require(context != nullptr && verbs_get_ctx(context) != nullptr, "the context is not one");
  return static_cast<Context&>(*verbs_get_ctx(context));
}

std::uint32_t Context::next_id() {
  while (objects_.contains(++last_id_)) {
  }
  return last_id_;
}

void Context::destroy(Object& object) {
  require(!object.busy(), "the object is in use", EBUSY);
  if (!object.inherited()) {
    object.retire();
    // The thread that is to acknowledge may need other verbs first.
    setup_mutex().unlock();
    object.unacknowledged.wait();
    setup_mutex().lock();
  }
  objects_.erase(object.id());
}

}  // namespace wv::ibverbs
