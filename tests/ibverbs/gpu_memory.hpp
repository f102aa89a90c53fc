// GPU memory for gpu_test.cpp: emulated in ibverbs_test, real in ibverbs_gpu_test.
#pragma once

#include <cstddef>

namespace wv::test {

/// Zeroed, and never freed. Null if there is no GPU.
void* allocate_on_gpu(std::size_t size);
void copy_from_gpu(void* to, const void* from, std::size_t size);

}  // namespace wv::test
