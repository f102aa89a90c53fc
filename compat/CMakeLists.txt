# The drop-in for `warpverbs run`, built into lib/warpverbs.
find_path(IBVERBS_INCLUDE_DIR infiniband/verbs.h)
find_path(RDMACM_INCLUDE_DIR rdma/rdma_cma.h)
if(NOT IBVERBS_INCLUDE_DIR OR NOT RDMACM_INCLUDE_DIR)
  message(STATUS "warpverbs: the verbs drop-in is off, since it needs rdma-core's headers "
                 "(libibverbs-dev, librdmacm-dev)")
  return()
endif()

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list IN LISTS lists)
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
