# gpu_test runs the same suite on a real GPU.
add_library(mapped_suite OBJECT mapped_suite.cpp)
target_link_libraries(mapped_suite PUBLIC emulated_gpu GTest::gmock)
target_compile_options(mapped_suite PRIVATE -O0)

wv_test(local mapped_suite test_support)
