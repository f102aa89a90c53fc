# The scenarios and the verbs peer run in an emulated guest, where sanitizers are too slow.
add_library(interop_peer STATIC peer.cpp scenario.cpp)
target_include_directories(interop_peer PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
target_compile_options(interop_peer PRIVATE -fno-sanitize=all)

add_executable(interop_warpverbs_peer warpverbs_endpoint.cpp)
target_link_libraries(interop_warpverbs_peer PRIVATE interop_peer wv_api)

add_executable(interop_nvme_peer nvme_peer.cpp)
target_link_libraries(interop_nvme_peer PRIVATE warpverbs::storage)
target_compile_options(interop_nvme_peer PRIVATE -O0)

find_path(IBVERBS_INCLUDE_DIR infiniband/verbs.h)
find_library(IBVERBS_LIBRARY ibverbs)
if(IBVERBS_INCLUDE_DIR AND IBVERBS_LIBRARY)
  add_executable(interop_verbs_peer verbs_endpoint.cpp
                                    ${PROJECT_SOURCE_DIR}/src/base/file_descriptor.cpp)
  target_include_directories(interop_verbs_peer SYSTEM PRIVATE ${IBVERBS_INCLUDE_DIR})
  target_link_libraries(interop_verbs_peer PRIVATE interop_peer ${IBVERBS_LIBRARY})
  target_compile_options(interop_verbs_peer PRIVATE -fno-sanitize=all)
  target_link_options(interop_verbs_peer PRIVATE -fno-sanitize=all)
  set(verbs_peer $<TARGET_FILE:interop_verbs_peer>)
else()
  message(STATUS "warpverbs: the Soft-RoCE test is off, since libibverbs was not found")
endif()

set(run ${CMAKE_CURRENT_SOURCE_DIR}/run)
set(our_peer $<TARGET_FILE:interop_warpverbs_peer>)
add_test(NAME interop.EveryOperationWorksBothWaysWithSoftRoce
         COMMAND ${run} soft-roce ${our_peer} "${verbs_peer}" $<TARGET_FILE:interop_nvme_peer>
                 ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/warpverbs)
add_test(NAME interop.TsharkDecodesTheTrafficOfTwoOfOurNics COMMAND ${run} two-nics ${our_peer})
set_tests_properties(interop.EveryOperationWorksBothWaysWithSoftRoce
                     interop.TsharkDecodesTheTrafficOfTwoOfOurNics
                     PROPERTIES LABELS privileged SKIP_RETURN_CODE 77 TIMEOUT 600)
