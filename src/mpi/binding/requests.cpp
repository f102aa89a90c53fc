#include "mpi/binding/requests.hpp"

#include <algorithm>
#include <deque>
#include <mutex>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "mpi/binding/errors.hpp"
#include "mpi/binding/library.hpp"

namespace wv::mpi {
namespace {

struct Request : Enqueued {
  MPI_Request handle = MPI_REQUEST_NULL;
  bool complete = false;  ///< MPI has been told.

  bool is_started() const { return queue->has_started(starts_before); }

  bool poll() {
    if (!complete && queue->poll(*transfer, starts_before)) finish();
    return complete;
  }

  void finish() {
    if (!std::exchange(complete, true)) PMPI_Grequest_complete(handle);
  }
};

struct Table {
  std::mutex mutex;
  std::unordered_map<MPI_Request, std::shared_ptr<Request>> requests;
  std::atomic<bool> used{false};
};

Table& table() {
  static auto* const instance = new Table;
  return *instance;
}

int query_request(void* state, MPI_Status* status) {
  const Request& request = *static_cast<Request*>(state);
  const Transfer& transfer = *request.transfer;
  status->MPI_SOURCE = request.source;
  status->MPI_TAG = request.tag;
  PMPI_Status_set_cancelled(status, 0);
  const bool ended = transfer.ended.load();
  return PMPI_Status_set_elements_x(
      status, MPI_BYTE, ended ? std::min(transfer.message_size, transfer.memory.size) : 0);
}

int free_request(void* state) {
  MPI_Request handle = static_cast<Request*>(state)->handle;
  const std::scoped_lock lock(table().mutex);
  table().requests.erase(handle);
  return MPI_SUCCESS;
}

int cancel_request(void* /*state*/, int /*complete*/) { return MPI_SUCCESS; }

/// Ours among the requests of one call.
class Call {
 public:
  Call(const char* name, int count, const MPI_Request* requests)
      : name_(name), count_(count), all_(requests) {
    if (requests == nullptr || !table().used.load()) return;
    const std::scoped_lock lock(table().mutex);
    for (int index = 0; index < count; ++index) {
      if (requests[index] == MPI_REQUEST_NULL) continue;
      const auto found = table().requests.find(requests[index]);
      has_others_ |= found == table().requests.end();
      if (found != table().requests.end()) ours_.push_back({index, found->second});
    }
  }

  bool empty() const { return ours_.empty(); }
  Request& first() const { return *ours_.front().request; }

  void poll() const {
    for (const Entry& entry : ours_) entry.request->poll();
  }

  /// Until all of ours are complete.
  int wait_for_all() const {
    for (const Entry& entry : ours_) {
      if (!entry.request->is_started()) return refuse_unstarted(*entry.request);
    }
    for (const Entry& entry : ours_) {
      if (entry.request->poll()) continue;
      const TriggerQueue::Waiting waiting(*entry.request->queue);
      for (const Backoff backoff(engine().settings()); !entry.request->poll(); pause(backoff)) {
        let_mpi_progress();
      }
    }
    return MPI_SUCCESS;
  }

  /// Until `test`, which sets its flag when the call may return, does so or fails.
  template <class Test>
  int wait_for_any(const Test& test) const {
    const auto started = [](const Entry& entry) { return entry.request->is_started(); };
    if (std::ranges::none_of(ours_, started) && !others_are_pending()) {
      // Each other is complete, which the test finds, or persistent and inactive.
      int done = 0;
      const int code = test(done);
      return code != MPI_SUCCESS || done != 0 ? code : refuse_unstarted(first());
    }
    std::deque<TriggerQueue::Waiting> waiting;
    // Beside ordinary requests, the caller may not be waiting for ours at all.
    for (std::size_t i = 0; !has_others_ && i < ours_.size(); ++i) {
      waiting.emplace_back(*ours_[i].request->queue);
    }
    for (const Backoff backoff(engine().settings());; pause(backoff)) {
      poll();
      int done = 0;
      if (const int code = test(done); code != MPI_SUCCESS || done != 0) return code;
    }
  }

  /// Reports a failure among those that MPI has just freed, for a call with one status.
  int conclude(int code) const {
    for (const Entry& entry : ours_) {
      if (const int failed = report(entry); failed != MPI_SUCCESS) code = failed;
    }
    return code;
  }

  /// The same with several. `indices` says whose each is, unless they are in order.
  int conclude(int code, MPI_Status* statuses, int count, const int* indices) const {
    if (statuses == MPI_STATUSES_IGNORE) return conclude(code);
    for (const Entry& entry : ours_) {
      const int failed = report(entry);
      if (failed == MPI_SUCCESS) continue;
      for (int i = 0; code == MPI_SUCCESS && i < count; ++i) statuses[i].MPI_ERROR = MPI_SUCCESS;
      code = MPI_ERR_IN_STATUS;
      statuses[indices == nullptr ? entry.index
                                  : std::find(indices, indices + count, entry.index) - indices]
          .MPI_ERROR = failed;
    }
    return code;
  }

  int raise_on(const Request& request, const Refusal& refusal) const {
    return raise({request.context->communicator.load()}, name_, refusal);
  }

 private:
  struct Entry {
    int index;
    std::shared_ptr<Request> request;
  };

