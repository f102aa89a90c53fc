// Our initiator and our target: names, limits and a bad network.
#include <cstring>

#include "base/refusal.hpp"
#include "storage/scene.hpp"
#include "support/patience.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

class Remote : public testing::Test, public Scene {
 protected:
  void serve() { target_.emplace(served_); }
  File connect(const RemoteOptions& options = {}) {
    return Storage(options_).connect(target_->address(), options);
  }
  std::string why_not(const RemoteOptions& options) {
    return refusal([&] { connect(options); });
  }
  std::string why_not_served() {
    return refusal([&] { serve(); });
  }

  StorageTargetOptions served_{
      .files = {path_}, .listen = loopback_address(), .settings = options_.settings};
};

TEST_F(Remote, ATargetExposesOnlyItsFilesAndOnlyForReading) {
  const Bytes second = noise(3, 2);
  write_whole(served_.files.emplace_back(folder_ / "second"), second);
  served_.listen += " : 4421 ";
  serve();
  Bytes read(3);
  EXPECT_TRUE(ended(connect({.namespace_id = 2}).read(read.data(), 3, 0), IoStatus::ok, 3));
  EXPECT_TRUE(same(read, second));
  EXPECT_THAT(why_not({.namespace_id = 3}), HasSubstr("no namespace 3"));
  EXPECT_THAT(why_not({.namespace_id = 0}), HasSubstr("count from 1"));
  EXPECT_THAT(why_not({.writable = true}), HasSubstr("read-only"));
  EXPECT_THAT(why_not({.nqn = "nqn.other"}), HasSubstr("no subsystem called nqn.other"));
  EXPECT_THAT(why_not({.queues = 129}), HasSubstr("at most 128 queues"));
  const std::string host = target_->address().substr(0, target_->address().find(':'));
  EXPECT_THAT(refusal([&] { Storage(options_).connect(host); }),
              HasSubstr("nothing listens on port 4420"));
}

// It takes port 4791 of 127.0.0.1, which other tests may count on.
using Alone = Remote;

TEST_F(Alone, ATargetListensOnLoopbackWhateverTheSettingsSay) {
  served_.listen = "";
  served_.settings.address = loopback_address();
  // Another program may have the port, and then the refusal names the address.
  const std::string refused = why_not_served();
  EXPECT_THAT(target_ ? target_->address() : refused,
              HasSubstr(target_ ? "127.0.0.1:4420" : "cannot listen on 127.0.0.1:"));
}

TEST_F(Remote, OnlyTheHostsNamedGetIn) {
  served_.allowed_hosts = {"nqn.one", " nqn.two\r\n"};
  serve();
  EXPECT_EQ(connect({.queues = 3, .host_nqn = "nqn.two"}).info().queues, 3U);
  EXPECT_THAT(why_not({.host_nqn = "nqn.tw"}), HasSubstr("does not let in the host nqn.tw"));
  EXPECT_THAT(why_not({}), HasSubstr("does not let in"));
}

TEST_F(Remote, WhatCannotBeServedIsRefusedWithTheCause) {
  const StorageTarget first(served_);
  EXPECT_THAT(why_not_served(), HasSubstr("port 4791 is in use"));
  served_.listen = "0.0.0.0";
  EXPECT_THAT(why_not_served(), HasSubstr("does not name one host"));
  served_.listen = ":65536";
  EXPECT_THAT(why_not_served(), HasSubstr("from 1 to 65535"));
  std::filesystem::create_symlink(path_, served_.files.emplace_back(folder_ / "link"));
  served_.writable = true;
  EXPECT_THAT(why_not_served(), HasSubstr("the same file"));
  served_.files.pop_back();
  write_whole(path_, {});
  EXPECT_THAT(why_not_served(), HasSubstr("it is empty"));
  served_.nqn = std::string(224, 'n');
  EXPECT_THAT(why_not_served(), HasSubstr("not an NQN"));
  served_.files.resize(1025);
  EXPECT_THAT(why_not_served(), HasSubstr("1 to 1024 files"));
}

TEST_F(Remote, AnAddressWithNoTargetIsRefusedInTime) {
  options_.settings.connect_timeout = 50ms;
  const Storage storage(options_);
  EXPECT_THAT(refusal([&] { storage.connect(loopback_address()); }), HasSubstr("nothing answered"));
  EXPECT_THAT(refusal([&] { storage.connect("10.1"); }), HasSubstr("not the address"));
}

TEST_F(Remote, InitiatorsShareTheTargetsAddressAndAgreeOnTheSmallerMtu) {
  options_.settings.address = served_.listen;
  served_.settings.mtu = 1024;
  serve();
  for (const File& file : {connect(), connect()}) {
    Bytes read(kSize);
    EXPECT_TRUE(ended(file.read(read.data(), kSize, 0), IoStatus::ok, kSize));
    EXPECT_TRUE(same(read, contents_));
  }
}

TEST_F(Remote, LongTransfersSurviveLostAndDamagedPackets) {
  constexpr std::size_t kLong = (12U << 20) + 99;  // More commands than the target has buffers.
  write_whole(path_, Bytes(kLong));
  options_.piece_size = 16U << 20;
  options_.settings.faults = {.drop = 0.01, .reorder = 0.01, .duplicate = 0.01, .corrupt = 0.005};
  options_.settings.connect_timeout = patience();
  served_.settings = options_.settings;
  served_.writable = true;
  serve();
  const File file = connect({.writable = true, .queues = 1});
  const Bytes source = noise(kLong, 2);
  Bytes read(kLong);
  EXPECT_TRUE(ended(file.write(source.data(), kLong, 0), IoStatus::ok, kLong));
  EXPECT_TRUE(ended(file.read(read.data(), kLong, 0), IoStatus::ok, kLong));
  EXPECT_TRUE(same(read, source));
  EXPECT_TRUE(same(read_whole(path_), source));
}

TEST_F(Remote, ACommandThatIsNeverAnsweredEndsTheConnection) {
  served_.writable = true;
  serve();
  options_.settings.timeout = 2s;
  const File file = connect({.writable = true});
  const SyncGate gate;
  EXPECT_TRUE(ended(file.flush(), IoStatus::timeout, 0));
  EXPECT_TRUE(ended(file.read(contents_.data(), 1, 0), IoStatus::target_lost, 0));
}

}  // namespace
}  // namespace wv::test
