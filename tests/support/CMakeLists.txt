add_library(emulated_gpu STATIC emulated_gpu.cpp patience.cpp)
target_include_directories(emulated_gpu PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(emulated_gpu PUBLIC wv_api)
wv_precompile(layers TARGETS emulated_gpu)

add_library(many_cores OBJECT many_cores.cpp)
target_include_directories(many_cores PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_options(many_cores INTERFACE LINKER:--wrap=_ZN2wv4base12usable_coresEv)

# Objects, not an archive: nothing refers to the suites, and they must still be linked.
add_library(test_support OBJECT collectives.cpp scenarios.cpp script.cpp side.cpp statuses.cpp
                                streams.cpp transfers.cpp triggers.cpp)
target_link_libraries(test_support PUBLIC emulated_gpu wv_world GTest::gmock)
if(WARPVERBS_SANITIZE)
  target_compile_options(test_support PRIVATE -O0)  # Optimising it takes longer than its tests do.
endif()