  /// MPI moves its own messages only while it is being called.
  void pause(const Backoff& backoff) const {
    has_others_ ? std::this_thread::yield() : backoff.pause();
  }

  bool others_are_pending() const {
    auto next = ours_.begin();
    for (int index = 0; index < count_; ++index) {
      if (next != ours_.end() && next->index == index) {
        ++next;
        continue;
      }
      int idle = 0;
      PMPI_Request_get_status(all_[index], &idle, MPI_STATUS_IGNORE);
      if (idle == 0) return true;
    }
    return false;
  }

  int refuse_unstarted(const Request& request) const {
    return raise_on(request, {MPI_ERR_REQUEST,
                              "a wait with no start: this request would never complete; call "
                              "MPIX_Enqueue_start first"});
  }

  int report(const Entry& entry) const {
    const Request& request = *entry.request;
    if (all_[entry.index] != MPI_REQUEST_NULL) return MPI_SUCCESS;
    request.queue->note_collected(request.starts_before);
    const FailurePointer failure = request.queue->outcome(*request.transfer);
    if (!failure) return MPI_SUCCESS;
    request.transfer->reported.store(true);
    return raise_on(request, refusal_of(*failure));
  }

  const char* name_;
  int count_;
  const MPI_Request* all_;
  std::vector<Entry> ours_;
  bool has_others_ = false;
};

}  // namespace

MPI_Request make_request(Enqueued operation) {
  auto request = std::make_shared<Request>(Request{std::move(operation)});
  if (PMPI_Grequest_start(query_request, free_request, cancel_request, request.get(),
                          &request->handle) != MPI_SUCCESS) {
    refuse(MPI_ERR_OTHER, "MPI has no more requests; complete or free earlier ones");
  }
  const std::scoped_lock lock(table().mutex);
  table().used.store(true, std::memory_order_relaxed);
  table().requests[request->handle] = request;
  return request->handle;
}

}  // namespace wv::mpi

// NOLINTBEGIN(readability-*): MPI's names.
extern "C" {
using wv::mpi::Call;

int MPI_Wait(MPI_Request* request, MPI_Status* status) {
  const Call call(__func__, 1, request);
  if (const int code = call.wait_for_all(); code != MPI_SUCCESS) return code;
  return call.conclude(PMPI_Wait(request, status));
}

int MPI_Waitall(int count, MPI_Request requests[], MPI_Status* statuses) {
  const Call call(__func__, count, requests);
  if (const int code = call.wait_for_all(); code != MPI_SUCCESS) return code;
  return call.conclude(PMPI_Waitall(count, requests, statuses), statuses, count, nullptr);
}

int MPI_Waitany(int count, MPI_Request requests[], int* index, MPI_Status* status) {
  const Call call(__func__, count, requests);
  if (call.empty()) return PMPI_Waitany(count, requests, index, status);
  return call.conclude(call.wait_for_any(
      [&](int& done) { return PMPI_Testany(count, requests, index, &done, status); }));
}

int MPI_Waitsome(int count, MPI_Request requests[], int* completed, int indices[],
                 MPI_Status* statuses) {
  const Call call(__func__, count, requests);
  if (call.empty() || completed == nullptr) {
    return PMPI_Waitsome(count, requests, completed, indices, statuses);
  }
  *completed = 0;
  const int code = call.wait_for_any([&](int& done) {
    const int tested = PMPI_Testsome(count, requests, completed, indices, statuses);
    done = *completed;
    return tested;
  });
  return call.conclude(code, statuses, *completed, indices);
}

int MPI_Test(MPI_Request* request, int* done, MPI_Status* status) {
  const Call call(__func__, 1, request);
  call.poll();
  return call.conclude(PMPI_Test(request, done, status));
}

int MPI_Testall(int count, MPI_Request requests[], int* done, MPI_Status* statuses) {
  const Call call(__func__, count, requests);
  call.poll();
  return call.conclude(PMPI_Testall(count, requests, done, statuses), statuses, count, nullptr);
}

int MPI_Testany(int count, MPI_Request requests[], int* index, int* done, MPI_Status* status) {
  const Call call(__func__, count, requests);
  call.poll();
  return call.conclude(PMPI_Testany(count, requests, index, done, status));
}

int MPI_Testsome(int count, MPI_Request requests[], int* completed, int indices[],
                 MPI_Status* statuses) {
  const Call call(__func__, count, requests);
  call.poll();
  const int code = PMPI_Testsome(count, requests, completed, indices, statuses);
  return completed == nullptr ? code : call.conclude(code, statuses, *completed, indices);
}

int MPI_Request_get_status(MPI_Request request, int* done, MPI_Status* status) {
  Call(__func__, 1, &request).poll();
  return PMPI_Request_get_status(request, done, status);
}

int MPI_Request_free(MPI_Request* request) {
  const Call call(__func__, 1, request);
  if (!call.empty()) {
    call.first().transfer->has_request.store(false);
    call.first().finish();
  }
  return PMPI_Request_free(request);
}

int MPI_Cancel(MPI_Request* request) {
  const Call call(__func__, 1, request);
  if (call.empty()) return PMPI_Cancel(request);
  return call.raise_on(call.first(), {MPI_ERR_UNSUPPORTED_OPERATION,
                                      "cancelling an enqueued operation is not supported"});
}
}
// NOLINTEND(readability-*)
