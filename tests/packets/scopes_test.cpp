// The data path, from CPU threads and from each scope of a kernel.
#include <algorithm>

#include "packets/places.hpp"
#include "packets/rig.hpp"
#include "warpverbs/gpus.hpp"
#include "warpverbs/warpverbs.hpp"

namespace wv::test {
namespace {

class Scopes : public testing::TestWithParam<Place> {
 protected:
  /// A job, its memory and its workers.
  class Stage {
   public:
    Stage(Place place, std::size_t packets)
        : place_(place),
          records_(allocate_for(place, (packets + 1) * sizeof(Record), true)),
          workers_(allocate_for(place, kWorkers * sizeof(Worker), true)),
          scratch_(allocate_for(place, kWorkers * sizeof(Job::Scratch), false)) {
      job.records = static_cast<Record*>(records_.get());
      job.workers = static_cast<Worker*>(workers_.get());
      job.scratch = static_cast<Job::Scratch*>(scratch_.get());
    }

    void start() { wait_ = start_job(place_, job); }

    /// How many packets the workers had. Each must have stopped at `expected`.
    std::uint64_t finish(Status expected = Status::closed) {
      wait_();
      std::uint64_t packets = 0;
      for (const Worker& worker : std::span(job.workers, kWorkers)) {
        EXPECT_STREQ(to_string(worker.status), to_string(expected));
        packets += worker.packets;
      }
      return packets;
    }

    Job job;

   private:
    Place place_;
    std::shared_ptr<void> records_;
    std::shared_ptr<void> workers_;
    std::shared_ptr<void> scratch_;
    std::function<void()> wait_;
  };

  void SetUp() override {
    if (GetParam() == Place::cpu) return;
    const std::string why_none = survey_gpus().why_none;
    if (!why_none.empty()) skip_unless_required("WARPVERBS_TEST_REQUIRE_GPU", why_none);
  }

  static RunsOn runs_on(Place place = GetParam()) {
    return place == Place::cpu ? RunsOn::cpu : RunsOn::gpu;
  }

  /// Of every alignment, with some jumbo frames, and enough to go round both rings of a queue.
  PacketPortOptions file_of_frames() {
    for (std::uint32_t i = 0; i < (small_run() ? 300U : 1200U); ++i) {
      frames_.push_back(udp_frame(i, i % 11 == 0 ? 9000 - i % 16 : 46 + i * 37 % 400));
    }
    PacketPortOptions options = small_options();
    options.file = folder_ / "in.pcap";
    options.runs_on = runs_on();
    options.receive_depth = 256;
    write_capture(options.file, frames_);
    return options;
  }

  static PacketPortOptions loopback() {
    PacketPortOptions options = small_options();
    options.udp = "127.0.0.1:0";
    options.runs_on = runs_on();
    return options;
  }

  void expect_records(const Record* records) const {
    constexpr std::uint32_t kSplit = kUdpHeaders + Job::kOwnHeader;
    for (std::size_t i = 0; i < frames_.size() && !HasFailure(); ++i) {
      const Packet sent = packet_of(frames_[i]);
      EXPECT_EQ(records[i].length, sent.length) << i;
      EXPECT_EQ(records[i].timestamp, time_of_frame(i)) << i;
      EXPECT_EQ(records[i].whole, digest(sent.data, sent.length)) << i;
      EXPECT_EQ(records[i].headers, digest(sent.data, kSplit)) << i;
      EXPECT_EQ(records[i].payload, digest(sent.data + kSplit, sent.length - kSplit)) << i;
      EXPECT_TRUE(records[i].has_right_checksums) << i;
    }
  }

  void hand_over_to(Place consumer) {
    PacketPort port(file_of_frames(), packet_settings());
    Stage first(GetParam(), 0);
    Stage second(consumer, frames_.size());
    first.job.queue = port.receiver();
    first.job.sink = Job::Sink::ring;
    first.job.ring = second.job.ring = port.create_ring(3, runs_on(), runs_on(consumer));
    second.job.from_ring = true;
    first.start();
    second.start();
    EXPECT_EQ(first.finish(), frames_.size());
    first.job.ring.close(Thread());
    EXPECT_EQ(second.finish(), frames_.size());
    expect_records(second.job.records);
  }

