# Storage: the library, its commands, its example and its benchmark. tests/storage has its tests.
file(GLOB storage_sources CONFIGURE_DEPENDS src/storage/*.cpp)
add_library(wv_storage STATIC ${storage_sources})
target_link_libraries(wv_storage PUBLIC wv_gpu wv_cm)
wv_precompile(layers TARGETS wv_storage)
# One translation unit compiles far sooner.
set_target_properties(wv_storage PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
wv_feature(storage)

find_path(URING_INCLUDE_DIR liburing.h)
find_library(URING_LIBRARY uring)
if(URING_INCLUDE_DIR AND URING_LIBRARY)
  target_include_directories(wv_storage SYSTEM PRIVATE ${URING_INCLUDE_DIR})
  target_link_libraries(wv_storage PRIVATE ${URING_LIBRARY})
  target_compile_definitions(wv_storage PRIVATE WARPVERBS_HAVE_URING=1)
else()
  message(STATUS "warpverbs: files are read by threads alone, since io_uring needs liburing-dev")
endif()

if(WARPVERBS_HAVE_CUDA)
  wv_image(storage_kernel src/storage/stream_kernel.cu "${CMAKE_CUDA_ARCHITECTURES}" wv_storage
           src/storage/cuda_driver.cpp)

  # `perf` and the tests both run lists of requests in a kernel.
  add_library(wv_storage_requests STATIC EXCLUDE_FROM_ALL cli/perf/storage_kernel.cu)
  target_include_directories(wv_storage_requests PUBLIC cli)
  target_link_libraries(wv_storage_requests PUBLIC wv_headers CUDA::cudart_static)
endif()

if(TARGET warpverbs_cli)
  target_link_libraries(warpverbs_cli PRIVATE wv_storage $<TARGET_NAME_IF_EXISTS:wv_storage_requests>)
endif()

if(PROJECT_IS_TOP_LEVEL AND WARPVERBS_HAVE_CUDA)
  add_executable(embedding examples/embedding/embedding.cu)
  target_include_directories(embedding PRIVATE examples)
  target_link_libraries(embedding PRIVATE warpverbs::storage CUDA::cudart_static)

  add_executable(storage_load bench/storage/load.cpp)
  target_include_directories(storage_load PRIVATE examples)
  target_link_libraries(storage_load PRIVATE warpverbs::storage wv_base CUDA::cudart_static)
endif()

# The fuzzer needs only the part that judges commands.
if(WARPVERBS_FUZZ)
  add_library(wv_nvme_controller STATIC EXCLUDE_FROM_ALL src/storage/controller.cpp)
  target_link_libraries(wv_nvme_controller PUBLIC wv_base)
  set(nvme_target_fuzzer_links wv_nvme_controller)
endif()
