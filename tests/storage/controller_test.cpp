// Commands that our initiator never sends.
#include "storage/controller.hpp"

#include <gmock/gmock.h>

#include "storage/nvme_host.hpp"

namespace wv::test {
namespace {

using storage::Action;
namespace nvme = storage::nvme;

class Commands : public testing::Test {
 protected:
  Commands() {
    subsystem_.nqn = "nqn.target";
    subsystem_.namespaces = {{1000}, {1U << 30}};
    subsystem_.writable = true;
  }
  void SetUp() override { ASSERT_TRUE(attach(admin_, io_, "nqn.target", "nqn.host")); }

  Action decide(const nvme::Command& command) { return io_.decide(command, scratch_); }
  static nvme::Command transfer(nvme::Opcode opcode, std::uint32_t space, std::uint64_t first,
                                std::uint32_t blocks) {
    nvme::Command command = nvme_command(opcode, blocks * 512);
    nvme::command::kNamespace.set(command, space);
    nvme::command::kFirstBlock.set(command, first);
    nvme::command::kLastBlock.set(command, blocks - 1);
    return command;
  }

  storage::Subsystem subsystem_;
  storage::CommandQueue admin_{subsystem_, 0};
  storage::CommandQueue io_{subsystem_, 1};
  std::array<std::byte, storage::kLargestAdminTransfer> scratch_{};
};

TEST_F(Commands, EveryRangeIsChecked) {
  for (const nvme::Opcode opcode : {nvme::kRead, nvme::kWrite}) {
    const Action last = decide(transfer(opcode, 1, 1, 1));
    EXPECT_EQ(std::tuple(last.status, last.offset, last.size),
              std::tuple(nvme::kSuccess, 512U, 512U));
    const auto refuses = [&](const nvme::Command& command, nvme::Status status) {
      const Action action = decide(command);
      return action.kind == Action::Kind::respond && action.status == status;
    };
    EXPECT_TRUE(refuses(transfer(opcode, 1, 1, 2), nvme::kOutOfRange));
    EXPECT_TRUE(refuses(transfer(opcode, 1, 2, 1), nvme::kOutOfRange));
    EXPECT_TRUE(refuses(transfer(opcode, 1, ~std::uint64_t{0}, 2), nvme::kOutOfRange));
    EXPECT_TRUE(refuses(transfer(opcode, 1, std::uint64_t{1} << 55, 1), nvme::kOutOfRange));
    EXPECT_TRUE(refuses(transfer(opcode, 2, 0, 2049), nvme::kInvalidField));
    for (const std::uint32_t space : {0U, 3U, nvme::kAllNamespaces}) {
      EXPECT_TRUE(refuses(transfer(opcode, space, 0, 1), nvme::kInvalidNamespace));
    }
    nvme::Command command = transfer(opcode, 2, 0, 1);
    nvme::command::kLastBlock.set(command, 1);
    EXPECT_TRUE(refuses(command, nvme::kInvalidDataLength));
    nvme::command::kDescriptorType.set(command, 1);
    EXPECT_TRUE(refuses(command, nvme::kInvalidDescriptor));
  }
}

TEST_F(Commands, AReadOnlyTargetRefusesAWriteAndAWritableOneHonoursForcedAccess) {
  nvme::Command write = transfer(nvme::kWrite, 1, 0, 1);
  EXPECT_FALSE(decide(write).durable);
  nvme::command::kWord12.set(write, nvme::command::kForceUnitAccess);
  EXPECT_TRUE(decide(write).durable);
  subsystem_.writable = false;
  EXPECT_EQ(decide(write).status, nvme::kWriteProtected);
}

TEST_F(Commands, AQueueServesNothingUntilItHasJoinedItsOwnHostsController) {
  const nvme::Command read = transfer(nvme::kRead, 1, 0, 1);
  storage::CommandQueue other(subsystem_, 2);
  EXPECT_EQ(other.decide(read, scratch_).status, nvme::kSequenceError);
  EXPECT_EQ(join(other, 2, 1, "nqn.target", "nqn.stranger").status, nvme::kInvalidParameter);
  EXPECT_EQ(join(other, 2, 7, "nqn.target", "nqn.host").status, nvme::kInvalidParameter);
  EXPECT_EQ(other.decide(read, scratch_).status, nvme::kSequenceError);
  EXPECT_EQ(join(other, 2, 1, "nqn.target", "nqn.host").status, nvme::kSuccess);
  EXPECT_EQ(other.decide(read, scratch_).kind, Action::Kind::read);
  admin_.disconnect();
  EXPECT_EQ(other.decide(read, scratch_).status, nvme::kSequenceError);
}

}  // namespace
}  // namespace wv::test