  TemporaryFolder folder_;
  std::vector<Frame> frames_;
};

TEST_P(Scopes, EachPacketGoesToOneScopeAndItsPayloadIsGathered) {
  PacketPort port(file_of_frames(), packet_settings());
  Stage stage(GetParam(), frames_.size());
  stage.job.queue = port.receiver();
  stage.start();
  EXPECT_EQ(stage.finish(), frames_.size());
  expect_records(stage.job.records);
}

TEST_P(Scopes, ARingHandsBatchesToOtherScopesAndToTheCpu) {
  // compute-sanitizer may run two kernels one after the other.
  if (!small_run()) hand_over_to(GetParam());
  frames_.clear();
  if (GetParam() != Place::cpu || small_run()) hand_over_to(Place::cpu);
}

TEST_P(Scopes, EveryFrameThatIsSentArrivesWhole) {
  PacketPortOptions options = file_of_frames();
  options.output_file = folder_ / "out.pcap";
  PacketPort port(options, packet_settings());
  Stage stage(GetParam(), 0);
  stage.job.queue = port.receiver();
  stage.job.sender = port.sender();
  stage.job.sink = Job::Sink::echo;
  stage.start();
  stage.finish();
  port.close();
  EXPECT_EQ(port.counters().sent, frames_.size());

  options = small_options();
  options.file = folder_ / "out.pcap";
  PacketPort written(options, packet_settings());
  std::vector<Frame> echoes(frames_.size());
  for (const Arrival& echo : take(written.receiver())) {
    echoes.at(echo.timestamp - time_of_frame(0)) = echo.frame;
  }
  EXPECT_TRUE(echoes == frames_);
}

TEST_P(Scopes, AReceiveHoldsOutForItsCountAndAWaitEndsAtItsTimeout) {
  PacketPort port(loopback(), packet_settings());
  Stage stage(GetParam(), 64);
  stage.job.queue = port.receiver();
  stage.job.fills_batches = true;
  stage.job.timeout = std::chrono::milliseconds(5);
  stage.start();
  EXPECT_EQ(stage.finish(Status::timeout), 0U);

  stage.job.timeout = {};
  // Under compute-sanitizer a launch may block.
  const std::jthread sender([&] {
    const UdpPeer peer("127.0.0.1");
    for (std::uint32_t i = 0; i < Job::kBatch + 3; ++i) {
      peer.send(address_of(port), "one at a time");
      EXPECT_TRUE(eventually([&] { return port.counters().received == i + 1; }));
    }
    port.close();
  });
  stage.start();
  EXPECT_EQ(stage.finish(), Job::kBatch + 3);
  EXPECT_EQ(stage.job.records[0].batch_size, Job::kBatch);
  EXPECT_EQ(stage.job.records[Job::kBatch].batch_size, 3U);
}

TEST_P(Scopes, AReaderThatIsLateShowsAsCountedDrops) {
  PacketPortOptions options = loopback();
  options.receive_depth = 16;
  PacketPort port(options, packet_settings());
  const UdpPeer peer("127.0.0.1");
  for (int i = 0; i < 50; ++i) peer.send(address_of(port), "too fast");
  ASSERT_TRUE(eventually([&] { return port.counters().offered == 50; }));
  port.close();
  Stage stage(GetParam(), 16);
  stage.job.queue = port.receiver();
  stage.start();
  EXPECT_EQ(stage.finish(), 16U);
  EXPECT_EQ(port.counters().received, 16U);
  EXPECT_EQ(port.counters().queues[0].dropped, 34U);
}

TEST_P(Scopes, RdmaWritesLandWhileScopesWaitForPackets) {
  constexpr std::size_t kSize = 64U << 10;
  Settings settings = packet_settings();
  settings.path = Path::roce;
  settings.ports = {21000, 24000};
  settings.lanes = 1;
  settings.peer_timeout = patience();
  const std::shared_ptr<void> target = allocate_for(GetParam(), kSize, false);
  Frame sent = udp_frame(1, kSize);
  Frame read(kSize);
  Nic nic(settings);
  const Region far = nic.register_memory(target.get(), kSize);
  const Region from = nic.register_memory(sent.data(), kSize);
  const Region back = nic.register_memory(read.data(), kSize);
  Queue one = nic.create_queue();
  Queue other = nic.create_queue();
  one.connect(other.address());
  other.connect(one.address());
  PacketPort port(loopback(), settings);
  Stage stage(GetParam(), 0);
  stage.job.queue = port.receiver();
  stage.start();
  one.write(far.remote(), from.span());
  EXPECT_EQ(one.wait_all(), Status::ok);
  one.read(back.span(), far.remote());
  EXPECT_EQ(one.wait_all(), Status::ok);
  port.close();
  stage.finish();
  EXPECT_TRUE(read == sent);
}

std::string name_of_place(const testing::TestParamInfo<Place>& info) {
  constexpr const char* kNames[] = {"threads", "thread", "warp", "block", "block_of_48"};
  return kNames[static_cast<int>(info.param)];
}

INSTANTIATE_TEST_SUITE_P(Cpu, Scopes, testing::Values(Place::cpu), name_of_place);
INSTANTIATE_TEST_SUITE_P(Gpu, Scopes,
                         testing::Values(Place::thread, Place::warp, Place::block,
                                         Place::block_of_48),
                         name_of_place);

}  // namespace
}  // namespace wv::test
