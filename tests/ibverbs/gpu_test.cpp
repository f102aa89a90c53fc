// Regions of GPU memory, which the mover serves.
#include <cstring>

#include "ibverbs/gpu_memory.hpp"
#include "ibverbs/rig.hpp"

namespace wv::test {
namespace {

constexpr std::uint32_t kSize = 100'000;

struct GpuRegion : Verbs {
  void SetUp() override {  // NOLINT(readability-identifier-naming)
    memory = static_cast<std::uint8_t*>(allocate_on_gpu(2 * kSize));
    if (memory == nullptr) GTEST_SKIP() << "there is no GPU";
    region = ibv_reg_mr(pd, memory, 2 * kSize, kAllRights);
    ASSERT_NE(region, nullptr);
    for (std::uint32_t i = 0; i < kSize; ++i) bytes[i] = static_cast<std::uint8_t>(i % 251 + 1);
  }

  ibv_sge on_gpu(std::size_t offset, std::uint32_t size) const {
    return {reinterpret_cast<std::uint64_t>(memory + offset), size, region->lkey};
  }
  ibv_send_wr at_gpu(ibv_wr_opcode opcode, std::size_t offset) const {
    ibv_send_wr request = work(opcode);
    request.wr.rdma = {on_gpu(offset, 0).addr, region->rkey};
    return request;
  }
  bool holds_pattern(std::size_t offset, std::size_t size) const {
    std::vector<std::uint8_t> copy(size);
    copy_from_gpu(copy.data(), memory + offset, size);
    return std::memcmp(copy.data(), bytes.data(), size) == 0;
  }

  std::uint8_t* memory = nullptr;
  ibv_mr* region = nullptr;
};

TEST_F(GpuRegion, IsWrittenAndReadFromEitherEnd) {
  ibv_qp* pair = connect().from;
  ASSERT_EQ(run(pair, at_gpu(IBV_WR_RDMA_WRITE, 0), {part(0, kSize)}), IBV_WC_SUCCESS);
  EXPECT_TRUE(holds_pattern(0, kSize));
  ASSERT_EQ(run(pair, at_gpu(IBV_WR_RDMA_READ, 0), {on_gpu(kSize, kSize)}), IBV_WC_SUCCESS);
  EXPECT_TRUE(holds_pattern(kSize, kSize));
  ASSERT_EQ(run(pair, work(IBV_WR_RDMA_WRITE, kSize), {on_gpu(kSize, kSize)}), IBV_WC_SUCCESS);
  EXPECT_EQ(std::memcmp(bytes.data(), &bytes[kSize], kSize), 0);
}

TEST_F(GpuRegion, HoldsAMessageOnceItsReceiveCompletes) {
  std::size_t offset = 3;
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}) {
    const auto [from, to] = connect(type);
    ibv_ah_attr vector = address(gid);
    ASSERT_EQ(receive(to, {on_gpu(offset, 1040)}), 0);
    ASSERT_EQ(post(from, datagram(ibv_create_ah(pd, &vector), to->qp_num), {part(0, 1000)}), 0);
    ASSERT_EQ(next(received).status, IBV_WC_SUCCESS);
    EXPECT_TRUE(holds_pattern(offset + (type == IBV_QPT_UD ? 40 : 0), 1000)) << type;
    offset += 2000;
  }
}

TEST_F(GpuRegion, TakesAtomics) {
  ibv_qp* pair = connect().from;
  ibv_send_wr add = work(IBV_WR_ATOMIC_FETCH_AND_ADD);
  add.wr.atomic = {on_gpu(0, 0).addr, 21, 0, region->rkey};
  for (int i = 0; i < 2; ++i) ASSERT_EQ(run(pair, add, {on_gpu(8, 8)}), IBV_WC_SUCCESS);
  std::vector<std::uint64_t> words(2);
  copy_from_gpu(words.data(), memory, 16);
  EXPECT_EQ(words, (std::vector<std::uint64_t>{42, 21}));
}

TEST_F(GpuRegion, EndsWithItsAllocationAndItsRegistration) {
  EXPECT_EQ(error_of(ibv_reg_mr(pd, memory, std::size_t{1} << 40, 0)), EFAULT);
  const ibv_send_wr write = at_gpu(IBV_WR_RDMA_WRITE, 0);
  ASSERT_EQ(ibv_dereg_mr(region), 0);
  EXPECT_EQ(run(connect().from, write, {part(0, 8)}), IBV_WC_REM_ACCESS_ERR);
}

}  // namespace
}  // namespace wv::test
