// Which thread polls a lane, and when threads sleep.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

#include "base/file_descriptor.hpp"
#include "nic/lane.hpp"
#include "nic/lookout.hpp"

namespace wv::nic {

inline Time now() { return std::chrono::steady_clock::now(); }

class Progress;

/// Wakes the application threads that sleep in a wait, whenever any lane of the NIC has worked or a
/// counter has changed. It also wakes lanes whose deferred work has then become due.
class News {
 public:
  /// The caller must hold no lane.
  void announce();

  /// For a progress thread that will sleep while work waits for a counter. It looks once more after
  /// the first call, and makes the second when it wakes.
  void listen(Progress& lane);
  void stop_listening(Progress& lane);

  /// Sleeps unless `done()`, until there is news or for `most`. Returns whether there was news.
  template <class Done>
  bool sleep(Duration most, Done done) {
    std::unique_lock lock(mutex_);
    sleepers_.fetch_add(1);
    const bool woken = done() || wake_.wait_for(lock, most) == std::cv_status::no_timeout;
    sleepers_.fetch_sub(1);
    return woken;
  }

 private:
  std::mutex mutex_;
  std::condition_variable wake_;
  static constexpr std::uint64_t kListener = std::uint64_t{1} << 32;
  std::atomic<std::uint64_t> sleepers_{0};  ///< Threads, and above them listeners.
  std::mutex listening_;
  std::array<Progress*, kMaxLanes> listeners_{};
};

/// A lane with its progress thread, which polls while there is work and sleeps when there is none.
///
/// With cores to spare, that thread does everything. When cores are `scarce` it would fight the
/// application for one, so a thread that waits polls the lane itself, and this one stands back.
/// It also stands back, whatever the cores, for a thread that `drive`s, but where there are cores
/// to spare only while packets come singly: a stream is quicker beside the application than in it.
class Progress {
 public:
  /// Sole use of the lane, ahead of the polling threads. Leaving it lets them see what changed.
  class Hold {
   public:
    explicit Hold(Progress& progress);
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();
    Lane& operator*() const { return progress_.lane_; }
    Lane* operator->() const { return &progress_.lane_; }

   private:
    Progress& progress_;
  };

  /// `most_busy` is for the lane's courier, and zero for none.
  Progress(const Settings& settings, const memory::RegionTable& regions, Medium medium, News& news,
           Lookout& lookout, bool scarce, std::uint32_t most_busy);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// For whoever has a `Hold`.
  Lane& held() { return lane_; }

  /// Tells the lane that the endpoint has new work.
  void ring(Endpoint& endpoint);

  /// One spin of a thread that waits. Returns whether that thread did any of the lane's work.
  bool assist(Time now);
  /// Says that threads will `drive`, and may spin on memory in between without ever yielding.
  void expect_drivers() { has_drivers_.store(true); }
  /// One poll by a thread that may leave at any moment without a word, as those of verbs do.
  /// `again` says that it will probably be back at once. Returns as `assist`.
  bool drive(bool again);
  /// Like `ring`, but the caller sends the work itself unless the lane is taken.
  void send(Endpoint& endpoint);
  /// Sends what is only waiting for company: posts, and acknowledgements that were held back. It
  /// gives up after `patience`, since an exit from a signal handler may itself hold the lane.
  void send_held(Duration patience);
  /// The waiting thread is about to sleep, so the progress thread must take over.
  void stand_down();
  /// Wakes the progress thread if it has deferred work to start.
  void wake_if_due();
  /// Wakes the progress thread if a kernel has posted to its idle lane, waits on it or has failed.
  void wake_if_kernels_stir();
  void wake();

  /// An eventfd by which a peer on this host wakes the progress thread.
  int bell() const { return alarm_.get(); }
  News& news() const { return news_; }
  const Settings& settings() const { return settings_; }

 private:
  enum class Rest : std::uint8_t { none, asleep, standing_back };

  void run();
  bool try_poll(Time now, std::uint32_t looks, bool stays = false);
  void note_traffic(Time time);
  bool is_streaming(Time time) const;
  void yield(Time time);
  void yield_now_and_then(Time time);
  void stand_back(Time time, Duration undisturbed);
  void sleep(Time time, Duration quiet);
  void rest(Rest kind, Time until);
  void leave_lookout();

  const Settings& settings_;
  News& news_;
  Lookout& lookout_;
  bool in_lookout_ = false;  ///< For the progress thread alone.
  const bool scarce_;
  Lane lane_;
  const int socket_;
  std::atomic<int> groups_{-1};  ///< The link's, as of the last `Hold`.
  base::FileDescriptor alarm_;
  std::mutex mutex_;
  bool busy_ = false;  ///< The last poll had work. Guarded by the mutex.
  std::atomic<std::uint32_t> holders_{0};
  std::atomic<bool> stopping_{false};
  std::atomic<bool> has_drivers_{false};
  std::atomic<Time> crowded_until_{};
  std::atomic<Duration> crowded_for_{};
  std::atomic<Time> next_yield_{};
  std::uint64_t traffic_ = 0;  ///< The lane's, as last noted. Guarded by the mutex.
  alignas(64) std::atomic<Time> streaming_until_{};
  alignas(64) std::atomic<Rest> rest_{Rest::none};
  alignas(64) std::atomic<Time> lease_{};  ///< Until then, the application does the polling.
  std::thread thread_;
};

}  // namespace wv::nic
