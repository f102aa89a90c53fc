file(GLOB sources CONFIGURE_DEPENDS *.cpp)
set(versions ${CMAKE_CURRENT_SOURCE_DIR}/librdmacm.map)
add_library(wv_rdmacm SHARED ${sources})
target_include_directories(wv_rdmacm PRIVATE ${PROJECT_SOURCE_DIR}/compat)
target_include_directories(wv_rdmacm SYSTEM PUBLIC ${IBVERBS_INCLUDE_DIR} ${RDMACM_INCLUDE_DIR})
target_link_libraries(wv_rdmacm PUBLIC wv_ibverbs PRIVATE wv_cm wv_link)
# Programs pass any number where the headers have an enumeration.
target_compile_options(wv_rdmacm PRIVATE -fno-sanitize=enum)
# Its thread lasts as long as the process, so the library must too.
target_link_options(wv_rdmacm PRIVATE LINKER:--version-script=${versions} LINKER:-z,nodelete
                    LINKER:-Bsymbolic-functions)
set_target_properties(wv_rdmacm PROPERTIES OUTPUT_NAME rdmacm SUFFIX .so.1 LINK_DEPENDS ${versions})
wv_precompile(layers TARGETS wv_rdmacm)
# One translation unit compiles far sooner. The stubs clash with newer headers.
set_target_properties(wv_rdmacm PROPERTIES UNITY_BUILD ${WARPVERBS_PRECOMPILE} UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(unsupported.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# For programs that open "librdmacm.so", as with libibverbs.
file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp CONTENT "")
add_library(wv_rdmacm_unversioned SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
target_link_libraries(wv_rdmacm_unversioned PRIVATE wv_rdmacm)
target_link_options(wv_rdmacm_unversioned PRIVATE LINKER:--no-as-needed)
set_target_properties(wv_rdmacm_unversioned PROPERTIES OUTPUT_NAME rdmacm)
set_target_properties(wv_rdmacm wv_rdmacm_unversioned PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/warpverbs)
