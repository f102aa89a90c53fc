include(CheckCXXSourceCompiles)
set(CMAKE_REQUIRED_INCLUDES ${IBVERBS_INCLUDE_DIR})
check_cxx_source_compiles("#include <infiniband/verbs.h>
int main() { return IBV_QP_EX_WITH_ATOMIC_WRITE; }" IBVERBS_HAS_ATOMIC_WRITE)

# Tests link these objects themselves, to reach the emulated GPU.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(wv_ibverbs_objects OBJECT ${sources})
target_include_directories(wv_ibverbs_objects PUBLIC ${PROJECT_SOURCE_DIR}/compat)
target_include_directories(wv_ibverbs_objects SYSTEM PUBLIC ${IBVERBS_INCLUDE_DIR})
target_link_libraries(wv_ibverbs_objects PUBLIC wv_gpu)
target_compile_definitions(wv_ibverbs_objects PRIVATE WARPVERBS_VERSION="${PROJECT_VERSION}"
                           WARPVERBS_HAVE_ATOMIC_WRITE=$<BOOL:${IBVERBS_HAS_ATOMIC_WRITE}>)
# Nearly all the time of compiling these goes to the headers that they share.
set_target_properties(wv_ibverbs_objects PROPERTIES UNITY_BUILD ${WARPVERBS_PRECOMPILE}
                      UNITY_BUILD_BATCH_SIZE 0)
# Programs pass any number where verbs.h has an enumeration.
target_compile_options(wv_ibverbs_objects PRIVATE -fno-sanitize=enum)

# Programs that link a vendor's library, as perftest does, load only if all of these exist. No
# provider ever gets a device, so they are called at most to register one.
set(commands
    advise_mr alloc_dm alloc_dmah alloc_mw alloc_pd attach_mcast close_xrcd create_ah
    create_comp_cntr create_counters create_cq create_cq_ex create_cq_ex2 create_flow
    create_flow_action_esp create_qp create_qp_ex create_qp_ex2 create_rwq_ind_table create_srq
    create_srq_ex create_wq dealloc_mw dealloc_pd dereg_mr destroy_ah destroy_comp_cntr
    destroy_counters destroy_cq destroy_flow destroy_flow_action destroy_qp destroy_rwq_ind_table
    destroy_srq destroy_wq detach_mcast export_dmabuf_fd free_dm free_dmah get_context inc_comp_cntr
    inc_err_comp_cntr modify_cq modify_flow_action_esp modify_qp modify_qp_ex modify_srq modify_wq
    open_qp open_xrcd poll_cq post_recv post_send post_srq_recv qp_attach_comp_cntr
    query_comp_cntr_caps query_context query_device query_device_any query_device_ex query_mr
    query_port query_port_speed query_qp query_srq read_comp_cntr read_counters read_err_comp_cntr
    reg_dm_mr reg_dmabuf_mr reg_mr reg_mr_ex req_notify_cq rereg_mr resize_cq set_comp_cntr
    set_err_comp_cntr)
list(TRANSFORM commands PREPEND ibv_cmd_)
set(unsupported_code
    ${commands} __ioctl_final_num_attrs __verbs_log execute_ioctl verbs_init_cq verbs_set_ops
    verbs_uninit_context ibv_dmabuf_heap_destroy ibv_dmabuf_heap_free ibv_copy_ah_attr_from_kern
    ibv_copy_path_rec_from_kern ibv_copy_path_rec_to_kern ibv_copy_qp_attr_from_kern
    # Verbs that are newer than rdma-core 44.
    ibv_dealloc_dmah ibv_query_port_speed ibv_free_buf _ibv_query_comp_cntr_caps
    ibv_destroy_comp_cntr ibv_inc_comp_cntr ibv_inc_err_comp_cntr ibv_qp_attach_comp_cntr
    ibv_read_comp_cntr ibv_read_err_comp_cntr ibv_set_comp_cntr ibv_set_err_comp_cntr)
set(unsupported_pointer
    _verbs_init_and_alloc_context verbs_open_device ibv_dmabuf_heap_alloc
    ibv_dmabuf_heap_cc_shared_init ibv_alloc_dmah ibv_reg_mr_ex ibv_alloc_buf ibv_reg_buf_mr
    ibv_create_comp_cntr)
set(unsupported_descriptor ibv_read_ibdev_sysfs_file ibv_dm_export_dmabuf_fd ibv_export_buf_dmabuf_fd)
set(private_nodes "")
foreach(release RANGE 14 99)
  string(APPEND private_nodes "IBVERBS_PRIVATE_${release} {};\n")
  list(APPEND unsupported_code verbs_register_driver_${release})
endforeach()
set(aliases "")
foreach(kind code pointer descriptor)
  foreach(name IN LISTS unsupported_${kind})
    string(APPEND aliases "${name} = wv_unsupported_${kind};\n")
  endforeach()
endforeach()
set(map ${CMAKE_CURRENT_BINARY_DIR}/verbs.map)
set(script ${CMAKE_CURRENT_BINARY_DIR}/aliases.ld)
configure_file(verbs.map.in ${map} @ONLY)
file(CONFIGURE OUTPUT ${script} CONTENT "${aliases}")

# Its threads run until the process ends, so it is never unloaded.
add_library(wv_ibverbs SHARED)
target_link_libraries(wv_ibverbs PRIVATE wv_ibverbs_objects)
target_include_directories(wv_ibverbs INTERFACE ${PROJECT_SOURCE_DIR}/compat)
target_include_directories(wv_ibverbs SYSTEM INTERFACE ${IBVERBS_INCLUDE_DIR})
target_link_options(wv_ibverbs PRIVATE ${script} LINKER:--version-script=${map}
                    LINKER:--exclude-libs,ALL LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
set_target_properties(wv_ibverbs PROPERTIES OUTPUT_NAME ibverbs SUFFIX .so.1
                      LINK_DEPENDS "${map};${script}")

# For programs that open "libibverbs.so": the loader knows it by that SONAME, and finds the verbs
# in what it depends on.
file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp CONTENT "")
add_library(wv_ibverbs_unversioned SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
target_link_libraries(wv_ibverbs_unversioned PRIVATE wv_ibverbs)
target_link_options(wv_ibverbs_unversioned PRIVATE LINKER:--no-as-needed)
set_target_properties(wv_ibverbs_unversioned PROPERTIES OUTPUT_NAME ibverbs)
set_target_properties(wv_ibverbs wv_ibverbs_unversioned PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/warpverbs)
